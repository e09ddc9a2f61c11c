"""Pictures of people whose true shape is known."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor

from topofast.geometry.mesh import Mesh
from topofast.geometry.paint import Paint
from topofast.geometry.raycast import Scene
from topofast.io.meshes import read_painted
from topofast.training.people.camera import Viewpoint, photograph, shade
from topofast.training.people.generator import People
from topofast.training.people.scans import scans_in

_SCAN_SIZE, _CLAY = 512, 0.75
#: Training's generators never have this among their seeds.
_SEED = 2**40


@dataclass(frozen=True)
class Case:
    """The truth is in metres, turned as the camera sees it, and not distorted by its perspective.

    Attributes:
        picture: (S, S, 4) bytes, with the mask as alpha.
        body: (V, 3), the bare body, where it is known.
    """

    picture: np.ndarray
    surface: Mesh
    body: Tensor | None = None
    stature: float = 1.75


def generated(people: People, count: int, size: int) -> Iterator[Case]:
    """With the blur, noise, occluders and ragged masks of training."""
    for number in range(count):
        rng = np.random.default_rng([_SEED, number])
        person, view = people.person(rng), Viewpoint.draw(rng)
        hits, colours, _ = people.render(rng, person, view.about(person.dressed.vertices), size)
        image, mask = photograph(rng, hits, colours, people.photos)
        heights = people.body(person.shape).vertices[:, 1]
        yield Case(
            np.dstack([image, np.uint8(255) * mask]),
            Mesh(person.dressed.vertices @ view.rotation.T, person.dressed.faces),
            person.body @ view.rotation.T,
            float(heights.max() - heights.min()),
        )


def rendered(mesh: Mesh, paint: Paint | None, yaw: float, seed: int = 0) -> Case:
    """A mesh in metres with Y up, for a level, orthographic camera at a yaw in degrees."""
    mesh = Mesh((mesh.vertices - mesh.vertices.mean(0)).float(), mesh.faces)
    rotation = torch.from_numpy(Rotation.from_euler("y", yaw, degrees=True).as_matrix()).float()
    scene, frame = Scene(mesh), Viewpoint(rotation, np.inf).about(mesh.vertices)
    hits = frame.look(scene, _SCAN_SIZE)
    normals = scene.normals(hits, rotation.numpy())
    albedo = paint.colours(hits.face, hits.weights) if paint else np.full_like(normals, _CLAY)
    colours = shade(
        np.random.default_rng([_SEED, seed]), scene, hits, normals, albedo, rotation.numpy()
    )
    picture = hits.image(np.column_stack([colours.clip(0, 1), np.ones(len(colours))]))
    return Case(
        np.round(255 * picture).astype(np.uint8), Mesh(mesh.vertices @ rotation.T, mesh.faces)
    )


def scanned(folder: Path, views: int) -> Iterator[Case]:
    """Each scan of a folder, from evenly spaced yaws."""
    for number, path in enumerate(scans_in(folder)):
        mesh, paint = read_painted(path, 2 * _SCAN_SIZE)
        for view in range(views):
            yield rendered(mesh, paint, 360 * view / views, seed=number * views + view)
