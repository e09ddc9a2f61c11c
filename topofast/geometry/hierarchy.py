"""The ever coarser meshes that the graph autoencoder pools through."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import scipy.sparse
import torch
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from topofast.errors import InputError
from topofast.geometry.arrays import as_faces
from topofast.geometry.mesh import Mesh
from topofast.geometry.topology import Topology
from topofast.ops import Sparse

#: A separate part, such as an eyeball, is not coarsened below this many faces.
FEWEST_FACES = 8


@dataclass(frozen=True)
class Step:
    """How one level leads to the next coarser one.

    Attributes:
        kept: (coarse,) the fine vertices that survive.
        faces: (F, 3) the coarse mesh.
        corners, weights: (fine, 3), each fine vertex in its nearest coarse triangle.
    """

    kept: Tensor
    faces: Tensor
    corners: Tensor
    weights: Tensor


class Hierarchy:
    """A mesh and its coarsenings. Level 0 is the mesh itself.

    Attributes:
        rest: (V, 3), the vertices that the levels were made from.
        topologies: one for each level.
        origins: for each level, the level-0 indices of its vertices.
        pools, unpools: entry i goes from level i to i + 1, and back, through `ops.resample`.
    """

    def __init__(self, mesh: Mesh, steps: Sequence[Step]) -> None:
        self.rest, self.steps = mesh.vertices, tuple(steps)
        self.topologies = [Topology(mesh.faces, len(mesh.vertices))]
        self.origins = [torch.arange(len(mesh.vertices))]
        self.pools, self.unpools = [], []
        for step in steps:
            fine, coarse = len(self.origins[-1]), len(step.kept)
            self.topologies.append(Topology(step.faces, coarse))
            self.pools.append(_rows(step.kept[:, None], torch.ones(coarse, 1), fine))
            self.unpools.append(_rows(as_faces(step.corners, coarse), step.weights, coarse))
            self.origins.append(self.origins[-1][step.kept])

    @classmethod
    def build(cls, mesh: Mesh, levels: int, factor: int) -> "Hierarchy":
        """`levels` levels, each with about 1 / `factor` of the vertices of the one before."""
        mesh = mesh.to("cpu")
        vertices, faces = mesh.vertices.double().numpy(), mesh.faces.numpy()
        steps = []
        for _ in range(levels - 1):
            steps.append(_coarsen(vertices, faces, factor))
            vertices, faces = vertices[steps[-1].kept.numpy()], steps[-1].faces.numpy()
        return cls(mesh, steps)

    def state(self) -> dict[str, Tensor]:
        """All that `from_state` needs. Weights mean nothing without it, so it is saved too."""
        state = {"rest": self.rest, "faces": self.topologies[0].faces.int()}
        for index, step in enumerate(self.steps):
            for name, tensor in vars(step).items():
                state[f"{index}.{name}"] = tensor if name == "weights" else tensor.int()
        return state

    @classmethod
    def from_state(cls, state: Mapping[str, Tensor]) -> "Hierarchy":
        steps = [
            Step(**{name: state[f"{index}.{name}"] for name in Step.__annotations__})
            for index in range(sum(key.endswith(".kept") for key in state))
        ]
        return cls(Mesh(state["rest"], state["faces"]), steps)


def _rows(columns: Tensor, values: Tensor, width: int) -> Sparse:
    """The matrix that has `values` (R, n) at `columns` (R, n) of its R rows."""
    if columns.shape != values.shape:
        raise InputError("the mesh hierarchy is damaged: its indices and weights do not match")
    starts = np.arange(len(columns) + 1) * columns.shape[1]
    entries = values.flatten().numpy(), columns.flatten().numpy(), starts
    return Sparse(scipy.sparse.csr_array(entries, shape=(len(columns), width)))


def _coarsen(vertices: np.ndarray, faces: np.ndarray, factor: int) -> Step:
    """Quadric collapse of each connected part on its own, so that every part survives."""
    import igl

    part_count, part_of = connected_components(Topology(faces, len(vertices)).chebyshev.scipy)
    corners, weights = np.zeros((len(vertices), 3), np.int64), np.zeros((len(vertices), 3))
    kept: list[int] = []
    coarse_faces = [np.zeros((0, 3), np.int64)]
    for part in range(part_count):
        members = np.flatnonzero(part_of == part)
        points = vertices[members]
        triangles = np.searchsorted(members, faces[part_of[faces[:, 0]] == part])
        births = np.arange(len(members))
        goal = max(len(triangles) // factor, FEWEST_FACES)
        if len(triangles) > goal:
            _, collapsed, _, survivors = igl.qslim(points, triangles.astype(np.int32), goal)
            if len(collapsed):  # qslim gives up on a part that is not a manifold.
                triangles, births = collapsed, survivors
        if len(births) < len(members):
            _, nearest, feet = igl.point_mesh_squared_distance(points, points[births], triangles)
            corners[members] = len(kept) + triangles[nearest]
            weights[members] = _barycentric(feet, points[births][triangles[nearest]])
        corners[members[births]] = len(kept) + np.arange(len(births))[:, None]
        weights[members[births]] = 1, 0, 0
        coarse_faces.append(len(kept) + triangles)
        kept.extend(members[births])
    return Step(
        torch.tensor(kept),
        torch.from_numpy(np.concatenate(coarse_faces)),
        torch.from_numpy(corners),
        torch.from_numpy(weights).float(),
    )


def _barycentric(points: np.ndarray, triangles: np.ndarray) -> np.ndarray:
    """Coordinates (N, 3) of points in triangles (N, 3, 3), finite even where one has no area."""
    sides = (triangles[:, 1:] - triangles[:, :1]).transpose(0, 2, 1)
    uv = (np.linalg.pinv(sides) @ (points - triangles[:, 0])[..., None])[..., 0]
    return np.column_stack([1 - uv.sum(1), uv])
