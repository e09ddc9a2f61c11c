"""Fitting a body under clothes: to a field, or to a scan."""

from dataclasses import replace

import numpy as np
import torch
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree
from torch import Tensor

from topofast.body.fitting import BodyFit, Fitter, Matches
from topofast.geometry.outline import Outline
from topofast.geometry.raycast import Scene
from topofast.register.crossings import FieldFinder
from topofast.register.target import Target

#: The usual way from skin to the outside of clothes, in metres. The face and hands have none.
EASE = 0.01
#: Opposite normals count as this much distance, in metres, when points are matched.
_FACING = 0.08


def _under_clothes(gaps: Tensor, looseness: float) -> Tensor:
    """Weights for gaps from skin out to cloth. Cloth may hang loose, but skin may not stick out."""
    return (1 + (gaps / looseness) ** 2) ** -1 * torch.where(gaps < 0, 2.0, 1.0)


def fit_to_field(fitter: Fitter, fit: BodyFit, field: Target, learned: bool = False) -> BodyFit:
    """Improves a fit that is already within about 8 cm of the field's surface.

    A field that was `learned` from a photo knows little more than the fit does, and nothing of the
    face and hands, so the fit then also holds on to where it started.
    """
    rows, start = torch.arange(len(fitter.samples)), fitter.surface(fit)[0]
    bare = fitter.body.uncovered.cpu()[fitter.samples]
    trusted = ~(bare & learned)
    steps, noise, hold = (4, 0.03, 0.4) if learned else (8, 0.012, 0.0)
    find = FieldFinder(field, field.axis.expand(len(rows), 3))
    for _ in range(steps):
        points, normals = fitter.surface(fit)
        on_device = rows.to(field.axis.device), points.to(field.axis), normals.to(field.axis)
        gaps = find(*on_device, 0.09 * fit.scale, 4).to(points) / fit.scale - EASE * ~bare
        weights = _under_clothes(gaps, 0.025).nan_to_num() * trusted
        matches = Matches(
            rows.repeat(2),
            torch.cat([points + normals * (gaps.nan_to_num() * fit.scale)[:, None], start]),
            torch.cat([weights, torch.full_like(weights, hold)]),
            torch.cat([normals, 0 * normals]),
        )
        fit = fitter.step(fit, matches, noise, damping=100)
    return fit


