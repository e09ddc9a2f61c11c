"""The default method: look for the surface along the normals, and solve for smooth offsets.

Rounds go from stiff to supple, and the stiff ones ask only a sample of the vertices. The first
moves whole patches, so that a limb that starts to one side goes over as one and its vertices keep
their meaning. The next let vertices slide along the surface. The last pulls each to its crossing.
"""

from dataclasses import dataclass

import numpy as np
import scipy.sparse
import torch
import torch.nn.functional as F
from torch import Tensor

from topofast import ops
from topofast.geometry.mesh import area_vectors, spread_by_weight, sum_at_vertices
from topofast.geometry.topology import Topology
from topofast.register.crossings import Finder
from topofast.register.patches import Patches


@dataclass(frozen=True)
class Round:
    """Lengths are shares of the root of the mesh's area, which for an adult is about 1.3 m.

    Attributes:
        reach, steps: how far to look along a normal, and in how many steps.
        smoothing: details narrower than this are left to later rounds.
        grip: how firmly a vertex is kept from sliding; see `ops.Smoother`.
        settled: it repeats, up to `repeats` times in all, while a tenth of the vertices were
            farther than this from the surface.
    """

    reach: float
    steps: int
    smoothing: float
    grip: float
    settled: float
    repeats: int


ROUNDS = (
    Round(0.07, 5, 0.02, 1.0, 0.02, 2),
    Round(0.05, 5, 0.014, 0.1, 0.012, 3),
    Round(0.016, 3, 0.005, 0.5, 0.005, 2),
    Round(0.008, 2, 0.002, 1.0, 0.0015, 3),
)
#: Beyond this the solve would take more steps than it is worth, however fine the mesh.
MOST_STIFFNESS = 1000.0
_LANDMARKS = 3000
_UNFOLDINGS = 8
_SEAM = 0.024


