"""People, from a seed."""

from dataclasses import dataclass
from pathlib import Path

import igl
import numpy as np
import torch
from PIL import Image
from smplx.lbs import batch_rodrigues
from torch import Tensor

from topofast.body.model import Body, joint_transforms, skin
from topofast.errors import InputError
from topofast.geometry.mesh import Mesh
from topofast.geometry.raycast import Hits, Scene
from topofast.io.files import reading
from topofast.metrics import sample_surface
from topofast.training.people import fabrics
from topofast.training.people.camera import Viewpoint, photograph, shade
from topofast.training.people.poses import Poses
from topofast.training.people.wardrobe import Layer, Wardrobe


@dataclass(frozen=True)
class Person:
    """A posed person, in metres, facing +Z with the pelvis at the origin."""

    body: Tensor  # (V, 3), bare
    dressed: Mesh  # Open shells that overlap: inside is where the winding number exceeds 1/2.
    layers: list[Layer]


class People:
    """Makes people, and training samples of them.

    Args:
        data: a folder with any of `makehuman-assets/`, `cmu-mocap/*.npz` and `backgrounds/*.jpg`.
            What is missing is made up procedurally.
        held_out: use the motion clips that training never sees.
    """

    def __init__(self, data: Path | None = None, held_out: bool = False) -> None:
        if data is not None and not data.is_dir():
            raise InputError(f"the data folder {data} does not exist")
        self.body = Body.load()
        self.poses = Poses(next(iter(_files(data, "cmu-mocap/*.npz")), None), held_out)
        self.photos = []
        for path in _files(data, "backgrounds/*.jpg"):
            with reading(path, "a picture"), Image.open(path) as photo:
                self.photos.append(photo.convert("RGB"))
        assets = data / "makehuman-assets" if data else None
        self.wardrobe = Wardrobe(self.body, assets, self.photos)

    def bodies(self, rng: np.random.Generator, count: int, subset: Tensor) -> Tensor:
        """Some vertices (count, N, 3) of bare bodies, each in the frame of its crop."""
        shapes = np.stack([self._shape(rng) for _ in range(count)])
        poses = np.stack([self.poses.draw(rng) for _ in shapes])
        vertices = self.body.vertices(shapes, poses, subset)
        framed = torch.stack([Viewpoint.draw(rng).frame(one) for one in vertices])
        # Hair and soles would widen the crop a little.
        return framed * torch.from_numpy(rng.uniform(0.96, 1, (count, 1, 1))).float()

    def person(
        self, rng: np.random.Generator, pose: np.ndarray | None = None, suit: str | None = None
    ) -> Person:
        """A random person; in this pose, and in just this MakeHuman suit, if they are given."""
        bare, layers = self.wardrobe.dress(rng, self._shape(rng), suit)
        pose = self.poses.draw(rng) if pose is None else pose
        rotations = batch_rodrigues(torch.from_numpy(pose).float())
        transforms = joint_transforms(rotations, self.body.joints(torch.from_numpy(bare)))

        def posed(vertices: np.ndarray, weights: np.ndarray) -> Tensor:
            return skin(torch.from_numpy(vertices), torch.from_numpy(weights), transforms)

        starts = np.cumsum([0] + [len(layer.vertices) for layer in layers])
        dressed = Mesh(
            torch.cat([posed(layer.vertices, layer.weights) for layer in layers]),
            np.vstack([layer.faces + start for layer, start in zip(layers, starts, strict=False)]),
        )
        return Person(posed(bare, layers[0].weights), dressed, layers)

    def samples(
        self, rng: np.random.Generator, size: int, points: int, views: int = 1
    ) -> list[dict[str, np.ndarray]]:
        """Several views of one new person. docs/formats.md describes a sample's arrays."""
        person = self.person(rng)
        near = near_points(rng, person.dressed, points)
        samples = []
        framings = [Viewpoint.draw(rng) for _ in range(views)]
        # Half of the far points lie before or behind the person, where one view says least.
        far = rng.uniform(-1, 1, (views, points // 8, 3))
        for spots, view in zip(far, framings, strict=True):
            spots[::2] = near[rng.integers(points, size=len(spots[::2]))]
            spots[::2] += rng.normal(0, 0.25, (len(spots[::2]), 1)) * view.rotation[2].numpy()
        inside = occupancy(person.dressed, np.vstack([near, *far]))
        far_inside = inside[points:].reshape(views, -1)
        for view, spots, spots_inside in zip(framings, far, far_inside, strict=True):
            queries = torch.from_numpy(np.vstack([near, spots])).float()
            groups = person.dressed.vertices, person.body, queries
            framed = view.frame(torch.cat(groups), slice(len(groups[0])))
            dressed, body, queries = framed.split([len(group) for group in groups])
            hits, colours, normals = self.render(rng, person, dressed, size)
            image, mask = photograph(rng, hits, colours, self.photos)
            samples.append(
                {
                    "image": image * mask[..., None],
                    "mask": mask,
                    "normals": np.round(hits.image(normals) * 127).astype(np.int8),
                    "body": body.half().numpy(),
                    "points": queries.half().numpy(),
                    "inside": np.concatenate([inside[:points], spots_inside]),
                }
            )
        return samples

    def render(
        self, rng: np.random.Generator, person: Person, framed: Tensor, size: int
    ) -> tuple[Hits, np.ndarray, np.ndarray]:
        """The pixels that see the framed, dressed vertices, with their colours and normals."""
        scene = Scene(Mesh(framed, person.dressed.faces))
        hits = scene.look(size)
        rest = hits.interpolate(np.vstack([layer.vertices for layer in person.layers]))
        ends = np.cumsum([len(layer.faces) for layer in person.layers])
        layer_of = np.searchsorted(ends, hits.face, side="right")
        albedo, crumple = np.zeros_like(rest), np.zeros(len(rest), np.float32)
        for index, layer in enumerate(person.layers):
            pixels = np.flatnonzero(layer_of == index)
            for region, fabric in layer.coats:
                covered = pixels[region(rest[pixels])]
                albedo[covered], crumple[covered] = fabric.colours(rest[covered]), fabric.crumple

        # Folds finer than the mesh tilt the normals, and darken their valleys.
        ridges = np.add(*(fabrics.folds(rng, rest, gap) for gap in rng.uniform(0.04, 0.14, 2)))
        down, right = np.gradient(hits.image(ridges[:, None])[..., 0], 2 / size)
        tilt = np.column_stack([-right[hits.mask], down[hits.mask], 0 * ridges]) * crumple[:, None]
        normals = scene.normals(hits)
        normals += tilt.clip(-0.7, 0.7) * normals[:, 2:]
        normals /= np.linalg.norm(normals, axis=1, keepdims=True).clip(1e-6)
        albedo *= (1 + 18 * crumple * (ridges - 0.5) + 0.03 * fabrics.waves(rng, rest, 0.2))[
            :, None
        ]
        return hits, shade(rng, scene, hits, normals, albedo), normals

    def _shape(self, rng: np.random.Generator) -> np.ndarray:
        return rng.normal(0, 1, self.body.shape_directions.shape[-1]).clip(-2.3, 2.3)


def near_points(rng: np.random.Generator, mesh: Mesh, count: int) -> np.ndarray:
    """Points (count, 3) scattered about a surface, with the paper's sigma of 4 cm."""
    points = sample_surface(mesh, count, seed=int(rng.integers(2**31)))
    return points + rng.normal(0, 0.04, points.shape)


def occupancy(mesh: Mesh, points: np.ndarray) -> np.ndarray:
    """Which points (N, 3) are inside a mesh, which may be open or overlap itself."""
    vertices = mesh.vertices.double().numpy()
    return igl.fast_winding_number(vertices, mesh.faces.numpy(), points.astype(np.float64)) > 0.5


def _files(folder: Path | None, pattern: str) -> list[Path]:
    return sorted(folder.glob(pattern)) if folder else []
