"""Dressing a body, in MakeHuman's outfits or in garments grown from its skin."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
import scipy.sparse
import torch
import trimesh
from PIL import Image

from topofast.body.model import FREE_BODY, Body
from topofast.body.skeleton import JOINT
from topofast.geometry.mesh import vertex_normals
from topofast.geometry.paint import Paint
from topofast.geometry.raycast import Scene
from topofast.io.files import read_arrays
from topofast.io.makehuman import Proxy, read_proxy
from topofast.training.people import fabrics
from topofast.training.people.fabrics import Fabric
from topofast.training.people.layers import Layer, Region, everywhere
from topofast.training.people.scans import Scan

_HELPERS = ("helper_template", "helper_shapedirs", "helper_weights")
_EXTRAS = (*_HELPERS, "makehuman_index", "makehuman_rotations", "makehuman_skirt")


#: Every sixth of MakeHuman's suits is kept for testing.
_HELD_OUT = slice(2, None, 6)


class Wardrobe:
    """Dresses a body.

    Args:
        assets: MakeHuman's assets: a folder with `clothes` and `hair`. They and skirts fit the free
            body only. Without them every garment is grown from the skin.
        photos: pictures to print on cloth.
        held_out: choose among the suits that training never sees.
    """

    def __init__(
        self, body: Body, assets: Path | None, photos: Sequence[Image.Image], held_out: bool
    ) -> None:
        self.body, self.photos = body, photos
        self.template, self.weights = body.template.numpy(), body.weights.numpy()
        self.directions, self.index = body.shape_directions.numpy(), np.arange(len(self.template))
        self.skirt_faces: np.ndarray | None = None
        if body.is_free:
            self._add_helpers()
        identity = scipy.sparse.eye_array(len(body.template))
        self.blur = (identity - 0.9 * body.topology.laplacian.scipy).astype(np.float32)
        self.head, self.hands = body.region("head"), body.region("left_wrist", "right_wrist")
        self.faces = _without_mouth(body)

        def proxies(pattern: str) -> list[Proxy]:
            paths = sorted(assets.glob(pattern)) if assets and body.is_free else []
            return [read_proxy(path) for path in paths]

        suits = proxies("clothes/*suit*/*.mhclo")
        self.named = {suit.name: suit for suit in suits}
        kept = {suit.name for suit in suits[_HELD_OUT]}
        self.suits = [suit for suit in suits if (suit.name in kept) == held_out]
        self.shoes = proxies("clothes/shoes*/*.mhclo")
        self.hats = proxies("clothes/fedora*/*.mhclo")
        self.hair = proxies("hair/*/*.mhclo")

    def dress(
        self,
        rng: np.random.Generator,
        shape: np.ndarray,
        suit: str | None = None,
        face: Scan | None = None,
    ) -> list[Layer]:
        """The layers of a dressed person: in just this suit, or with this scan's face, if given."""
        fitting = _Fitting(self, rng, shape, face)
        if suit is not None:
            fitting.wear_suit(self.named[suit])
            return fitting.layers
        if self.suits and rng.random() < 0.45:
            fitting.wear_suit(self.suits[rng.integers(len(self.suits))])
            fitting.add_skirt(chance=0.08)
        else:
            fitting.grow_clothes()
        if rng.random() < 0.92:
            fitting.put_on_shoes()
        fitting.do_hair()
        fitting.add_backpack()
        if face:
            fitting.skin.paint = Paint.of_vertices(fitting.complexion, fitting.skin.faces)
        return fitting.layers

    def vary(self, rng: np.random.Generator, scan: Scan, shape: np.ndarray) -> list[Layer]:
        """The layers of a scan that is given another shape, other colours, and things to wear."""
        fitting = _Fitting(self, rng, shape, scan)
        fitting.become(scan, self.directions[self.index[scan.anchors]] @ (shape - scan.shape))
        fitting.add_skirt(chance=0.2)
        if self.hair and rng.random() < 0.15:
            fitting.wear_hair(fabrics.hair(rng))
        fitting.add_backpack()
        return fitting.layers

    def _add_helpers(self) -> None:
        """Puts the vertices in MakeHuman's order, among the helpers that clothes attach to."""
        extras = read_arrays(FREE_BODY, "the free body", *_EXTRAS)
        self.index = extras["makehuman_index"]
        self.template, self.directions, self.weights = (
            np.concatenate([skin, extras[helper]], dtype=np.float32)[np.argsort(self.index)]
            for skin, helper in zip(
                (self.template, self.directions, self.weights), _HELPERS, strict=True
            )
        )
        self.rotations = extras["makehuman_rotations"].reshape(-1, 9)
        self.skirt_faces = extras["makehuman_skirt"]


