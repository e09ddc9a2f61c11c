"""`fit_body`: pose and shape from whatever there is."""

from dataclasses import replace
from typing import Any

import torch

from topofast.body.fitting import BodyFit, Fitter
from topofast.body.model import Body
from topofast.errors import InputError
from topofast.geometry.arrays import as_floats
from topofast.geometry.mesh import Mesh, as_mesh
from topofast.geometry.surface import extract_surface
from topofast.ops.checks import check_shape
from topofast.pipelines.scan import fit_scan
from topofast.register.body import fit_to_field
from topofast.register.target import Target


@torch.no_grad()
@torch.autocast("cpu", enabled=False)
def fit_body(
    body: Body, target: Any, init: Any = None, *, bounds: tuple[Any, Any] = (-1.0, 1.0)
) -> BodyFit:
    """The shape, pose, scale and translation that put a body on a target, or under its clothes.

    Args:
        target: vertices (V, 3) in the body's topology, a field, or a scan as a mesh.
        init: for a scan, as in `register_scan`. For a field, a `BodyFit` within about 8 cm of it.
        bounds: where a field's person is, if there is no `init`.
    """
    if callable(target) and isinstance(init, BodyFit):
        start = replace(init.to("cpu"), translation=init.translation.cpu().float())
        return fit_to_field(Fitter(body), start, Target(target, body.template))
    if callable(target):
        target = extract_surface(target, bounds, 160)
        if len(target.faces) == 0:
            raise InputError(f"the field has no surface within the bounds {bounds}")
    if hasattr(target, "faces"):
        fit, _, unit, centre = fit_scan(as_mesh(target, "target"), body, init)
        return fit.moved(body, torch.eye(3), unit, centre)
    vertices = as_floats(target, "target")
    check_shape("target", vertices, len(body.template), 3)
    return Fitter(body).to_vertices(Mesh(vertices, body.faces).vertices, noise=0.001)
