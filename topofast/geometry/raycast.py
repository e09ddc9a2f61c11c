"""Rendering with no display: rays against a mesh, through Embree."""

from dataclasses import dataclass

import numpy as np
from embreex.mesh_construction import TriangleMesh
from embreex.rtcore_scene import EmbreeScene

from topofast.geometry.mesh import Mesh, vertex_normals


@dataclass(frozen=True)
class Hits:
    """Where the N pixels that see the mesh meet it."""

    mask: np.ndarray  # (size, size) bool
    face: np.ndarray  # (N,)
    corners: np.ndarray  # (N, 3) vertex indices
    weights: np.ndarray  # (N, 3) barycentric

    def interpolate(self, values: np.ndarray) -> np.ndarray:
        """Per-vertex values (V, C) at the hits, (N, C)."""
        return (self.weights[:, None] @ values[self.corners])[:, 0]

    def image(self, values: np.ndarray, background: float = 0.0) -> np.ndarray:
        """Per-hit values (N, C) as a picture (size, size, C)."""
        image = np.full((*self.mask.shape, values.shape[1]), background, np.float32)
        image[self.mask] = values
        return image


class Scene:
    """A mesh, ready for rays."""

    def __init__(self, mesh: Mesh) -> None:
        self.mesh = mesh.to("cpu")
        self.vertices = self.mesh.vertices.detach().float().numpy()
        self.faces = self.mesh.faces.numpy()
        self._embree = EmbreeScene()
        TriangleMesh(self._embree, self.vertices, self.faces.astype(np.int32))

    def look(self, size: int) -> Hits:
        """What `front_camera()` sees, at size x size pixels."""
        ticks = np.linspace(-1, 1, size, dtype=np.float32)
        x, y = np.meshgrid(ticks, -ticks)
        low, high = self.vertices.min(0), self.vertices.max(0)
        mask = (x >= low[0]) & (x <= high[0]) & (y >= low[1]) & (y <= high[1])
        origins = np.column_stack([x[mask], y[mask], np.full_like(x[mask], high[2] + 1)])
        found = self._embree.run(origins, _repeat((0, 0, -1), origins), output=True)
        hit = found["primID"] >= 0
        mask[mask] = hit
        face, u, v = (found[key][hit] for key in ("primID", "u", "v"))
        return Hits(mask, face, self.faces[face], np.column_stack([1 - u - v, u, v]))

    def normals(self, hits: Hits) -> np.ndarray:
        """Smooth unit normals (N, 3). The inside of an open shell faces the viewer too."""
        smooth = vertex_normals(self.mesh.vertices.detach().float(), self.mesh.faces)
        normals = hits.interpolate(smooth.numpy())
        normals[normals[:, 2] < -0.2] *= -1
        return normals / np.maximum(np.linalg.norm(normals, axis=1, keepdims=True), 1e-9)

    def blocked(self, origins: np.ndarray, direction: np.ndarray) -> np.ndarray:
        """Whether the ray from each of the origins (N, 3) along `direction` meets the mesh."""
        origins = origins.astype(np.float32)
        return self._embree.run(origins, _repeat(direction, origins)) >= 0


def _repeat(direction: tuple[float, ...] | np.ndarray, origins: np.ndarray) -> np.ndarray:
    return np.tile(np.asarray(direction, np.float32), (len(origins), 1))


def clay_views(mesh: Mesh, size: int = 512, yaws: tuple[float, ...] = (0, 90)) -> np.ndarray:
    """Grey renders side by side, (size, size * len(yaws), 3) uint8. Yaws are in degrees."""
    low, high = mesh.vertices.aminmax(dim=0)
    vertices = (mesh.vertices - (low + high) / 2) * (1.9 / (high - low).max())
    light = np.array([0.35, 0.45, 0.82], np.float32)
    views = []
    for yaw in np.radians(yaws):
        c, s = np.cos(yaw), np.sin(yaw)
        turn = vertices.new_tensor([[c, 0, s], [0, 1, 0], [-s, 0, c]])
        scene = Scene(Mesh(vertices @ turn.T, mesh.faces))
        hits = scene.look(size)
        shade = 0.22 + 0.72 * np.clip(scene.normals(hits) @ light, 0, 1)
        views.append(hits.image(shade[:, None] * np.array([0.93, 0.95, 1.0]), background=1.0))
    return np.round(np.hstack(views) * 255).astype(np.uint8)
