"""First guesses at a scan's pose, from the photo model's view of it on a turntable."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor

from topofast.geometry.crop import FILL, network_input
from topofast.geometry.raycast import Scene
from topofast.pipelines.models import SmallModel

_CLAY = np.array([0.80, 0.68, 0.60])
_LIGHT = np.array([0.25, 0.55, 0.80])


@dataclass(frozen=True)
class View:
    """A point p of the scan is at (rotation @ p - centre) * zoom in the crop's frame.

    Attributes:
        markers: (M, 3) in the scan's frame. Their depth is a guess.
    """

    rotation: Tensor
    centre: Tensor
    zoom: float
    markers: Tensor


class Turntable:
    """
    Args:
        points: (N, 3), spread evenly over the scan.
    """

    def __init__(self, model: SmallModel, scene: Scene, points: Tensor) -> None:
        self.model, self.scene, self.points = model, scene, points

    def views(self, up: Tensor, yaws: tuple[float, ...]) -> list[View]:
        """The markers that the model finds from these yaws, in degrees, about the axis `up`."""
        upright = Rotation.align_vectors([0, 1, 0], up.numpy())[0]
        frames, images, masks = [], [], []
        for yaw in yaws:
            rotation = torch.from_numpy(
                (Rotation.from_euler("y", yaw, degrees=True) * upright).as_matrix()
            ).float()
            turned = self.points @ rotation.T
            low, high = turned.aminmax(dim=0)
            centre, zoom = (low + high) / 2, 2 * FILL / float((high - low)[:2].max())
            hits = self.scene.look(self.model.config.size, rotation.numpy(), centre.numpy(), zoom)
            normals = self.scene.normals(hits, rotation.numpy())
            shade = 0.15 + 0.2 * normals[:, 2] + 0.7 * (normals @ _LIGHT).clip(0)
            images.append(torch.from_numpy(255 * hits.image(np.outer(shade.clip(0, 1), _CLAY))))
            masks.append(torch.from_numpy(hits.mask))
            frames.append((rotation, centre, zoom, turned[:, 2].mean()))
        mask = torch.stack(masks)
        patches = self.model.patches(network_input(torch.stack(images), mask), mask)
        found = self.model.locator.locate(patches, together=False)

        views = []
        for (rotation, centre, zoom, depth), markers in zip(frames, found, strict=True):
            markers = markers / zoom + centre
            markers[:, 2] += depth - markers[:, 2].mean()
            views.append(View(rotation, centre, zoom, markers @ rotation))
        return views

    def body(self, view: View, markers: Tensor) -> Tensor:
        """The decoder's vertices (V, 3) for markers, both in the scan's frame."""
        seen = (markers @ view.rotation.T - view.centre) * view.zoom
        depth = seen[:, 2].mean()
        seen[:, 2] -= depth
        vertices = self.model.decode(self.model.lifter(seen[None]))[0]
        vertices[:, 2] += depth - vertices[self.model.marker_vertices, 2].mean()
        return (vertices / view.zoom + view.centre) @ view.rotation


def triangulate(views: list[View], start: Tensor) -> tuple[Tensor, float]:
    """The markers (M, 3) nearest `start` on which most views agree, and how well they do, to 1.

    A view that took the back for the front has left and right exchanged, and is outvoted.
    """
    rotations = torch.stack([view.rotation for view in views])
    metrics = (rotations.mT * torch.tensor([1, 1, 0.05])) @ rotations
    found, markers = torch.stack([view.markers for view in views]), start
    for spread in (0.15, 0.1, 0.07, 0.05):
        misses = found - markers
        agreement = 1 / (1 + ((misses @ metrics) * misses).sum(2) / spread**2)
        weights = (agreement * agreement.mean(1, keepdim=True)) ** 2
        system = torch.einsum("vm,vij->mij", weights, metrics)
        markers = torch.linalg.solve(system, (weights[..., None] * (found @ metrics)).sum(0))
    return markers, float(agreement.mean())
