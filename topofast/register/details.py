"""What a photo shows more sharply than a field can: its outline, and its folds.

All of it is in the frame of the crop, whose unit is about a metre, and runs on the CPU.
"""

import numpy as np
import torch
import torch.nn.functional as F
from scipy import ndimage
from scipy.spatial import KDTree
from torch import Tensor

from topofast import ops
from topofast.geometry.mesh import Mesh, area_vectors, vertex_areas
from topofast.geometry.outline import Outline, pixel_points, sample
from topofast.geometry.raycast import Hits, Scene
from topofast.geometry.topology import Topology
from topofast.register.search import Plan

#: A mask that is farther in than this has a bite taken out of it, by something in the way.
_MOST_INWARD = 0.035
#: Nothing that a person wears is farther out than this from what the field made of them.
_MOST_OUTWARD = 0.15
#: Bare pixels this near a hand are its fingers, and not a bulge of the thigh.
_FINGERS = 0.05
#: Wider forms than this are the field's business.
_FOLD_WIDTH = 0.04


class Details:
    """Refines meshes of one topology, in which holes may be left for parts that do not move."""

    def __init__(self, topology: Topology, fixed: Tensor, hands: Tensor) -> None:
        self.plan, self.hands = Plan(topology, fixed.cpu()), hands.cpu().nonzero()[::4, 0]

    def __call__(self, mesh: Mesh, outline: Outline, normals: Tensor | None) -> Tensor:
        """Moves (V, 3) that fill the outline, and add the folds of a normal map (3, S, S)."""
        start = vertices = mesh.vertices.cpu()
        plan, faces = self.plan, mesh.faces.cpu()
        areas = vertex_areas(vertices, plan.faces)[plan.free]
        shares = (areas / areas.mean()).clamp(0.03, 2) ** 2
        for stiffness in (6.0, 0.5):
            scene = Scene(Mesh(vertices, faces))
            hits = scene.look(len(outline.mask))
            facing = torch.from_numpy(scene.vertex_normals)
            moves, pulled = _toward_outline(vertices, facing, hits, outline, vertices[self.hands])
            points, facing, moves, pulled = (
                x[plan.free] for x in (vertices, facing, moves, pulled)
            )
            weights = shares * torch.where(pulled, 2.0, 0.03)
            moves = plan.smoother(0 * moves, moves, weights, facing, stiffness, 1.0, 0.05)
            if normals is not None and stiffness < 1:
                moves[:, 2] += self._folds(points, facing, scene, hits, normals.cpu(), outline)
            vertices = vertices.index_add(0, plan.free, moves)
        offsets = plan.unfold(start, area_vectors(start, plan.faces), (vertices - start)[plan.free])
        return torch.zeros_like(start).index_add_(0, plan.free, offsets)

    def _folds(
        self,
        points: Tensor,
        facing: Tensor,
        scene: Scene,
        hits: Hits,
        normals: Tensor,
        outline: Outline,
    ) -> Tensor:
        """How far (N,) each point should come toward the viewer."""
        ours = torch.from_numpy(hits.image(scene.normals(hits))).movedim(-1, 0)
        theirs = F.normalize(normals, dim=0)
        # A slope is unbounded at the outline, where neither normal can be trusted.
        trust = (3 * torch.minimum(ours[2], theirs[2]) - 0.7).clamp(0, 1)
        trust *= torch.from_numpy(outline.mask)
        slopes = trust * (ours[:2] / ours[2].clamp(min=0.2) - theirs[:2] / theirs[2].clamp(min=0.2))

        # Least squares for heights h with gradient `slopes` and small h / _FOLD_WIDTH, by Fourier.
        size = len(outline.mask)
        down, right = (
            2 * torch.pi * f(size, 2 / (size - 1)) for f in (torch.fft.fftfreq, torch.fft.rfftfreq)
        )
        along_x, along_y = torch.fft.rfft2(slopes)
        divergence = -1j * (right * along_x - down[:, None] * along_y)
        heights = torch.fft.irfft2(divergence / (right**2 + down[:, None] ** 2 + _FOLD_WIDTH**-2))

        depths = hits.image(hits.interpolate(scene.vertices[:, 2:]), -np.inf)[..., 0].clip(-9)
        height, depth = sample(torch.stack([heights, torch.from_numpy(depths)]), points).T
        seen = ((points[:, 2] > depth - 0.02) * (3 * facing[:, 2]).clamp(0, 1))[:, None]
        return height * ops.resample(seen, self.plan.blur)[:, 0]


def _toward_outline(
    points: Tensor, facing: Tensor, hits: Hits, outline: Outline, hands: Tensor
) -> tuple[Tensor, Tensor]:
    """Moves (N, 3) that take in what sticks out, and cover what is bare; and who (N,) has one."""
    distances, ways = outline(points)
    along = (facing * ways).sum(1)
    rim = (along > 0.5) & (distances > -0.004)
    moves = -ways * (distances * rim).clamp(max=_MOST_INWARD)[:, None]

    # Each bare pixel calls the nearest vertices that face it, and each goes to its farthest caller.
    bare = pixel_points(ndimage.binary_dilation(outline.mask & ~hits.mask, mask=outline.mask))
    bare = bare[KDTree(hands[:, :2]).query(bare, distance_upper_bound=_FINGERS)[1] == len(hands)]
    sideways = (facing[:, 2].abs() < 0.6).nonzero()[:, 0]
    if len(bare) == 0 or len(sideways) < 6:
        return moves, rim
    called = sideways[KDTree(points[sideways, :2]).query(bare, 6)[1]]
    steps = F.pad(bare[:, None] - points[called, :2], (0, 1)).flatten(0, 1)
    called, lengths = called.flatten(), steps.norm(dim=1)
    reach = (steps * facing[called]).sum(1)
    reach *= (reach > 0.6 * lengths) & (lengths < _MOST_OUTWARD)
    for share in (0.25, 0.5, 0.75):  # Across a gap, a pixel belongs to something else.
        reach *= outline(points[called] + share * steps)[0] < 0.001
    farthest = torch.zeros_like(distances).scatter_reduce_(0, called, reach, "amax")
    outward = F.normalize(facing * facing.new_tensor([1, 1, 0]), dim=1) * farthest[:, None]
    return torch.where(farthest[:, None] > 0, outward, moves), rim | (farthest > 0)
