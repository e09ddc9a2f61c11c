"""Pictures of avatars, made with rays, so that no display is needed."""

import io
import math
from collections.abc import Iterator

import numpy as np
import torch
from PIL import Image
from scipy.spatial.transform import Rotation
from torch import Tensor

from topofast.body.model import rotation_matrices
from topofast.geometry.mesh import Mesh
from topofast.geometry.paint import Paint
from topofast.geometry.raycast import Scene

_CLAY, _LIGHT = np.array([0.93, 0.95, 1.0]), np.array([0.35, 0.45, 0.82])


def upright(root: Tensor) -> np.ndarray:
    """A rotation that stands a scan on its feet, facing +Z, given the turn (3,) of its pelvis.

    Up is the axis of the scan's frame that is nearest the spine's, so a lean stays a lean.
    """
    turn = rotation_matrices(root.cpu())
    up = torch.eye(3)[turn[:, 1].abs().argmax()]
    up = up * (up @ turn[:, 1]).sign()
    ahead = torch.nn.functional.normalize(turn[:, 2] - up * (up @ turn[:, 2]), dim=0)
    return torch.stack([torch.linalg.cross(up, ahead), up, ahead]).numpy()


class Stage:
    """One framing for several meshes, so that they can be compared or played in turn.

    Args:
        points: (N, 3), all that must be in view.
        base: a rotation to apply before each view's yaw.
    """

    def __init__(self, points: Tensor, size: int, base: np.ndarray | None = None) -> None:
        self.base, self.size = np.eye(3) if base is None else base, size
        turned = points.detach().cpu().double().numpy() @ self.base.T
        low, high = turned.min(0), turned.max(0)
        self.centre, self.zoom = (low + high) / 2 @ self.base, 1.9 / max((high - low).max(), 1e-30)
        self.width = min(
            math.ceil(size * (self.zoom * (high - low)[::2].max() / 4 + 0.03)), size // 2
        )

    def views(self, mesh: Mesh, paint: Paint | None, *yaws: float) -> Iterator[np.ndarray]:
        """Bytes (size, width, 3) on white, from each yaw in degrees. Unpainted, a mesh is clay."""
        if len(mesh.faces) == 0:
            yield from [np.full((self.size, 2 * self.width, 3), 255, np.uint8)] * len(yaws)
            return
        vertices = (
            mesh.vertices.detach().cpu().double() - torch.from_numpy(self.centre)
        ) * self.zoom
        scene, middle = Scene(Mesh(vertices, mesh.faces)), self.size // 2
        for yaw in yaws:
            rotation = Rotation.from_euler("y", yaw, degrees=True).as_matrix() @ self.base
            hits = scene.look(self.size, rotation)
            lit = (scene.normals(hits, rotation) @ _LIGHT).clip(0, 1)[:, None]
            if paint is None:
                colours = (0.22 + 0.72 * lit) * _CLAY
            else:  # Its colours have the photo's light in them already.
                colours = (0.75 + 0.3 * lit) * paint.colours(hits.face, hits.weights)
            image = hits.image(colours.clip(0, 1), background=1.0)
            image = image[:, middle - self.width : middle + self.width]
            yield np.round(255 * image).astype(np.uint8)


def turnaround(mesh: Mesh, paint: Paint | None, root: Tensor, size: int = 384) -> Image.Image:
    """A mesh, or the first of a batch, from the front, the side and the back."""
    return Image.fromarray(
        np.hstack([*Stage(mesh.vertices, size, upright(root)).views(mesh, paint, 0, 90, 180)])
    )


def png(image: Image.Image) -> bytes:
    image.save(saved := io.BytesIO(), "PNG", compress_level=1)
    return saved.getvalue()
