"""From one body's topology to another's."""

import torch
from torch import Tensor

from topofast.body.fitting import BodyFit, Fitter, relaxed_pose
from topofast.body.model import Body
from topofast.geometry.mesh import closest_places
from topofast.geometry.raycast import Scene
from topofast.register.body import ScanFitter


class Transfer:
    """Fits `target` to `source` at rest, once, and ties each of its vertices to the nearest place.

    The result is where the target's vertices should be, give or take a centimetre: it is something
    to fit the target to, and no mesh to keep.
    """

    def __init__(self, source: Body, target: Body) -> None:
        rest = source(pose=relaxed_pose()).to("cpu")
        fitter = ScanFitter(Fitter(target), Scene(rest), ease=0)
        scale = float(source.stature(source.template) / target.stature(target.template))
        fit = BodyFit(fitter.fitter.mean_shape, relaxed_pose(), scale, torch.zeros(3))
        fit = fitter.refine(fitter.centred(fit), (0.15, 0.1, 0.07, 0.05, 0.04, 0.03, 0.02))
        face, weights = closest_places(fit.mesh(target).vertices.numpy(), rest)
        self.corners, self.weights = rest.faces[face], torch.from_numpy(weights)

    def __call__(self, vertices: Tensor) -> Tensor:
        return (self.weights.to(vertices)[:, None] @ vertices[self.corners])[:, 0]
