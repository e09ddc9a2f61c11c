"""`register`: its arguments and its result."""

from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor

from topofast.errors import InputError
from topofast.geometry.arrays import as_tensor
from topofast.geometry.mesh import Mesh, as_mesh
from topofast.geometry.subdivision import Subdivision
from topofast.geometry.targets import Field
from topofast.geometry.topology import Topology
from topofast.register import paper
from topofast.register.target import Target

#: A fit has converged if half its free vertices lie within this share of the mesh's diagonal.
TOLERANCE = 0.005


@dataclass(frozen=True)
class Registration:
    """
    Attributes:
        mesh: the registered mesh.
        offsets: (V, 3), from the given vertices, subdivided if that was asked for.
        residual: (V,), each vertex's distance from the surface, to first order. It is infinite
            where the field is flat.
        converged: whether the median residual of the free vertices is within tolerance.
    """

    mesh: Mesh
    offsets: Tensor
    residual: Tensor
    converged: bool


def register(
    mesh: Any,
    target: Field,
    *,
    fixed: Any = None,
    method: Literal["paper"] = "paper",
    subdivide: bool = False,
    steps: int = paper.STEPS,
) -> Registration:
    """Moves the vertices of a mesh onto the surface of a field that it already lies near.

    Args:
        mesh: a `Mesh` or a `trimesh.Trimesh`, in metres.
        target: a `PixelAlignedField`, a `SignedDistance`, or a function from points (N, 3) to
            occupancy.
        fixed: (V,) bool, the vertices that stay put, such as `Body.pinned`.
        method: "paper" minimises Eq. 8 with Adam, over offsets along the camera's view axis. For
            a target without a camera that axis is Z, and the target must be differentiable.
        subdivide: split each triangle in four first. The given vertices keep their indices.
        steps: of the optimiser.
    """
    if method != "paper":
        raise InputError(f"method must be 'paper', not {method!r}")
    if steps < 0:
        raise InputError(f"steps must not be negative, and is {steps}")
    # Autograd must be able to record, whatever mode the caller is in.
    with torch.inference_mode(False), torch.no_grad():
        mesh = as_mesh(mesh)
        if len(mesh.faces) == 0:
            raise InputError("mesh has no faces")
        mesh, fixed = Mesh(mesh.vertices.clone(), mesh.faces.clone()), _mask(fixed, mesh)
        topology = Topology(mesh.faces, len(mesh.vertices))
        if subdivide:
            subdivision = Subdivision(topology)
            mesh, fixed = subdivision(mesh), subdivision.mask(fixed)
            topology = Topology(mesh.faces, len(mesh.vertices))

        surface = Target(target, mesh.vertices)
        start, free = mesh.vertices.to(surface.dtype), (~fixed).nonzero()[:, 0]
        offsets = paper.optimise(start, free, topology, surface, steps)
        residual = surface.distance(start + offsets).to(mesh.vertices)
        offsets = offsets.to(mesh.vertices)
        diagonal = (start.amax(0) - start.amin(0)).norm()
        converged = len(free) == 0 or bool(residual[free].median() <= TOLERANCE * diagonal)
        return Registration(Mesh(mesh.vertices + offsets, mesh.faces), offsets, residual, converged)


def _mask(fixed: Any, mesh: Mesh) -> Tensor:
    count = len(mesh.vertices)
    mask = torch.zeros(count, dtype=torch.bool) if fixed is None else as_tensor(fixed, "fixed")
    if mask.dtype != torch.bool or mask.shape != (count,):
        raise InputError(
            f"fixed must be a bool mask of the mesh's {count} vertices, "
            f"not {mask.dtype} of shape {tuple(mask.shape)}"
        )
    return mask.to(mesh.vertices.device)
