"""People, from a seed."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import igl
import numpy as np
import torch
from PIL import Image
from torch import Tensor

from topofast.body.fitting import POSED
from topofast.body.model import Body, skin
from topofast.errors import InputError
from topofast.geometry.mesh import Mesh
from topofast.geometry.raycast import Hits, Scene
from topofast.io.files import reading
from topofast.metrics import sample_surface
from topofast.training.people import fabrics
from topofast.training.people.camera import Framing, Viewpoint, cut_out, photograph, shade
from topofast.training.people.layers import Layer
from topofast.training.people.poses import Poses
from topofast.training.people.scans import Scans
from topofast.training.people.wardrobe import Wardrobe


@dataclass(frozen=True)
class Person:
    """A posed person, in metres, facing +Z with the pelvis at the origin."""

    body: Tensor  # (V, 3), bare
    dressed: Mesh  # Open shells that overlap: inside is where the winding number exceeds 1/2.
    layers: list[Layer]
    shape: np.ndarray
    pose: np.ndarray

    @cached_property
    def scene(self) -> Scene:
        return Scene(self.dressed)


class People:
    """Makes people, and training samples of them.

    Args:
        data: a folder with any of `makehuman-assets/`, `cmu-mocap/*.npz` and `backgrounds/*.jpg`.
            What is missing is made up procedurally.
        held_out: use the motion clips and the suits that training never sees.
        body: by default the free one.
        models: textured scans. They lend their faces, and are themselves dressed up and reposed.
        motions: a folder of AMASS or BVH files, instead of `cmu-mocap`.
        studio: take clean pictures with level, distant cameras, as scans are usually rendered.
    """

    def __init__(
        self,
        data: Path | None = None,
        held_out: bool = False,
        body: Body | None = None,
        models: Scans | None = None,
        motions: Path | None = None,
        studio: bool = False,
    ) -> None:
        if data is not None and not data.is_dir():
            raise InputError(f"the data folder {data} does not exist")
        self.body, self.models, self.studio = body or Body.load(), models, studio
        self.poses = Poses(motions or next(iter(_files(data, "cmu-mocap/*.npz")), None), held_out)
        self.photos = []
        for path in _files(data, "backgrounds/*.jpg"):
            with reading(path, "a picture"), Image.open(path) as photo:
                self.photos.append(photo.convert("RGB"))
        assets = data / "makehuman-assets" if data else None
        self.wardrobe = Wardrobe(self.body, assets, self.photos, held_out)

    def bodies(self, rngs: Sequence[np.random.Generator], subset: Tensor) -> Tensor:
        """Some vertices (B, N, 3) of a bare body from each generator, in the frame of its crop."""
        shapes = np.stack([self._shape(rng) for rng in rngs])
        vertices = self.body.vertices(
            shapes, np.stack([self.poses.draw(rng) for rng in rngs]), subset
        )
        vertices = vertices - self.body.rest_joints(torch.from_numpy(shapes))[:, :1]
        # Hair and soles would widen the crop a little.
        return torch.stack(
            [
                Viewpoint.draw(rng).about(one)(one) * rng.uniform(0.96, 1)
                for rng, one in zip(rngs, vertices, strict=True)
            ]
        )

    def person(
        self, rng: np.random.Generator, pose: np.ndarray | None = None, suit: str | None = None
    ) -> Person:
        """A random person; in this pose, and in just this MakeHuman suit, if they are given."""
        shape, model, kind = self._shape(rng), None, rng.random()
        pose = self.poses.draw(rng, self.studio) if pose is None else pose
        if self.models and kind < 0.8:
            model = self.models.get(int(rng.integers(len(self.models))))
        if model and kind < 0.35:
            shape = 0.6 * model.shape + 0.7 * shape
            pose = np.vstack([pose[:POSED], model.pose[POSED:]])  # Its fingers are not the body's.
            return self.posed(self.wardrobe.vary(rng, model, shape), shape, pose)
        return self.posed(self.wardrobe.dress(rng, shape, suit, model), shape, pose)

    def posed(self, layers: list[Layer], shape: np.ndarray, pose: np.ndarray) -> Person:
        transforms = self.body.transforms(shape, pose)
        starts = np.cumsum([0] + [len(layer.vertices) for layer in layers])
        vertices = [
            skin(torch.from_numpy(layer.vertices), torch.from_numpy(layer.weights), transforms)
            for layer in layers
        ]
        faces = [layer.faces + start for layer, start in zip(layers, starts, strict=False)]
        pelvis = self.body.rest_joints(torch.from_numpy(shape))[0]
        dressed = Mesh(torch.cat(vertices) - pelvis, np.vstack(faces))
        return Person(self.body.vertices(shape, pose) - pelvis, dressed, layers, shape, pose)

    def samples(
        self, rng: np.random.Generator, person: Person, size: int, points: int, views: int = 1
    ) -> list[dict[str, np.ndarray]]:
        """Views of a person. docs/formats.md describes a sample's arrays."""
        near = near_points(rng, person.dressed, points)
        samples = []
        viewpoints = [Viewpoint.draw(rng, self.studio) for _ in range(views)]
        # Half of the far points lie before or behind the person, where one view says least.
        far = rng.uniform(-1, 1, (views, points // 8, 3))
        for spots, view in zip(far, viewpoints, strict=True):
            spots[::2] = near[rng.integers(points, size=len(spots[::2]))]
            spots[::2] += rng.normal(0, 0.25, (len(spots[::2]), 1)) * view.rotation[2].numpy()
        inside = occupancy(person.dressed, np.vstack([near, *far]))
        far_inside = inside[points:].reshape(views, -1)
        for view, spots, spots_inside in zip(viewpoints, far, far_inside, strict=True):
            queries = torch.from_numpy(np.vstack([near, spots])).float()
            frame = view.about(person.dressed.vertices)
            hits, colours, normals = self.render(rng, person, frame, size)
            if self.studio:
                image, mask = cut_out(rng, hits, colours)
            else:
                image, mask = photograph(rng, hits, colours, self.photos)
            samples.append(
                {
                    "image": image * mask[..., None],
                    "mask": mask,
                    "normals": np.round(hits.image(normals) * 127).astype(np.int8),
                    "body": frame(person.body).half().numpy(),
                    "points": frame(queries).half().numpy(),
                    "inside": np.concatenate([inside[:points], spots_inside]),
                }
            )
        return samples

    def render(
        self, rng: np.random.Generator, person: Person, frame: Framing, size: int
    ) -> tuple[Hits, np.ndarray, np.ndarray]:
        """The pixels that see the person, with their colours and normals."""
        scene = person.scene
        hits = frame.look(scene, size)
        rest = hits.interpolate(np.vstack([layer.vertices for layer in person.layers]))
        albedo, crumple = np.zeros_like(rest), np.zeros(len(rest), np.float32)
        normals, start = hits.interpolate(scene.vertex_normals), 0
        for layer in person.layers:
            some = np.flatnonzero((hits.face >= start) & (hits.face < start + len(layer.faces)))
            places = hits.face[some] - start, hits.weights[some]
            albedo[some], crumple[some] = layer.look(*places, rest[some])
            if layer.paint:
                triangles = scene.vertices[hits.corners[some]]
                normals[some] = layer.paint.bumped(*places, triangles, normals[some])
            start += len(layer.faces)
        if rng.random() < 0.06:  # As an untextured scan looks.
            albedo[:] = rng.uniform(0.55, 0.9) * rng.normal(1, 0.07, 3)

        # Folds finer than the mesh tilt the normals, and darken their valleys.
        ridges = np.add(*(fabrics.folds(rng, rest, gap) for gap in rng.uniform(0.04, 0.14, 2)))
        down, right = np.gradient(hits.image(ridges[:, None])[..., 0], 2 / size)
        tilt = np.column_stack([-right[hits.mask], down[hits.mask], 0 * ridges]) * crumple[:, None]
        normals = frame.normals(scene, hits, normals)
        normals += tilt.clip(-0.7, 0.7) * normals[:, 2:]
        normals /= np.linalg.norm(normals, axis=1, keepdims=True).clip(1e-6)
        tone = 1 + 18 * crumple * (ridges - 0.5) + 0.03 * fabrics.waves(rng, rest, 0.2)
        albedo *= tone[:, None]
        return hits, shade(rng, scene, hits, normals, albedo, frame.view.rotation.numpy()), normals

    def _shape(self, rng: np.random.Generator) -> np.ndarray:
        count = self.body.shape_directions.shape[-1]
        return rng.standard_normal(count, np.float32).clip(-2.3, 2.3)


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
