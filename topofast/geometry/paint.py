"""What colour a mesh is: by vertex, or by texture."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Material:
    """The look of F faces.

    Attributes:
        tint: (F, 3, 3), RGB in [0, 1] at each corner. It multiplies the texture.
        uv: (F, 3, 2), with v up, if there is a texture.
        texture, bumps: (H, W, 3) bytes: colours, and normals in tangent space.
    """

    tint: np.ndarray
    uv: np.ndarray | None = None
    texture: np.ndarray | None = None
    bumps: np.ndarray | None = None


@dataclass(frozen=True)
class Paint:
    """A material for each run of a mesh's faces. A place is a face and barycentric weights."""

    materials: tuple[Material, ...]

    @classmethod
    def of_vertices(cls, colours: np.ndarray, faces: np.ndarray) -> "Paint":
        return cls((Material(colours[faces]),))

    def colours(self, face: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """RGB (N, 3) in [0, 1] at places (N,), (N, 3)."""
        colours = np.zeros((len(face), 3), np.float32)
        for material, some, own in self._runs(face):
            blend = weights[some, None]
            colours[some] = (blend @ material.tint[own])[:, 0]
            if material.uv is not None and material.texture is not None:
                colours[some] *= _sample(material.texture, (blend @ material.uv[own])[:, 0])
        return colours

    def bumped(
        self, face: np.ndarray, weights: np.ndarray, triangles: np.ndarray, normals: np.ndarray
    ) -> np.ndarray:
        """The normals (N, 3) at places on triangles (N, 3, 3), tilted by any normal maps."""
        normals = normals.copy()
        for material, some, own in self._runs(face):
            if material.uv is None or material.bumps is None:
                continue
            uv, sides = material.uv[own], triangles[some, 1:] - triangles[some, :1]
            (u1, v1), (u2, v2) = (uv[:, 1:] - uv[:, :1]).transpose(1, 2, 0)
            inverse = np.array([[v2, -v1], [-u2, u1]]) * np.sign(u1 * v2 - u2 * v1)
            tangents = inverse.transpose(2, 0, 1) @ sides
            tangents /= np.linalg.norm(tangents, axis=2, keepdims=True).clip(1e-20)
            tilt = 2 * _sample(material.bumps, (weights[some, None] @ uv)[:, 0]) - 1
            normals[some] = (tilt[:, None, :2] @ tangents)[:, 0] + tilt[:, 2:] * normals[some]
        return normals

    def _runs(self, face: np.ndarray) -> Iterator[tuple[Material, np.ndarray, np.ndarray]]:
        """Each material, which of the faces have it, and their indices within it."""
        start = 0
        for material in self.materials:
            some = np.flatnonzero((face >= start) & (face < start + len(material.tint)))
            yield material, some, face[some] - start
            start += len(material.tint)


def _sample(texture: np.ndarray, uv: np.ndarray) -> np.ndarray:
    """Bilinear and repeating, straight from the bytes: a scan's texture may be 16,384 across."""
    height, width = texture.shape[:2]
    xy = np.nan_to_num(uv * (width, -height) + (-0.5, height - 0.5)).clip(-1e9, 1e9)
    (x, y), (right, down) = np.floor(xy).astype(int).T, (xy % 1).astype(np.float32).T[..., None]
    top, bottom = (
        texture[row % height, x % width] * (1 - right)
        + texture[row % height, (x + 1) % width] * right
        for row in (y, y + 1)
    )
    return (top + down * (bottom - top)) / 255
