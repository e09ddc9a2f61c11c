"""Rendering with no display: rays against a mesh, through Embree."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from embreex.mesh_construction import TriangleMesh
from embreex.rtcore_scene import EmbreeScene
from numpy.typing import ArrayLike

from topofast.errors import InputError
from topofast.geometry.mesh import Mesh, area_vectors, vertex_normals

_AHEAD = np.eye(3, dtype=np.float32)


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
        if len(mesh.faces) == 0:
            raise InputError("the scan has no faces; a point cloud must be meshed first")
        self.mesh = mesh.to("cpu")
        self.vertices = self.mesh.vertices.detach().float().numpy()
        self.faces = self.mesh.faces.numpy()
        self._embree = EmbreeScene()
        TriangleMesh(self._embree, self.vertices, self.faces.astype(np.int32))

    def look(
        self,
        size: int,
        rotation: np.ndarray = _AHEAD,
        centre: ArrayLike = 0,
        zoom: float = 1,
        distance: float = np.inf,
    ) -> Hits:
        """What `front_camera()` sees of (rotation @ vertex - centre) * zoom, in size^2 pixels.

        With a finite `distance`, the turned mesh is first put in perspective for an eye on +Z.
        """
        ticks = np.linspace(-1, 1, size, dtype=np.float32) / zoom
        (right, up, _), rotation = np.broadcast_to(centre, 3).tolist(), rotation.astype(np.float32)
        x, y = np.meshgrid(right + ticks, up - ticks)
        turned = rotation @ self.vertices.T
        turned[:2] /= 1 - turned[2] / distance
        low, high = turned.min(1), turned.max(1)
        mask = (x >= low[0]) & (x <= high[0]) & (y >= low[1]) & (y <= high[1])
        plane = np.column_stack([x[mask], y[mask], np.zeros_like(x[mask])])
        rays = plane / distance - _AHEAD[2]
        origins = (plane - (high[2] + 0.01 / zoom) * rays) @ rotation
        hits = self.meet(origins, rays @ rotation)
        mask[mask] = hits.mask
        return replace(hits, mask=mask)

    def meet(self, origins: np.ndarray, directions: np.ndarray, reach: float = np.inf) -> Hits:
        """Where rays (N, 3) first meet the mesh within `reach`. The mask is then (N,)."""
        origins = np.ascontiguousarray(origins, np.float32)
        found = self._embree.run(origins, _repeat(directions, origins), output=True)
        hit = (found["primID"] >= 0) & (found["tfar"] < reach)
        face, u, v = (found[key][hit] for key in ("primID", "u", "v"))
        return Hits(hit, face, self.faces.take(face, 0), np.column_stack([1 - u - v, u, v]))

    @cached_property
    def vertex_normals(self) -> np.ndarray:
        return vertex_normals(torch.from_numpy(self.vertices), self.mesh.faces).numpy()

    def normals(self, hits: Hits, rotation: np.ndarray = _AHEAD) -> np.ndarray:
        """Smooth unit normals (N, 3) in the view's frame. The back of a face is as its front."""
        normals = hits.interpolate(self.vertex_normals) @ rotation.T
        normals[normals[:, 2] < -0.2] *= -1
        return normals / np.maximum(np.linalg.norm(normals, axis=1, keepdims=True), 1e-9)

    def cast(self, origins: np.ndarray, directions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """How far (N,) each ray goes, or infinity, and the unit normal (N, 3) of what it meets.

        Directions are (N, 3) or (3,), of length 1.
        """
        origins = np.ascontiguousarray(origins, np.float32)
        found = self._embree.run(origins, _repeat(directions, origins), output=True)
        hit = found["primID"] >= 0
        a, b, c = self.vertices[self.faces[found["primID"]]].transpose(1, 0, 2)
        normals = np.cross(b - a, c - a)
        normals *= (hit / np.linalg.norm(normals, axis=1).clip(1e-30))[:, None]
        return np.where(hit, found["tfar"], np.inf), normals

    def outer_points(self, count: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray, float]:
        """Samples of the surface that can be seen from outside, even by area.

        Returns:
            At most `count` points (N, 3), their normals turned outward, and the share of them at
            which the mesh is wound outward.
        """
        rng = np.random.default_rng(seed)
        areas = area_vectors(self.mesh.vertices.detach().float(), self.mesh.faces)
        cumulative = areas.norm(dim=1).double().cumsum(0).numpy()
        chosen = np.searchsorted(cumulative, (np.arange(count) + 0.5) / count * cumulative[-1])
        weights = rng.dirichlet(np.ones(3), count).astype(np.float32)
        points = (weights[:, None] @ self.vertices[self.faces[chosen]])[:, 0]
        normals = F.normalize(areas[chosen], dim=1, eps=1e-30).numpy()
        lift, side = 1e-4 * np.ptp(self.vertices, axis=0).max(), np.zeros(count, np.float32)
        for attempt in range(16):  # Straight out on either side, and then at random slants.
            hidden = np.flatnonzero(side == 0)
            sign, way = (-1) ** attempt, normals[hidden]
            slant = rng.normal(0, 1, way.shape)
            way = sign * way + 0.95 * (attempt > 1) * slant / np.linalg.norm(slant, axis=1)[:, None]
            escapes = np.isinf(self.cast(points[hidden] + sign * lift * normals[hidden], way)[0])
            side[hidden[escapes]] = sign
        seen = side != 0
        return points[seen], (normals * side[:, None])[seen], float((side[seen] > 0).mean())

    @cached_property
    def winding(self) -> int:
        """1 if the outer surface is wound outward, -1 if inward, and 0 if it is mixed."""
        outward = self.outer_points(1000)[2]
        return (outward > 0.85) - (outward < 0.15)


def _repeat(direction: np.ndarray, origins: np.ndarray) -> np.ndarray:
    return np.array(np.broadcast_to(direction, origins.shape), np.float32, order="C")
