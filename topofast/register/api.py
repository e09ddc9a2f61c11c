"""`register`: its arguments and its result."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor

from topofast.errors import InputError
from topofast.geometry.arrays import as_floats, as_tensor
from topofast.geometry.camera import Camera
from topofast.geometry.mesh import Mesh, as_mesh, vertex_areas
from topofast.geometry.subdivision import Subdivision
from topofast.geometry.topology import Topology
from topofast.nn.field import PixelAlignedField
from topofast.ops.checks import check_shape
from topofast.register import paper, search
from topofast.register.crossings import FieldFinder, Finder
from topofast.register.source import weld, wound_outward
from topofast.register.target import Target

#: A fit converged if most of its free area is within this share of the root of its whole area.
TOLERANCE = 0.008
#: How much must. Moving along one axis cannot bring the sides of a body to the surface.
_QUORUM = {"search": 0.75, "paper": 0.5}


@dataclass(frozen=True)
class Registration:
    """For a batch, each tensor has its leading dimension.

    Attributes:
        mesh: the registered mesh.
        offsets: (V, 3), from the given vertices, subdivided if that was asked for.
        residual: (V,), each free vertex's distance from the surface, and 0 for a fixed one. Where
            no surface was found, it is the distance that was searched.
        converged: whether most of the free area reached the surface, in every mesh of a batch.
    """

    mesh: Mesh
    offsets: Tensor
    residual: Tensor
    converged: bool


def register(
    mesh: Any,
    target: Any,
    *,
    fixed: Any = None,
    method: Literal["search", "paper"] = "search",
    subdivide: bool = False,
    start: Any = None,
    reach: float | None = None,
    steps: int = paper.STEPS,
) -> Registration:
    """Moves the vertices of a mesh onto a surface that it already lies near.

    Args:
        mesh: a `Mesh` or a `trimesh.Trimesh`. Vertices (B, V, 3) are a batch.
        target: a `PixelAlignedField`, a `SignedDistance`, a function from points (N, 3) to
            occupancy, or a scan as a `Mesh`. For a batch: one of these for all, a list of them, or
            a batched `PixelAlignedField`.
        fixed: (V,) bool, the vertices that stay put, such as `Body.pinned`.
        method: "search" looks for the surface along the normals, at any scale, and needs no
            gradients. "paper" minimises Eq. 8 with Adam, in metres, over offsets along the
            camera's view axis, or along Z for a differentiable function.
        subdivide: split each triangle in four first. The given vertices keep their indices.
        start: offsets to search from, such as those of a sequence's previous frame.
        reach: how far to search. By default 7% of the root of the mesh's area, 9 cm for an adult,
            and up to eight times that if most vertices find nothing.
        steps: of the paper's method.
    """
    if method not in _QUORUM:
        raise InputError(f"method must be 'search' or 'paper', not {method!r}")
    if steps < 0 or not (reach is None or 0 < reach < math.inf):
        raise InputError(f"steps must not be negative, and reach positive: not {steps} and {reach}")
    if method == "paper" and (start is not None or reach is not None):
        raise InputError("start and reach belong to method='search'; the paper's starts from zero")
    # Autograd must be able to record, whatever mode the caller is in.
    with torch.inference_mode(False), torch.no_grad():
        mesh = as_mesh(mesh, batched=True)
        mesh, fixed = Mesh(mesh.vertices.clone(), mesh.faces.clone()), _mask(fixed, mesh)
        if subdivide:
            subdivision = Subdivision(Topology(mesh.faces, len(fixed)))
            mesh, fixed = subdivision(mesh), subdivision.mask(fixed)
        batch = mesh.vertices.reshape(-1, len(fixed), 3)
        starts = None if start is None else _start(start, mesh).view_as(batch)
        targets = _each(target, len(batch))

        faces, same = mesh.faces, torch.arange(len(fixed), device=fixed.device)
        if method == "search" and len(faces):
            same = weld(batch)
            faces = wound_outward(batch[0], same[faces])
            # A vertex moves with the first of its copies, and is fixed if any of them is.
            copies = same != torch.arange(len(same), device=same.device)
            fixed = fixed.index_fill(0, same[fixed], True) | copies
        areas = vertex_areas(batch, faces)
        if not areas.any(1).all():
            raise InputError("mesh has no faces with any area")

        topology, free = Topology(faces, len(fixed)), (~fixed).nonzero()[:, 0]
        offsets, residual = torch.zeros_like(batch), torch.zeros_like(areas)
        plan = search.Plan(topology, fixed) if method == "search" and len(free) else None
        for i, one in enumerate(targets if len(free) else ()):
            if plan is None:
                found = paper.optimise(batch[i], free, topology, _field(one, batch[i]), steps)
            else:
                vertices, finder = _finder(one, Mesh(batch[i], faces))
                first = None if starts is None else starts[i, free].to(vertices)
                found = search.optimise(vertices, areas[i].to(vertices), plan, finder, first, reach)
            offsets[i, free], residual[i, free] = (part.to(batch) for part in found)

        size = areas.sum(1, keepdim=True).sqrt()
        limit = (TOLERANCE * size).clamp(max=0.99 * (reach or math.inf))
        reached, whole = (areas * ~fixed * (residual <= limit)).sum(1), (areas * ~fixed).sum(1)
        offsets = offsets[:, same].view(mesh.vertices.shape)
        residual = residual[:, same].view(mesh.vertices.shape[:-1])
        converged = bool((reached >= _QUORUM[method] * whole).all())
        return Registration(Mesh(mesh.vertices + offsets, mesh.faces), offsets, residual, converged)


def _mask(fixed: Any, mesh: Mesh) -> Tensor:
    count = mesh.vertices.shape[-2]
    mask = torch.zeros(count, dtype=torch.bool) if fixed is None else as_tensor(fixed, "fixed")
    if mask.dtype != torch.bool or mask.shape != (count,):
        raise InputError(
            f"fixed must be a bool mask of the mesh's {count} vertices, "
            f"not {mask.dtype} of shape {tuple(mask.shape)}"
        )
    return mask.to(mesh.vertices.device)


def _start(start: Any, mesh: Mesh) -> Tensor:
    offsets = as_floats(start, "start").to(mesh.vertices).contiguous()
    check_shape("start", offsets, *mesh.vertices.shape)
    if not offsets.isfinite().all():
        raise InputError("start must be finite")
    return offsets


def _each(target: Any, count: int) -> Sequence[Any]:
    """A target for each mesh of a batch."""
    if isinstance(target, PixelAlignedField) and target.features.ndim == 4:
        matrices = target.camera.matrix.expand(len(target.features), 4, 4)
        target = [
            PixelAlignedField(features, target.mlp, Camera(matrix), target.depth_scale)
            for features, matrix in zip(target.features, matrices, strict=True)
        ]
    if not isinstance(target, list | tuple):
        return [target] * count
    if len(target) != count:
        raise InputError(f"there are {count} meshes, but {len(target)} targets")
    return target


def _field(target: Any, vertices: Tensor) -> Target:
    if hasattr(target, "faces"):
        raise InputError("method='paper' needs a field; register to a scan with the default method")
    return Target(target, vertices)


def _finder(target: Any, mesh: Mesh) -> tuple[Tensor, Finder]:
    """The mesh's vertices in the dtype that the target takes, and the way to search that target."""
    if not hasattr(target, "faces"):
        field = Target(target, mesh.vertices)
        vertices = mesh.vertices.to(field.dtype)
        return vertices, FieldFinder(field, vertices)

    from topofast.geometry.raycast import Scene
    from topofast.register.scan import ScanFinder

    scene = target if isinstance(target, Scene) else Scene(as_mesh(target, "target"))
    return mesh.vertices, ScanFinder(scene, mesh)
