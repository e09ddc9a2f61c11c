"""Dressing the free body, in MakeHuman's outfits or in garments grown from its skin."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import scipy.sparse
import torch
from PIL import Image

from topofast.body.model import FREE_BODY, Body
from topofast.body.skeleton import JOINT
from topofast.geometry.mesh import vertex_normals
from topofast.io.files import read_arrays
from topofast.io.makehuman import Proxy, read_proxy
from topofast.training.people import fabrics
from topofast.training.people.fabrics import Fabric

Region = Callable[[np.ndarray], np.ndarray]
_HELPERS = ("helper_template", "helper_shapedirs", "helper_weights")
_EXTRAS = (*_HELPERS, "makehuman_index", "makehuman_rotations", "makehuman_skirt")


@dataclass
class Layer:
    """A surface at rest. Later coats of fabric cover earlier ones, wherever their region holds."""

    vertices: np.ndarray
    faces: np.ndarray
    weights: np.ndarray
    coats: list[tuple[Region, Fabric]]


class Wardrobe:
    """Dresses the free body.

    Args:
        assets: MakeHuman's assets: a folder with `clothes` and `hair`. Without it every garment
            is procedural.
        photos: pictures to print on cloth.
    """

    def __init__(self, body: Body, assets: Path | None, photos: Sequence[Image.Image]) -> None:
        self.body, self.photos = body, photos
        extras = read_arrays(FREE_BODY, "the free body", *_EXTRAS)
        self.index = extras["makehuman_index"]
        order = np.argsort(self.index)

        def base(skin: torch.Tensor, helper: str) -> np.ndarray:
            return np.concatenate([skin.numpy(), extras[helper]])[order]

        self.template = base(body.template, "helper_template")
        self.directions = base(body.shape_directions, "helper_shapedirs").astype(np.float32)
        self.weights = base(body.weights, "helper_weights")
        self.rotations = extras["makehuman_rotations"].reshape(-1, 9)
        self.skirt_faces = extras["makehuman_skirt"]
        identity = scipy.sparse.eye_array(len(body.template))
        self.blur = (identity - 0.9 * body.topology.laplacian.scipy).astype(np.float32)

        def proxies(pattern: str) -> list[Proxy]:
            return [read_proxy(path) for path in sorted(assets.glob(pattern))] if assets else []

        self.suits = proxies("clothes/*suit*/*.mhclo")
        self.shoes = proxies("clothes/shoes*/*.mhclo")
        self.hats = proxies("clothes/fedora*/*.mhclo")
        self.hair = proxies("hair/*/*.mhclo")

    def dress(
        self, rng: np.random.Generator, shape: np.ndarray, suit: str | None = None
    ) -> tuple[np.ndarray, list[Layer]]:
        """The bare body (V, 3) at rest, and the layers that make it a dressed person."""
        base = self.template + self.directions @ shape.astype(np.float32)
        bare = base[self.index[: len(self.body.template)]]
        fitting = _Fitting(self, rng, base, bare)
        if suit is not None:
            fitting.wear_suit(next(proxy for proxy in self.suits if proxy.name == suit))
            return bare, fitting.layers
        if self.suits and rng.random() < 0.5:
            fitting.wear_suit(self.suits[rng.integers(len(self.suits))])
        else:
            fitting.grow_clothes()
        if rng.random() < 0.92:
            fitting.put_on_shoes()
        fitting.do_hair()
        return bare, fitting.layers


class _Fitting:
    """One person being dressed. The first layer is the skin, which garments may grow out of."""

    def __init__(
        self, wardrobe: Wardrobe, rng: np.random.Generator, base: np.ndarray, bare: np.ndarray
    ) -> None:
        self.wardrobe, self.rng, self.base = wardrobe, rng, base
        body = wardrobe.body
        joints = body.regressor.numpy() @ bare
        self.at = {name.removeprefix("left_"): joints[index] for name, index in JOINT.items()}
        self.skin = Layer(bare.copy(), body.faces.numpy(), body.weights.numpy(), self._face())
        self.layers = [self.skin]
        self.smooth = bare  # Cloth hangs over the body's finer forms.
        for _ in range(6):
            self.smooth = wardrobe.blur @ self.smooth
        self.normals = _normals(self.smooth, self.skin.faces)
        self.smooth += self.normals * ((bare - self.smooth) * self.normals).sum(1).clip(0)[:, None]
        self.bare = bare

    def wear_suit(self, proxy: Proxy) -> None:
        top, bottom, rng = self._cloth(), self._cloth(), self.rng
        waist = self.at["hip"][1] + rng.uniform(-0.04, 0.12)
        layer = self._wear(proxy, [(_everywhere, top), (lambda p: p[:, 1] < waist, bottom)])
        if rng.random() < 0.15:
            layer.coats.pop()
        ease = rng.uniform(0, 0.016) * (0.4 + fabrics.folds(rng, layer.vertices, 0.1))
        layer.vertices += _normals(layer.vertices, layer.faces) * ease[:, None]

    def grow_clothes(self) -> None:
        rng, at = self.rng, self.at
        hip, ankle, neck = at["hip"][1], at["ankle"][1], at["neck"][1]
        cuff = _between(rng, at["shoulder"][0], at["wrist"][0], (-0.05, 0.3, 0.65, 0.97, 0.97))
        hem = _between(rng, hip, ankle, (0.22, 0.45, 0.75, 0.99, 0.99, 0.99, 0.99))
        waist, neckline = hip + rng.uniform(-0.1, 0.12), rng.uniform(0, 0.9)
        top, bottom = self._cloth(), self._cloth()

        def shirt(p: np.ndarray) -> np.ndarray:
            x, y, z = abs(p[:, 0]), p[:, 1], p[:, 2]
            collar = neck + 0.02 - (0.15 + neckline) * np.clip(z - at["neck"][2] + 0.03, 0, 0.12)
            return (y > waist) & (x < cuff) & (y < collar + 2 * np.clip(x - 0.06, 0, 0.02))

        def trousers(p: np.ndarray) -> np.ndarray:
            return (p[:, 1] > hem) & (p[:, 1] <= max(waist, hip + 0.06))

        flare = rng.uniform(0, 0.028) * np.clip((hip - self.bare[:, 1]) / 0.7, 0, 1)
        self._grow(trousers, bottom, rng.uniform(0.002, 0.018) + flare)
        if rng.random() < 0.97:
            self._grow(shirt, top, 0.004 + 0.034 * rng.random() ** 1.5)
        if rng.random() < 0.2:  # An open jacket shows what is under it.
            gap, front = rng.uniform(0.02, 0.08), at["spine2"][2]
            self.skin.coats.append(
                (lambda p: shirt(p) & (abs(p[:, 0]) < gap) & (p[:, 2] > front), self._cloth())
            )
        if rng.random() < 0.3:
            length = _between(rng, hip, ankle, (0.25, 0.4, 0.55, 0.75, 0.95))
            self._skirt(min(length, hem + 0.3), top if rng.random() < 0.6 else bottom)

    def put_on_shoes(self) -> None:
        rng, shoes = self.rng, self.wardrobe.shoes
        if shoes and rng.random() < 0.7:
            self._wear(shoes[rng.integers(len(shoes))], [(_everywhere, self._cloth())])
        else:
            top = self.at["ankle"][1] + rng.choice([0.0, 0.03, 0.1, 0.25], p=(0.4, 0.3, 0.2, 0.1))
            self._grow(lambda p: p[:, 1] < top, self._cloth(), rng.uniform(0.006, 0.014))

    def do_hair(self) -> None:
        rng, wardrobe = self.rng, self.wardrobe
        hair, (_, eye_y, eye_z) = fabrics.hair(rng), self.at["eye_smplhf"]
        brow, nape = rng.uniform(0.035, 0.07), rng.uniform(0.04, 0.1)

        def scalp(p: np.ndarray) -> np.ndarray:
            hairline = np.interp(p[:, 2] - eye_z, (-0.13, -0.085, -0.02), (-nape, 0.012, brow))
            return (p[:, 1] - eye_y > hairline) & (abs(p[:, 0]) < 0.12)

        def beard(p: np.ndarray) -> np.ndarray:
            return (abs(p[:, 1] - eye_y + 0.095) < 0.035) & (p[:, 2] > eye_z - 0.06)

        if rng.random() < 0.12:
            self.skin.coats.append((beard, hair))
        if wardrobe.hair and rng.random() < 0.6:
            self.skin.coats.append((scalp, hair))
            self._wear(wardrobe.hair[rng.integers(len(wardrobe.hair))], [(_everywhere, hair)])
        elif rng.random() < 0.92:
            self._grow(scalp, hair if rng.random() < 0.7 else self._cloth(), rng.uniform(0, 0.022))
            if wardrobe.hats and rng.random() < 0.12:
                self._wear(wardrobe.hats[0], [(_everywhere, self._cloth())])

    def _cloth(self) -> Fabric:
        return fabrics.cloth(self.rng, self.wardrobe.photos)

    def _face(self) -> list[tuple[Region, Fabric]]:
        tone, eye = fabrics.skin_colour(self.rng), self.at["eye_smplhf"]

        def patch(x: float, y: float, width: float, height: float) -> Region:
            return lambda p: (
                (np.hypot((abs(p[:, 0]) - x) / width, (p[:, 1] - eye[1] - y) / height) < 1)
                & (p[:, 2] > eye[2] - 0.03)
            )

        return [
            (_everywhere, fabrics.plain(tone)),
            (patch(eye[0], 0, 0.014, 0.006), fabrics.plain(tone * 0.25)),
            (patch(eye[0], 0.019, 0.022, 0.004), fabrics.plain(tone * 0.45)),
            (patch(0, -0.068, 0.024, 0.007), fabrics.plain(tone * (0.8, 0.58, 0.6))),
        ]

    def _grow(self, region: Region, fabric: Fabric, thickness: float | np.ndarray) -> None:
        """Lifts a region of the skin into a garment, with folds as deep as it is loose."""
        inside = region(self.bare)
        lift = thickness * (0.75 + 0.8 * fabrics.folds(self.rng, self.bare, 0.11))
        self.skin.vertices[inside] = (self.smooth + self.normals * lift[:, None])[inside]
        self.skin.coats.append((region, fabric))

    def _skirt(self, hem: float, fabric: Fabric) -> None:
        """A skirt, robe or coat tail: MakeHuman's skirt helper, cut, flared and pleated."""
        rng, faces = self.rng, self.wardrobe.skirt_faces
        used, faces = np.unique(faces[self.base[faces, 1].max(1) > hem], return_inverse=True)
        vertices, faces = self.base[used], faces.reshape(-1, 3)
        drop = vertices[:, 1].max() - vertices[:, 1]
        around = np.arctan2(vertices[:, 0], vertices[:, 2])
        pleats = rng.uniform(0, 0.035) * np.sin(rng.integers(4, 11) * around + rng.uniform(0, 7))
        lift = np.minimum(0.012 + 0.3 * drop, 0.03) + drop * (rng.uniform(0, 0.13) + pleats)
        vertices += _normals(vertices, faces) * lift[:, None] * np.array([1, 0, 1], np.float32)
        weights = self.wardrobe.weights[used]
        self.layers.append(Layer(vertices, faces, weights, [(_everywhere, fabric)]))

    def _wear(self, proxy: Proxy, coats: list[tuple[Region, Fabric]]) -> Layer:
        wardrobe, blend = self.wardrobe, proxy.weights[:, None]
        weights = (blend @ wardrobe.weights[proxy.anchors])[:, 0].clip(0)
        weights /= weights.sum(1, keepdims=True)
        spans = self.base[proxy.gauges[:, 0]] - self.base[proxy.gauges[:, 1]]
        offsets = proxy.offsets * (abs(spans.diagonal()) / proxy.gauge_lengths).astype(np.float32)
        # The offsets were drawn on MakeHuman's A-pose, and turn with the limbs into our T-pose.
        offsets = ((weights @ wardrobe.rotations).reshape(-1, 3, 3) @ offsets[..., None])[..., 0]
        vertices = (blend @ self.base[proxy.anchors])[:, 0] + offsets
        hidden = np.isin(wardrobe.index, proxy.hidden)
        self.skin.faces = self.skin.faces[~hidden[self.skin.faces].any(1)]
        self.layers.append(Layer(vertices, proxy.faces, weights, coats))
        return self.layers[-1]


def _everywhere(points: np.ndarray) -> np.ndarray:
    return np.ones(len(points), bool)


def _between(rng: np.random.Generator, start: float, end: float, shares: Sequence[float]) -> float:
    return float(start + (rng.choice(shares) + rng.uniform(-0.05, 0.03)) * (end - start))


def _normals(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    return vertex_normals(torch.from_numpy(vertices), torch.from_numpy(faces).long()).numpy()