def fit_to_outline(fitter: Fitter, fit: BodyFit, outline: Outline) -> BodyFit:
    """Moves a fit in a crop's frame until it lies inside the outline, and fills it."""
    rows, start = torch.arange(len(fitter.samples)), fitter.surface(fit)[0]
    ease = fit.scale * EASE * (0.2 + ~fitter.body.uncovered.cpu()[fitter.samples])
    edge = outline.edge[:: len(outline.edge) // 400 + 1]
    edge_ways = outline(edge)[1]
    for _ in range(4):
        points, normals = fitter.surface(fit)
        distances, ways = outline(points)
        out = (distances + ease / 2).clamp(min=0)
        rim = (normals[:, 2].abs() < 0.5).nonzero()[:, 0]
        tree = KDTree(_oriented(points[rim, :2], normals[rim, :2]))
        some = rim[tree.query(_oriented(edge, edge_ways[:, :2]), 3)[1]]
        slack = ((edge[:, None] - points[some, :2]) * edge_ways[:, None, :2]).sum(2) - ease[some]
        slack, outermost = slack.min(1)
        some = some.gather(1, outermost[:, None])[:, 0]
        matches = Matches(
            torch.cat([rows, rows, some]),
            torch.cat(
                [start, points - ways * out[:, None], points[some] + edge_ways * slack[:, None]]
            ),
            torch.cat(
                [
                    torch.ones(len(rows)),
                    4 * (out > 0) * _under_clothes(out, 0.06),
                    _under_clothes(slack, 0.025),
                ]
            ),
            torch.cat([torch.tensor([0.0, 0, 1]).expand_as(start), ways, edge_ways]),
        )
        fit = fitter.step(fit, matches, 0.008, damping=100)
    return fit


def match_depth(fitter: Fitter, fit: BodyFit, field: Target) -> Tensor:
    """The shift (3,) along Z that puts most of a fit inside a field."""
    points, normals = (x[::4] for x in fitter.surface(fit))
    shifts = torch.linspace(-0.5, 0.5, 51)[:, None] * torch.tensor([0, 0, 1])
    probes = (points - 0.02 * normals + shifts[:, None]).flatten(0, 1).to(field.axis)
    inside = field.logit(probes).sigmoid().view(len(shifts), -1).mean(1).cpu()
    return (50 * inside).softmax(0) @ shifts


class ScanFitter:
    """Iterated closest points, both ways, against the outer surface of a scan in about metres."""

    def __init__(self, fitter: Fitter, scene: Scene, ease: float = EASE) -> None:
        self.fitter = fitter
        points, normals, _ = scene.outer_points(8000)
        person = _largest_cluster(points, gap=0.1)
        self.points = torch.from_numpy(points[person])
        self.normals = torch.from_numpy(normals[person])
        self._tree = KDTree(_oriented(self.points, self.normals))
        self._ease = ease * ~fitter.body.uncovered.cpu()[fitter.samples]
        self._some = slice(None, None, max(len(self.points) // 1200, 1))

    def centred(self, fit: BodyFit) -> BodyFit:
        shift = self.points.mean(0) - self.fitter.surface(fit)[0].mean(0)
        return replace(fit, translation=fit.translation + shift)

    def refine(self, fit: BodyFit, looseness: tuple[float, ...]) -> BodyFit:
        """A step for each looseness: the distance in metres beyond which a match counts less."""
        for loose in looseness:
            rows, matched, offsets = self._match(fit)
            normals = self.normals[matched]
            gaps = (offsets * normals).sum(1) - self._ease[rows]
            weights = _under_clothes(offsets.norm(dim=1).copysign(gaps), loose)
            targets = self.points[matched] - self._ease[rows, None] * normals
            fit = self.fitter.step(
                fit, Matches(rows, targets, weights, normals), max(loose / 3, 0.012)
            )
        return fit

    def error(self, fit: BodyFit) -> float:
        """About the root mean square distance between body and scan, in metres."""
        rows, matched, offsets = self._match(fit)
        along = (offsets * self.normals[matched]).sum(1)
        # Samples are centimetres apart, which is no error of the fit.
        across = ((offsets.square().sum(1) - along**2).clamp(min=0).sqrt() - 0.025).clamp(min=0)
        return float(((along - self._ease[rows]) ** 2 + across**2).clamp(max=0.12**2).mean().sqrt())

    def _match(self, fit: BodyFit) -> tuple[Tensor, Tensor, Tensor]:
        """Pairs of a body sample and a scan point, and the way (M, 3) from one to the other."""
        points, normals = self.fitter.surface(fit)
        oriented = _oriented(points, normals)
        some = np.arange(len(self.points))[self._some]
        rows = np.concatenate(
            [np.arange(len(points)), KDTree(oriented).query(self._tree.data[some])[1]]
        )
        matched = np.concatenate([self._tree.query(oriented, eps=0.3)[1], some])
        return (
            torch.from_numpy(rows),
            torch.from_numpy(matched),
            self.points[matched] - points[rows],
        )


def _largest_cluster(points: np.ndarray, gap: float) -> np.ndarray:
    """A mask (N,) that leaves out whatever floats farther than `gap` from the rest."""
    cells, cell_of = np.unique(np.round(points * (4 / gap)), axis=0, return_inverse=True)
    tree = KDTree(cells)
    neighbours = tree.sparse_distance_matrix(tree, 4, output_type="coo_matrix")
    cluster = connected_components(neighbours)[1][cell_of.ravel()]
    return cluster == np.bincount(cluster).argmax()


def _oriented(points: Tensor, normals: Tensor) -> np.ndarray:
    return torch.cat([points, _FACING / 2 * normals], 1).numpy()
