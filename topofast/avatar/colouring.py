"""Where an avatar's colours come from: a photo, or a scan's own paint."""

from typing import Protocol

import numpy as np
import torch
from scipy import ndimage
from scipy.spatial import KDTree
from torch import Tensor

from topofast.avatar.template import Template
from topofast.body.skeleton import SIDES
from topofast.geometry.mesh import Mesh
from topofast.geometry.outline import sample
from topofast.geometry.paint import Paint
from topofast.geometry.raycast import Scene

#: A hand in the photo may be this far, in metres, from the mesh's hand; or sunk this deep.
_BESIDE, _SUNK = 0.022, 0.06
#: A colour that differs by more from the hands' usual one is not a hand's.
_UNLIKE = 0.16
#: How far the scan's surface is looked for on either side of the mesh, in metres.
_REACH = 0.025


def median(colours: Tensor, weights: Tensor) -> np.ndarray:
    return np.quantile(colours.numpy(), 0.5, 0, weights=weights.numpy(), method="inverted_cdf")


class Colouring(Protocol):
    """Points and normals are in the frame of `vertices`, whose unit is about a metre."""

    vertices: Tensor

    def seen(self, template: Template, normals: Tensor) -> Tensor:
        """How well (V,) each vertex is seen, from 0 to 1."""

    def colours(self, points: Tensor, normals: Tensor) -> Tensor:
        """RGB (N, 3) in [0, 1], or NaN where there is none."""


class PhotoColouring:
    """
    Args:
        vertices: (V, 3), in the frame of the crop.
        picture: (S, S, 4) bytes: the crop, with the mask as alpha.
    """

    def __init__(self, vertices: Tensor, picture: np.ndarray) -> None:
        self.vertices, size = vertices, len(picture)
        # The mask's last pixels are partly background. They take the colours from further in.
        mask = picture[..., 3] > 127
        inner = ndimage.minimum_filter(mask, 2 * max(round(size / 250), 1) + 1)
        inner = inner if inner.any() else mask
        away, nearest = ndimage.distance_transform_edt(~inner, return_indices=True)
        self._pixels = torch.from_numpy(picture[*nearest, :3]).movedim(-1, 0) / 255
        self._away = torch.from_numpy(away * (2 / size)).float()[None]

    def seen(self, template: Template, normals: Tensor) -> Tensor:
        points, ahead = self.vertices, np.array([0, 0, 1], np.float32)
        seen = (8 * normals[:, 2] - 0.6).clamp(0, 1) * (sample(self._away, points)[:, 0] < 0.03)
        some = seen.nonzero()[:, 0]
        origins = (points + 0.002 * normals)[some].numpy()
        seen[some[Scene(Mesh(points, template.faces)).meet(origins, ahead).mask]] = 0
        for side in SIDES:
            hand = points[template.region(template.body.region(f"{side}_elbow"))][::3]
            arm = template.region(template.body.region(f"{side}_shoulder"))
            others = (seen * ~arm).nonzero()[:, 0]
            gaps, nearest = KDTree(hand[:, :2]).query(
                points[others, :2], distance_upper_bound=_BESIDE
            )
            close = torch.from_numpy(np.isfinite(gaps))
            depths = hand[torch.from_numpy(nearest)[close], 2]
            seen[others[close]] *= points[others[close], 2] > depths + _SUNK

        # Fingers are never quite where the photo's are, and would take on whatever is behind them.
        if len(hands := (seen * template.hands).nonzero()[:, 0]):
            colours = sample(self._pixels, points[hands])
            usual = torch.from_numpy(median(colours, template.areas[hands]))
            seen[hands] *= (colours - usual).abs().amax(1) < _UNLIKE
        return seen

    def colours(self, points: Tensor, normals: Tensor) -> Tensor:
        return sample(self._pixels, points)


class ScanColouring:
    """The first of the scan that a ray meets on its way in along the normal."""

    def __init__(self, vertices: Tensor, scene: Scene, paint: Paint) -> None:
        self.vertices, self.scene, self.paint = vertices, scene, paint

    def seen(self, template: Template, normals: Tensor) -> Tensor:
        return self.colours(self.vertices, normals)[:, 0].isfinite().float()

    def colours(self, points: Tensor, normals: Tensor) -> Tensor:
        colours = np.full((len(points), 3), np.nan, np.float32)
        waiting = np.arange(len(points))
        # A short ray first, which the next finger or the other thigh cannot get in the way of.
        for reach in (_REACH / 6, _REACH):
            starts, outward = (x.numpy().take(waiting, 0) for x in (points, normals))
            hits = self.scene.meet(starts + reach * outward, -outward, 2 * reach)
            colours[waiting[hits.mask]] = self.paint.colours(hits.face, hits.weights)
            waiting = waiting[~hits.mask]
        return torch.from_numpy(colours)