class Plan:
    """What follows from a mesh's faces and from which vertices are free. A batch shares it.

    Offsets, weights and normals below are those of the free vertices alone.
    """

    def __init__(self, topology: Topology, fixed: Tensor) -> None:
        self.free = (~fixed).nonzero()[:, 0]
        faces = topology.faces.to(fixed.device)
        self.faces = faces[~fixed[faces].all(1)].T.contiguous().T  # Read a corner at a time.
        # The rows of fixed neighbours stay in, which makes the seam smooth and not just closed.
        free = self.free.cpu().numpy()
        columns = topology.laplacian.T.scipy[free].T.tocsr()
        self.smoother = ops.Smoother(ops.Sparse(columns[np.diff(columns.indptr) > 0]))
        self.blur = ops.Sparse(scipy.sparse.eye_array(len(free)) - 0.8 * columns[free])

    def unfold(self, rest: Tensor, facing: Tensor, offsets: Tensor) -> Tensor:
        """Evens out the offsets around faces that no longer point the way of `facing` (F, 3)."""
        for attempt in range(_UNFOLDINGS):
            moved = area_vectors(rest.index_add(0, self.free, offsets), self.faces)
            turned = self.faces[torch.linalg.vecdot(moved, facing) < 0]
            if len(turned) <= len(self.faces) // 2000:
                break
            loose = torch.zeros_like(rest[:, :1]).index_fill_(0, turned.flatten(), 1)[self.free]
            for _ in range(1 + attempt // 2):  # A stubborn fold needs more room.
                loose = loose.maximum(ops.resample(loose, self.blur))
            for _ in range(1 + attempt):
                offsets = offsets.lerp(ops.resample(offsets, self.blur), loose)
        return offsets


def optimise(
    vertices: Tensor,
    areas: Tensor,
    plan: Plan,
    find: Finder,
    start: Tensor | None,
    reach: float | None,
) -> tuple[Tensor, Tensor]:
    """Offsets (F, 3) of the free vertices, and how far (F,) each ends from the surface."""
    fit = _Fit(vertices, areas, plan, start)
    first = ROUNDS[0].reach * fit.size if reach is None else reach
    for settings in ROUNDS:
        this_reach = first if settings is ROUNDS[0] else min(first, settings.reach * fit.size)
        for _ in range(settings.repeats):
            found, unsettled = fit.look(find, settings, this_reach)
            for _ in range(3 if settings is ROUNDS[0] and reach is None else 0):
                if found < 0.5:  # Farther off than a body is from its clothes: look farther.
                    found, unsettled = fit.look(find, settings, this_reach := 2 * this_reach)
            if found == 0:
                return fit.offsets, fit.residual(first)
            near = unsettled < 0.1 * found
            # A fit that starts from its last frame has detail that a stiff round would wipe out.
            if not (near and start is not None and settings in ROUNDS[:2]):
                fit.solve(settings)
            if near:
                break
    fit.offsets = plan.unfold(vertices, area_vectors(vertices, plan.faces), fit.offsets)
    return fit.offsets, fit.residual(first)


class _Fit:
    def __init__(self, vertices: Tensor, areas: Tensor, plan: Plan, start: Tensor | None) -> None:
        self.rest, self.plan = vertices, plan
        self.offsets = torch.zeros_like(vertices[plan.free]) if start is None else start
        self.size = float(areas.sum().sqrt())
        self.landmarks = spread_by_weight(areas, _LANDMARKS)[0]
        areas = areas[plan.free]
        self.patches = Patches(plan.blur.scipy, vertices[plan.free], areas)
        self.spacing = float(areas.mean().sqrt().clamp(min=1e-12))
        # A Laplacian's square goes with the area's. Weighing the surface alike smooths over the
        # same width in metres everywhere, so that a face or fingers move as a whole, unfolded.
        self.shares = (areas / self.spacing**2).clamp(max=4) ** 2
        # Toward fixed vertices the surface's pull fades, so that a cuff is a slope and not a step.
        away = torch.ones_like(areas[:, None])
        for _ in range(min(round((_SEAM * self.size / self.spacing) ** 2), 30)):
            away = ops.resample(away, plan.blur)
        self.shares *= (away[:, 0] ** 16).clamp(min=1e-3)

    def vertices(self) -> Tensor:
        return self.rest.index_add(0, self.plan.free, self.offsets)

    def stiffness(self, settings: Round) -> float:
        """A Laplacian is about spacing^2 / 4 times the second derivative."""
        return min(16 * (settings.smoothing * self.size / self.spacing) ** 4, MOST_STIFFNESS)

    def look(self, find: Finder, settings: Round, reach: float) -> tuple[float, float]:
        """Sets targets and weights. Returns the shares that found the surface, and found it far."""
        plan, vertices, root = self.plan, self.vertices(), self.stiffness(settings) ** 0.5
        facing = area_vectors(vertices, plan.faces)
        normals = sum_at_vertices(facing, plan.faces, len(vertices))[plan.free]
        for _ in range(2 + round(root / 2)):
            normals = ops.resample(normals, plan.blur)
        self.normals = F.normalize(normals, dim=1, eps=1e-30)

        if root > 2:
            asked, weights = spread_by_weight(self.shares, int(len(self.shares) * 4 / (root + 2)))
        else:
            asked, weights = torch.arange(len(self.shares), device=vertices.device), self.shares
        which, normals = plan.free[asked], self.normals[asked]
        gaps = find(which, vertices[which], normals, reach, settings.steps)
        self._disown(gaps, vertices[which], normals, vertices[self.landmarks])

        moves = normals * gaps.nan_to_num()[:, None]
        self.targets = self.offsets.index_add(0, asked, moves)
        met = ~gaps.isnan()
        self.weights = torch.zeros_like(self.shares).index_copy_(0, asked, weights * met)
        self.found = met.new_zeros(len(self.shares)).index_copy_(0, asked, met)
        outcomes = torch.stack([met, gaps.abs() > settings.settled * self.size])
        found, unsettled = ((outcomes * weights).sum(1) / weights.sum().clamp(min=1e-30)).tolist()
        return found, unsettled

    def _disown(self, gaps: Tensor, points: Tensor, normals: Tensor, landmarks: Tensor) -> None:
        """Drops crossings that are much nearer to another part of the mesh than to their vertex.

        Where an arm touches the ribs, a rib's way out leads through the arm.
        """
        for far in (gaps > 0.015 * self.size).nonzero()[:, 0].split(1024):
            crossings = points[far].addcmul(normals[far], gaps[far, None])
            nearest = torch.cdist(crossings - landmarks[0], landmarks - landmarks[0]).amin(1)
            gaps[far[nearest < 0.6 * gaps[far]]] = torch.nan

    def solve(self, settings: Round) -> None:
        stiffness = max(self.stiffness(settings), 1e-3)
        if settings is ROUNDS[0]:
            gaps = torch.linalg.vecdot(self.targets - self.offsets, self.normals)
            rough = self.offsets + self.patches.moves(gaps, self.weights, self.normals)
            self.offsets = self.plan.smoother(
                rough, rough, self.shares, self.normals, stiffness, 1, 0.2
            )
            return
        arguments = self.targets, self.weights, self.normals, stiffness, settings.grip
        self.offsets = self.plan.smoother(self.offsets, *arguments, 0.2 if stiffness > 4 else 0.003)

    def residual(self, reach: float) -> Tensor:
        gaps = ((self.targets - self.offsets) * self.normals).sum(1).abs()
        return gaps.where(self.found, reach)
