"""A random photographer: where the camera stands, how the light falls, what the picture loses."""

import io
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image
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
    def draw(cls, rng: np.random.Generator) -> "Viewpoint":
        yaw = rng.normal(0, 35) if rng.random() < 0.45 else rng.uniform(-180, 180)
        angles = yaw, rng.normal(4, 8), rng.normal(0, 3)
        rotation = torch.from_numpy(Rotation.from_euler("yxz", angles, degrees=True).as_matrix())
        # A mask's box is never exact, so neither is the crop.
        zoom, (x, y) = rng.normal(1, 0.012), rng.normal(0, 0.008, 2)
        return cls(rotation.float(), 1 / rng.uniform(0.01, 0.3), zoom, (x, y))

    def frame(self, points: Tensor, outline: slice = slice(None)) -> Tensor:
        """Points (N, 3) in the frame of the crop about `points[outline]`.

        Perspective is applied to the points themselves, so that the orthographic camera of the
        crop sees them as the real one would.
        """
        x, y, z = self.rotation @ points.T
        xy = torch.stack([x, y]) / (1 - z / self.distance)
        low, high = xy[:, outline].amin(1, keepdim=True), xy[:, outline].amax(1, keepdim=True)
        scale = 2 * FILL * self.zoom / (high - low).max()
        xy = (xy - (low + high) / 2) * scale + xy.new_tensor(self.shift)[:, None]
        return torch.stack([*xy, z * scale], 1)


def shade(
    rng: np.random.Generator, scene: Scene, hits: Hits, normals: np.ndarray, albedo: np.ndarray
) -> np.ndarray:
    """Colours (N, 3) under a sky, a fill light, and a key light that casts shadows."""
    key, fill = rng.normal((0, 0.6, 0.7), (0.7, 0.4, 0.5)), rng.normal((0, 0, 1), 0.6)
    key, fill = key / np.linalg.norm(key), fill / np.linalg.norm(fill)
    direct = (normals @ key).clip(0)
    lit = direct > 0
    origins = (hits.interpolate(scene.vertices) + 0.012 * normals)[lit]
    direct[lit] *= 1 - rng.uniform(0.4, 1) * np.isfinite(scene.cast(origins, key)[0])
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
    small, saved = round(size * rng.uniform(0.55, 0.98)), io.BytesIO()
    picture = Image.fromarray(pixels).resize((small, small), Image.Resampling.BICUBIC)
    picture.save(saved, "JPEG", quality=int(rng.integers(55, 98)))
    pixels = np.array(Image.open(saved).resize((size, size), Image.Resampling.BICUBIC))

    if rng.random() < 0.3:
        return pixels, hits.mask
    soft = ndimage.gaussian_filter(hits.mask.astype(np.float32), rng.uniform(0.003, 0.009) * size)
    level = Image.fromarray(rng.normal(0.45, 0.15, (16, 16)).astype(np.float32))
    return pixels, soft > np.asarray(level.resize((size, size))).clip(0.1, 0.75)
