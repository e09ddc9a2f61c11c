"""A random photographer: where the camera stands, how the light falls, what the picture loses."""

import io
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image, ImageFilter
from scipy import ndimage
from scipy.spatial.transform import Rotation
from torch import Tensor

from topofast.geometry.crop import FILL
from topofast.geometry.raycast import Hits, Scene


@dataclass(frozen=True)
class Viewpoint:
    """A way of seeing a person who faces +Z with the pelvis at the origin."""

    rotation: Tensor  # (3, 3)
    distance: float  # Metres; infinite for an orthographic view.
    zoom: float = 1.0
    shift: tuple[float, float] = (0.0, 0.0)

    @classmethod
    def draw(cls, rng: np.random.Generator, studio: bool = False) -> "Viewpoint":
        yaws = rng.normal(0, 8), rng.normal(0, 35), rng.uniform(-180, 180)
        # Some cameras are level and far off, as all are in a studio; the rest are held by someone.
        held = rng.random() < 0.7 and not studio
        angles = rng.choice(yaws, p=(0.15, 0.3, 0.55)), *(held * rng.normal((5, 0), (8, 3)))
        rotation = torch.from_numpy(Rotation.from_euler("yxz", angles, degrees=True).as_matrix())
        # A mask's box is never exact, so neither is the crop.
        zoom, (x, y) = rng.normal(1, 0.012), rng.normal(0, 0.008, 2)
        return cls(rotation.float(), 1 / rng.uniform(0.001, 0.3 if held else 0.08), zoom, (x, y))

    def about(self, outline: Tensor) -> "Framing":
        """The crop about some points (N, 3)."""
        low, high = Framing(self, torch.zeros(3), 1.0)(outline).T[:2].aminmax(dim=1)
        zoom = 2 * FILL * self.zoom / float((high - low).max())
        return Framing(
            self, F.pad((low + high) / 2 - torch.tensor(self.shift).float() / zoom, (0, 1)), zoom
        )


@dataclass(frozen=True)
class Framing:
    """Takes points (N, 3) to the frame of a crop.

    Perspective is applied to the points themselves, so that the orthographic camera of the crop
    sees them as the real one would.
    """

    view: Viewpoint
    centre: Tensor
    zoom: float

    def __call__(self, points: Tensor) -> Tensor:
        turned = self.view.rotation @ points.T
        turned[:2] /= 1 - turned[2] / self.view.distance
        return (turned.T - self.centre) * self.zoom

    def look(self, scene: Scene, size: int) -> Hits:
        rotation, distance = self.view.rotation.numpy(), self.view.distance
        return scene.look(size, rotation, self.centre.numpy(), self.zoom, distance)

    def normals(self, scene: Scene, hits: Hits, normals: np.ndarray) -> np.ndarray:
        """The scene's normals (N, 3) at the hits, as those of the framed surface."""
        rotation = self.view.rotation.numpy()
        normals, points = normals @ rotation.T, hits.interpolate(scene.vertices) @ rotation.T
        normals[:, 2] -= (normals * points)[:, :2].sum(1) / (self.view.distance - points[:, 2])
        normals[normals[:, 2] < -0.2] *= -1  # The back of a face is as its front.
        return normals


def shade(
    rng: np.random.Generator,
    scene: Scene,
    hits: Hits,
    normals: np.ndarray,
    albedo: np.ndarray,
    rotation: np.ndarray,
) -> np.ndarray:
    """Colours (N, 3) under a sky, a fill light, and a key light that casts shadows."""
    key, fill = rng.normal((0, 0.6, 0.7), (0.7, 0.4, 0.5)), rng.normal((0, 0, 1), 0.6)
    key, fill = key / np.linalg.norm(key), fill / np.linalg.norm(fill)
    direct = (normals @ key).clip(0)
    lit = direct > 0
    origins = (hits.interpolate(scene.vertices) + 0.012 * normals @ rotation)[lit]
    direct[lit] *= 1 - rng.uniform(0.4, 1) * np.isfinite(scene.cast(origins, key @ rotation)[0])
    sky = rng.uniform(0.12, 0.6) * (1 + 0.45 * normals[:, 1]) * (0.55 + 0.45 * normals[:, 2])
    light = sky + rng.uniform(0, 0.35) * (normals @ fill).clip(0)
    light = light[:, None] + np.outer(direct, rng.uniform(0.2, 1.1) * rng.normal(1, 0.06, 3))
    halfway = (key + np.array([0, 0, 1])) / np.linalg.norm(key + np.array([0, 0, 1]))
    gloss = rng.uniform(0, 0.05) * direct * (normals @ halfway).clip(0) ** rng.uniform(3, 30)
    return (albedo.clip(0) ** 2.2 * light + gloss[:, None]) ** (1 / rng.uniform(1.7, 2.3))


def photograph(
    rng: np.random.Generator, hits: Hits, colours: np.ndarray, photos: Sequence[Image.Image]
) -> tuple[np.ndarray, np.ndarray]:
    """A blurred, noisy, compressed picture (S, S, 3) on a background, and its ragged mask."""
    size = len(hits.mask)
    if photos:
        backdrop = photos[int(rng.integers(len(photos)))]
    else:
        backdrop = Image.fromarray(rng.integers(0, 256, (6, 6, 3), np.uint8))
    pixels = np.array(backdrop.resize((size, size), Image.Resampling.BILINEAR))
    noise = rng.normal(0, rng.uniform(0, 0.025), colours.shape)
    pixels[hits.mask] = ((colours + noise).clip(0, 1) * 255).astype(np.uint8)
    if rng.random() < 0.15:  # Something is held, or stands in the way.
        blot = _blot(rng, hits.mask)
        pixels[blot] = np.array(backdrop.resize((size, size)))[blot]
    small, saved = round(size * min(rng.uniform(0.5, 1.2), 1)), io.BytesIO()
    picture = Image.fromarray(pixels).filter(ImageFilter.GaussianBlur(rng.uniform(0.2, 0.6)))
    picture = picture.resize((small, small), Image.Resampling.BICUBIC)
    picture.save(saved, "JPEG", quality=int(rng.integers(55, 98)))
    pixels = np.array(Image.open(saved).resize((size, size), Image.Resampling.BICUBIC))

    if rng.random() < 0.45:
        return pixels, hits.mask
    soft = ndimage.gaussian_filter(hits.mask.astype(np.float32), rng.uniform(0.003, 0.009) * size)
    level = Image.fromarray(rng.normal(0.45, 0.15, (16, 16)).astype(np.float32))
    mask = soft > np.asarray(level.resize((size, size))).clip(0.1, 0.75)
    return pixels, mask & ~_blot(rng, mask) if rng.random() < 0.1 else mask


def cut_out(
    rng: np.random.Generator, hits: Hits, colours: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A clean picture (S, S, 3), as if reduced from a larger one, and its exact mask."""
    layers = hits.image(np.column_stack([colours.clip(0, 1), np.ones(len(colours))]))
    layers = ndimage.gaussian_filter(layers, rng.uniform(0.35, 0.6), axes=(0, 1))
    return np.round(255 * layers[..., :3] / layers[..., 3:].clip(1e-6)).astype(np.uint8), hits.mask


def _blot(rng: np.random.Generator, mask: np.ndarray) -> np.ndarray:
    """An ellipse somewhere on a mask."""
    centre = rng.choice(np.argwhere(mask))
    y, x = (np.arange(len(mask)) - centre[:, None]) / (len(mask) * rng.uniform(0.015, 0.07, (2, 1)))
    return np.hypot(y[:, None], x) < 1
