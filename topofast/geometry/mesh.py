"""The triangle mesh."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from topofast.errors import InputError
from topofast.geometry.arrays import as_faces, as_floats


class Mesh:
    """Triangles in metres, wound outward. The order of vertices and faces is never changed.

    Args:
        vertices: (V, 3), or (..., V, 3) for a batch that shares its faces; a tensor or an array.
            Arrays become float32.
        faces: (F, 3) vertex indices.
    """

    def __init__(self, vertices: Any, faces: Any) -> None:
        self.vertices = as_floats(vertices, "vertices")
        if self.vertices.ndim < 2 or self.vertices.shape[-1] != 3:
            raise InputError(f"vertices must have shape (V, 3), not {tuple(self.vertices.shape)}")
        # The extremes tell, and a mask of all the vertices would need several times their memory.
        if self.vertices.numel() and not all(map(torch.isfinite, self.vertices.detach().aminmax())):
            raise InputError("vertices must be finite, but some are NaN or infinite")
        self.faces = as_faces(faces, self.vertices.shape[-2]).to(self.vertices.device)

    def to(self, device: torch.device | str) -> "Mesh":
        return Mesh(self.vertices.to(device), self.faces)

    def __repr__(self) -> str:
        return f"Mesh(vertices={tuple(self.vertices.shape)}, faces={tuple(self.faces.shape)})"


def as_mesh(mesh: Any, name: str = "mesh", batched: bool = False) -> Mesh:
    """A `Mesh`, from anything with `vertices` and `faces`, such as a `trimesh.Trimesh`."""
    if not hasattr(mesh, "vertices") or not hasattr(mesh, "faces"):
        raise InputError(f"{name} must be a Mesh or a Trimesh, not a {type(mesh).__name__}")
    result = Mesh(mesh.vertices, mesh.faces)
    if result.vertices.ndim != 2 and not batched:
        raise InputError(f"{name} must be one mesh, not a batch {tuple(result.vertices.shape)}")
    return result


def area_vectors(vertices: Tensor, faces: Tensor) -> Tensor:
    """Each face's normal times twice its area, (..., F, 3)."""
    # With the coordinates first, the gathers and the arithmetic all run along long rows.
    columns = vertices.mT.contiguous()
    a, b, c = (
        columns.gather(-1, corner.expand(*columns.shape[:-1], -1))
        for corner in faces.T.contiguous()
    )
    (ux, uy, uz), (vx, vy, vz) = (b - a).unbind(-2), (c - a).unbind(-2)
    return torch.stack([uy * vz - uz * vy, uz * vx - ux * vz, ux * vy - uy * vx], -1)


def face_normals(vertices: Tensor, faces: Tensor) -> Tensor:
    """Unit normals (..., F, 3); zero for a face without area."""
    return F.normalize(area_vectors(vertices, faces), dim=-1, eps=1e-20)


def vertex_normals(vertices: Tensor, faces: Tensor) -> Tensor:
    """Area-weighted unit normals (..., V, 3); zero for a vertex without faces."""
    sums = sum_at_vertices(area_vectors(vertices, faces), faces, vertices.shape[-2])
    return F.normalize(sums, dim=-1, eps=1e-20)


def sum_at_vertices(values: Tensor, faces: Tensor, count: int) -> Tensor:
    """For each of `count` vertices, the sum (..., V, C) of its faces' values (..., F, C)."""
    sums = values.new_zeros(*values.shape[:-2], count, values.shape[-1])
    for corner in faces.T.contiguous():
        for axis in range(values.shape[-1]):  # A CPU scatters scalars much faster than short rows.
            sums[..., axis].index_add_(-1, corner, values[..., axis])
    return sums


def vertex_areas(vertices: Tensor, faces: Tensor) -> Tensor:
    """A third of the area of each vertex's faces, (..., V)."""
    areas = area_vectors(vertices, faces).norm(dim=-1, keepdim=True) / 6
    return sum_at_vertices(areas, faces, vertices.shape[-2])[..., 0]


def closest_places(points: np.ndarray, mesh: Mesh) -> tuple[np.ndarray, np.ndarray]:
    """For each of the points (N, 3), the nearest face, and barycentric weights (N, 3) in it."""
    import igl

    vertices, faces = mesh.vertices.cpu().double().numpy(), mesh.faces.cpu().numpy()
    _, face, nearest = igl.point_mesh_squared_distance(points.astype(np.float64), vertices, faces)
    weights = igl.barycentric_coordinates(nearest, *(vertices[c] for c in faces[face].T))
    weights = np.nan_to_num(weights, nan=1.0).clip(1e-9, 1)  # A face without area has none.
    return face, (weights / weights.sum(1, keepdims=True)).astype(np.float32)


def spread_by_weight(weights: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """About `count` indices, spread evenly by weight, with the weight that each stands for."""
    total = weights.double().cumsum(0)
    each = total[-1].clamp(min=1e-30) / max(count, 1)
    hits = (total / each + 0.5).floor().diff(prepend=total.new_zeros(1))
    chosen = hits.nonzero()[:, 0]
    return chosen, (hits[chosen] * each).to(weights)
