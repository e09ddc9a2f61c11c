"""The paper's losses, Eq. 1 to 10. Its sums are means, and its weights are the defaults."""

import torch
import torch.nn.functional as F
from torch import Tensor

from topofast import ops
from topofast.errors import InputError
from topofast.geometry.topology import Topology, require_topology

NORMAL_MAP_WEIGHT = 5.0
VERTEX_WEIGHT, EDGE_WEIGHT, NORMAL_WEIGHT = 10.0, 40.0, 0.5
SURFACE_WEIGHT, LAPLACIAN_WEIGHT, OFFSET_WEIGHT = 10.0, 1e4, 50.0


def normal_map(predicted: Tensor, target: Tensor, mask: Tensor) -> Tensor:
    """Eq. 1: the L1 error of normal maps (B, 3, H, W) within a mask (B, H, W)."""
    errors = (predicted - target).abs().mean(1)
    return NORMAL_MAP_WEIGHT * ((errors * mask).sum((1, 2)) / mask.sum((1, 2)).clamp(min=1)).mean()


def occupancy(logits: Tensor, inside: Tensor, seen: Tensor | None = None) -> Tensor:
    """Eq. 4: cross entropy, with each class weighted by the other's share of its sample.

    Args:
        logits: (..., N).
        inside: (..., N), 1 or True inside the person.
        seen: (..., N), the points in the image. The others weigh nothing.
    """
    inside = inside.to(logits.dtype)
    counted = torch.ones_like(inside) if seen is None else seen.to(logits.dtype)
    outside_share = ((1 - inside) * counted).sum(-1, True) / counted.sum(-1, True).clamp(min=1)
    weight = counted * torch.lerp(1 - outside_share, outside_share, inside)
    return F.binary_cross_entropy_with_logits(logits, inside, weight)


def edge_length(vertices: Tensor, target: Tensor, faces: Tensor) -> Tensor:
    """Eq. 6: the mean error in length of each face's three edges, for vertices (..., V, 3)."""
    return _edge_terms(vertices, target, faces)[0]


def normal_consistency(vertices: Tensor, target: Tensor, faces: Tensor) -> Tensor:
    """Eq. 7: the mean |cosine| between each face's three edges and the target face's normal."""
    return _edge_terms(vertices, target, faces)[1]


def mesh(vertices: Tensor, target: Tensor, faces: Tensor) -> Tensor:
    """Eq. 5: the L1 error of vertices (..., V, 3), with Eq. 6 and 7."""
    edges, normals = _edge_terms(vertices, target, faces)
    return (
        VERTEX_WEIGHT * F.l1_loss(vertices, target) + EDGE_WEIGHT * edges + NORMAL_WEIGHT * normals
    )


def laplacian(offsets: Tensor, topology: Topology) -> Tensor:
    """The mean over vertices of |L offsets|^2, for offsets (..., V, D)."""
    return ops.laplacian(offsets, require_topology(topology).laplacian)[0]


def surface(occupancies: Tensor) -> Tensor:
    """Eq. 9: how far the occupancies (..., V) at a mesh's vertices are from 1/2."""
    return (occupancies - 0.5).abs().mean()


def regulariser(offsets: Tensor, topology: Topology) -> Tensor:
    """Eq. 10: offsets (..., V, D) should be smooth and small."""
    size = offsets.square().sum(-1).mean()
    return LAPLACIAN_WEIGHT * laplacian(offsets, topology) + OFFSET_WEIGHT * size


def registration(occupancies: Tensor, offsets: Tensor, topology: Topology) -> Tensor:
    """Eq. 8, given the occupancies (..., V) at the vertices once moved by `offsets`."""
    return SURFACE_WEIGHT * surface(occupancies) + regulariser(offsets, topology)


def _edges(vertices: Tensor, faces: Tensor) -> Tensor:
    """Edge vectors (xyz, edge, F, batch). With the short axes first, all arithmetic vectorises."""
    columns = vertices.reshape(-1, *vertices.shape[-2:]).permute(2, 1, 0).contiguous()
    a, b, c = (columns.index_select(1, corner) for corner in faces.T)
    return torch.stack([b - a, c - b, a - c], 1)


def _dot(a: Tensor, b: Tensor) -> Tensor:
    (ax, ay, az), (bx, by, bz) = a, b
    return (ax * bx).addcmul(ay, by).addcmul(az, bz)


def _length(vectors: Tensor) -> Tensor:
    return (vectors.square().sum(0) + 1e-24).sqrt()  # Zero would have no gradient.


def _edge_terms(vertices: Tensor, target: Tensor, faces: Tensor) -> tuple[Tensor, Tensor]:
    if vertices.shape != target.shape:
        raise InputError(f"vertices are {tuple(vertices.shape)}, target is {tuple(target.shape)}")
    edges, target_edges = _edges(vertices, faces), _edges(target, faces)
    lengths = _length(edges)
    normals = torch.linalg.cross(target_edges[:, 0], target_edges[:, 1], dim=0)
    cosines = _dot(edges, normals / _length(normals)) / lengths
    return F.l1_loss(lengths, _length(target_edges)), cosines.abs().mean()