class _Fitting:
    """One person being dressed. The first layer is the skin, which garments may grow out of."""

    def __init__(
        self, wardrobe: Wardrobe, rng: np.random.Generator, shape: np.ndarray, face: Scan | None
    ) -> None:
        self.wardrobe, self.rng, body = wardrobe, rng, wardrobe.body
        change = wardrobe.directions.reshape(-1, len(shape)) @ shape
        self.base = wardrobe.template + change.reshape(-1, 3)
        self.bare = bare = self.base[wardrobe.index[: len(body.template)]]
        joints = body.regressor.numpy() @ bare
        self.at = {name.removeprefix("left_"): joints[index] for name, index in JOINT.items()}
        self.skin = Layer(bare.copy(), wardrobe.faces, body.weights.numpy(), [])
        self.layers = [self.skin]
        if face is None or face.colours is None:
            self.skin.coats = self._face()
        else:
            self.tone = np.median(face.colours[wardrobe.hands], 0)
            self.complexion = np.where(wardrobe.head[:, None], face.colours, self.tone)
            self.complexion *= rng.uniform(0.7, 1.35) * rng.normal(1, 0.03, 3)

    @cached_property
    def _draped(self) -> tuple[np.ndarray, np.ndarray]:
        """Cloth hangs over the body's finer forms: its vertices, and their normals."""
        smooth = self.bare
        for _ in range(6):
            smooth = self.wardrobe.blur @ smooth
        normals = _normals(smooth, self.wardrobe.body.faces.numpy())
        return smooth + normals * ((self.bare - smooth) * normals).sum(1).clip(0)[:, None], normals

    def become(self, scan: Scan, growth: np.ndarray) -> None:
        layer = replace(scan.layer, vertices=scan.layer.vertices + growth, coats=[])
        self.layers = [layer]
        # Trouser legs that touched are tied to both shins, and would stretch into a web.
        sides = np.sign(self.bare[scan.anchors, 0]) * (layer.vertices[:, 1] < self.at["knee"][1])
        torn = np.ptp(sides[layer.faces], axis=1) == 2
        layer.faces = np.where(torn[:, None], layer.faces[:, :1], layer.faces)
        if layer.paint and self.rng.random() < 0.7:
            middles = np.full((len(layer.faces), 3), 1 / 3, np.float32)
            colours = layer.paint.colours(np.arange(len(middles)), middles)
            ratios = (colours + 0.02) / (self.tone + 0.02)
            skin = (np.ptp(ratios, axis=1) < 0.2) & (abs(ratios.mean(1) - 1) < 0.35)
            uncovered = (self.wardrobe.head | self.wardrobe.hands).numpy()[scan.anchors]
            layer.dyed = ~skin & ~uncovered[layer.faces[:, 0]]
            layer.coats = self._two_piece()

    def wear_suit(self, proxy: Proxy) -> None:
        layer, rng = self._wear(proxy, self._two_piece()), self.rng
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
            sleeves = np.clip((abs(self.bare[:, 0]) - at["shoulder"][0]) / 0.5, 0, 1)
            sleeves *= 0.05 * rng.random() ** 4
            self._grow(shirt, top, 0.004 + 0.034 * rng.random() ** 1.5 + sleeves)
        if rng.random() < 0.2:  # An open jacket shows what is under it.
            gap, front = rng.uniform(0.02, 0.08), at["spine2"][2]
            self.skin.coats.append(
                (lambda p: shirt(p) & (abs(p[:, 0]) < gap) & (p[:, 2] > front), self._cloth())
            )
        self.add_skirt(0.38, top if rng.random() < 0.6 else bottom)

    def add_backpack(self) -> None:
        if self.rng.random() < 0.06:
            ball = trimesh.creation.icosphere(2)
            size = self.rng.uniform((0.12, 0.15, 0.06), (0.18, 0.26, 0.12))
            vertices = np.sign(ball.vertices) * abs(ball.vertices) ** 0.6 * size
            vertices += self.at["spine2"] + (0, 0.08, -0.07 - size[2])
            weights = np.zeros((len(vertices), len(JOINT)), np.float32)
            weights[:, JOINT["spine2"]] = 1
            coats: list[tuple[Region, Fabric]] = [(everywhere, self._cloth())]
            self.layers.append(Layer(vertices.astype(np.float32), ball.faces, weights, coats))

    def put_on_shoes(self) -> None:
        rng, shoes = self.rng, self.wardrobe.shoes
        if shoes and rng.random() < 0.7:
            self._wear(shoes[rng.integers(len(shoes))], [(everywhere, self._cloth())])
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
            self.wear_hair(hair)
        elif rng.random() < 0.92:
            self._grow(scalp, hair if rng.random() < 0.7 else self._cloth(), rng.uniform(0, 0.022))
            if wardrobe.hats and rng.random() < 0.12:
                self._wear(wardrobe.hats[0], [(everywhere, self._cloth())])

    def wear_hair(self, hair: Fabric) -> None:
        styles = self.wardrobe.hair
        self._wear(styles[self.rng.integers(len(styles))], [(everywhere, hair)])

    def _two_piece(self) -> list[tuple[Region, Fabric]]:
        waist = self.at["hip"][1] + self.rng.uniform(-0.04, 0.12)
        coats = [(everywhere, self._cloth()), (lambda p: p[:, 1] < waist, self._cloth())]
        return coats[:1] if self.rng.random() < 0.15 else coats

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
            (everywhere, fabrics.plain(tone)),
            (patch(eye[0], 0, 0.014, 0.006), fabrics.plain(tone * 0.25)),
            (patch(eye[0], 0.019, 0.022, 0.004), fabrics.plain(tone * 0.45)),
            (patch(0, -0.068, 0.024, 0.007), fabrics.plain(tone * (0.8, 0.58, 0.6))),
        ]

    def _grow(self, region: Region, fabric: Fabric, thickness: float | np.ndarray) -> None:
        """Lifts a region of the skin into a garment, with folds as deep as it is loose."""
        inside = region(self.bare)
        lift = thickness * (0.75 + 0.8 * fabrics.folds(self.rng, self.bare, 0.11))
        smooth, normals = self._draped
        self.skin.vertices[inside] = (smooth + normals * lift[:, None])[inside]
        self.skin.coats.append((region, fabric))

    def add_skirt(self, chance: float, fabric: Fabric | None = None) -> None:
        """A skirt, robe or coat tail: MakeHuman's skirt helper, cut, flared and pleated."""
        rng, faces, at = self.rng, self.wardrobe.skirt_faces, self.at
        if faces is None or rng.random() >= chance:
            return
        hem = _between(rng, at["hip"][1], at["ankle"][1], (0.3, 0.45, 0.6, 0.8, 1.05, 1.05))
        used, faces = np.unique(faces[self.base[faces, 1].max(1) > hem], return_inverse=True)
        vertices, faces = self.base[used], faces.reshape(-1, 3)
        drop = vertices[:, 1].max() - vertices[:, 1]
        around = np.arctan2(vertices[:, 0], vertices[:, 2])
        pleats = rng.uniform(0, 0.035) * np.sin(rng.integers(4, 11) * around + rng.uniform(0, 7))
        lift = np.minimum(0.012 + 0.3 * drop, 0.03) + drop * (0.22 * rng.random() ** 2 + pleats)
        vertices += _normals(vertices, faces) * lift[:, None] * np.array([1, 0, 1], np.float32)
        weights = self.wardrobe.weights[used]
        self.layers.append(Layer(vertices, faces, weights, [(everywhere, fabric or self._cloth())]))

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


def _without_mouth(body: Body) -> np.ndarray:
    """The faces, less those inside the mouth, whose hollow would count as outside the person."""
    scene = Scene(body())
    centres = scene.vertices[scene.faces].mean(1)
    _, y, z = (centres - body.joint_template[JOINT["left_eye_smplhf"]].numpy()).T
    near = np.flatnonzero((abs(centres[:, 0]) < 0.04) & (abs(y + 0.075) < 0.04) & (z > -0.09))
    ahead = np.array([0, 0, 1], np.float32)
    buried = np.isfinite(scene.cast(centres[near] + 0.004 * ahead, ahead)[0])
    below = np.isfinite(scene.cast(centres[near] - (0, 0.004, 0), np.array([0, -1, 0]))[0])
    return np.delete(scene.faces, near[buried & below], 0)


def _between(rng: np.random.Generator, start: float, end: float, shares: Sequence[float]) -> float:
    return float(start + (rng.choice(shares) + rng.uniform(-0.05, 0.03)) * (end - start))


def _normals(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    return vertex_normals(torch.from_numpy(vertices), torch.from_numpy(faces).long()).numpy()
