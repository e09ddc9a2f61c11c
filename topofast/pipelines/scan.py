"""From a scan to a clothed mesh in the body's topology."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor

from topofast.avatar.colouring import ScanColouring
from topofast.avatar.views import Stage, upright
from topofast.body.fitting import BodyFit, Fitter
from topofast.body.model import Body, as_body
from topofast.errors import InputError, ReconstructionError
from topofast.geometry.mesh import Mesh, area_vectors, as_mesh
from topofast.geometry.paint import Paint
from topofast.geometry.raycast import Scene
from topofast.io.files import PathLike
from topofast.io.meshes import painted, read_painted
from topofast.pipelines.models import SHIPPED, SmallModel, load_model
from topofast.pipelines.result import Result
from topofast.pipelines.turntable import Turntable, triangulate
from topofast.register.api import Registration, register
from topofast.register.body import ScanFitter
from topofast.register.covering import covering_of

#: The area that shows of a dressed adult, in square metres. Scans are scaled to it while at work.
OUTER_AREA = 1.85
#: A body that misses by more than this, in metres, does not explain the scan.
WORST_ERROR = 0.052
#: What each unit of a fit's strain adds to that. Twisted enough, a body will hug a barrel.
_STRAIN_TO_RANK, _STRAIN_TO_REFUSE = 2e-5, 2e-4
_QUICK, _THOROUGH = (0.15, 0.1, 0.07, 0.05, 0.04), (0.06, 0.05, 0.04, 0.03, 0.03, 0.02, 0.02, 0.015)


#: Metres, inches, centimetres and millimetres.
_UNITS = (1.0, 1 / 0.0254, 100.0, 1000.0)


@dataclass(frozen=True, eq=False)
class ScanRegistration(Result):
    """All in the scan's own frame and units."""

    _scan: Mesh = field(repr=False)
    _paint: Paint | None = field(repr=False)

    def _colouring(self) -> ScanColouring | None:
        if self._paint is None:
            return None
        scan, ours = (
            ((m.vertices - self.fit.translation) / self.fit.scale).float().cpu()
            for m in (self._scan, self.mesh)
        )
        return ScanColouring(ours, Scene(Mesh(scan, self._scan.faces)), self._paint)

    def _panels(self, stage: Stage) -> dict[str, np.ndarray]:
        (scan,), (body,) = stage.views(self._scan, self._paint, 0), stage.views(self.body, None, 0)
        return {"input": scan, "body": body}

    def _upright(self) -> np.ndarray:
        return upright(self.fit.pose[0])


@torch.no_grad()
@torch.autocast("cpu", enabled=False)
def register_scan(
    scan: Any,
    body: Body | PathLike | None = None,
    init: Any = None,
    *,
    subdivide: bool = True,
    pretrained: PathLike | None = None,
) -> ScanRegistration:
    """Gives a scan of one person the body's topology.

    The scan may have any unit, place, up axis and heading, holes, inner shells and either winding.

    Args:
        scan: a `Mesh`, a `trimesh.Trimesh` or a path.
        body: an SMPL-X or SMPL model; by default the free one.
        init: the person's known shape and pose: a `BodyFit`, a mapping with those keys, or the
            pair. Without it the shipped model looks at the scan from several sides.
        subdivide: split the body's triangles in four before registering.
        pretrained: a folder with that model's DINOv2; see `Reconstructor.load`.

    Raises:
        ReconstructionError: if no body explains the scan.
    """
    if isinstance(scan, str | os.PathLike):
        scan, paint = read_painted(scan)
    elif hasattr(scan, "visual") and len(as_mesh(scan, "scan").faces):
        scan, paint = painted([scan])
    else:
        scan, paint = as_mesh(scan, "scan"), None
    body = as_body(body)
    fit, scene, unit, centre = fit_scan(scan, body, init, pretrained)

    covering = covering_of(body, subdivide)
    bare = covering.bare(fit)
    found = register(Mesh(bare.vertices, covering.faces), scene, fixed=covering.fixed)
    if not found.converged:
        raise ReconstructionError("the fit failed: much of the body finds no surface in the scan")
    caps = covering.caps_on(scene, fit, found.mesh.vertices)
    vertices = covering.close(found.mesh.vertices, caps)
    offsets = unit * (vertices - bare.vertices).to(centre)
    mesh = Mesh(unit * vertices.to(centre) + centre, bare.faces)
    fit = fit.moved(body, torch.eye(3), unit, centre).to(centre.device)
    # A scan in no usual unit, such as a figurine or one that was normalised, is taken for an adult.
    unit = next((usual for usual in _UNITS if 0.55 < fit.scale / usual < 1.35), fit.scale)
    found = Registration(mesh, offsets, unit * found.residual.to(centre), True)
    return ScanRegistration(fit, fit.mesh(body), found, unit, body, scan, paint)


@torch.no_grad()
@torch.autocast("cpu", enabled=False)
def fit_scan(
    scan: Mesh, body: Body, init: Any, pretrained: PathLike | None = None
) -> tuple[BodyFit, Scene, float, Tensor]:
    """The fit to (scan - centre) / unit, which is in about metres; that mesh; unit; and centre."""
    scene, unit, centre = _in_metres(scan)
    fitter = ScanFitter(Fitter(body), scene)
    guesses = _from_views(fitter, scene, pretrained) if init is None else _from_known(fitter, init)

    def cost(fit: BodyFit, strain: float = _STRAIN_TO_RANK) -> float:
        return fitter.error(fit) + strain * fitter.fitter.strain(fit)

    guesses = sorted((fitter.refine(guess, _QUICK) for guess in guesses), key=cost)
    fit = min((fitter.refine(guess, _THOROUGH) for guess in guesses[:2]), key=cost)
    if not cost(fit, _STRAIN_TO_REFUSE) < WORST_ERROR:
        raise ReconstructionError(
            "the scan does not look like one whole person: no likely body comes near it. "
            "Remove the floor and other objects, if it has any"
        )
    return fit, scene, unit, centre


@cache
def _shipped_model() -> SmallModel:
    model = load_model(SHIPPED, as_body(None))
    assert isinstance(model, SmallModel)
    return model


def _in_metres(scan: Mesh) -> tuple[Scene, float, Tensor]:
    areas = area_vectors(scan.vertices, scan.faces).norm(dim=1) / 2
    if not areas.sum() > 0:
        raise InputError("the scan has no faces; a point cloud must be meshed first")
    centre = (scan.vertices[scan.faces[:, 0]] * (areas / areas.sum())[:, None]).sum(0)
    unit = float(areas.sum() / OUTER_AREA) ** 0.5
    scene = Scene(Mesh(((scan.vertices - centre) / unit).float(), scan.faces))
    outer_share = len(scene.outer_points(2000)[0]) / 2000
    if outer_share < 0.9:  # Linings and doubled shells made it look larger than it is.
        unit *= max(outer_share, 0.01) ** 0.5
        scene = Scene(Mesh(((scan.vertices - centre) / unit).float(), scan.faces))
    return scene, unit, centre


def _ups(points: Tensor) -> list[Tensor]:
    """What could be up: the frame's axes along which the scan is long, or its own if askew."""
    longest = torch.linalg.eigh(points.T.cov()).eigenvectors[:, -1]
    axes = [*torch.eye(3), *([longest] if longest.abs().max() < 0.9 else [])]
    extents = [float((points @ axis).max() - (points @ axis).min()) for axis in axes]
    tall = [axis for axis, extent in zip(axes, extents, strict=True) if extent > 0.6 * max(extents)]
    return [sign * axis for axis in tall for sign in (1, -1)]


def _from_views(fitter: ScanFitter, scene: Scene, pretrained: PathLike | None) -> list[BodyFit]:
    model = _shipped_model()
    model.pretrained = pretrained
    table = Turntable(model, scene, fitter.points)
    candidates = []
    for up in _ups(fitter.points):
        views = table.views(up, (0, 90, 180, 270))
        candidates.append((max(triangulate(views, view.markers)[1] for view in views), up, views))
    candidates.sort(key=lambda candidate: -candidate[0])

    guesses = []
    for rank, (agreement, up, views) in enumerate(candidates[:2]):
        if agreement < 0.8 * candidates[0][0]:
            break
        if rank == 0:
            views += table.views(up, (45, 135, 225, 315))
        # Each view settles which side is the front, and which leg is which, in its own way.
        fused = sorted(((*triangulate(views, v.markers), v) for v in views), key=lambda f: -f[1])
        taken: list[Tensor] = []
        for markers, _, view in fused:
            if len(taken) < 4 and all((markers - other).norm(dim=1).max() > 0.1 for other in taken):
                taken.append(markers)
                guesses.append(table.body(view, markers))
    own = fitter.fitter if fitter.fitter.body.is_free else Fitter(model.body)
    fits = [own.to_vertices(vertices, noise=0.03, steps=3) for vertices in guesses]
    if own is fitter.fitter:
        return fits
    # Another body shares the free one's joints, but not its shapes or its origin.
    return [fitter.centred(replace(fit, shape=fitter.fitter.mean_shape)) for fit in fits]


def _from_known(fitter: ScanFitter, init: Any) -> list[BodyFit]:
    if isinstance(init, Mapping) and set(init) <= {"shape", "pose"}:
        init = init.get("shape"), init.get("pose")
    elif isinstance(init, BodyFit):
        init = init.shape, init.pose
    if not isinstance(init, tuple | list) or len(init) != 2:
        raise InputError("init must be a BodyFit, a mapping with shape and pose, or that pair")
    body, origin = fitter.fitter.body, torch.zeros(3)
    shape, pose = (x.cpu() for x in body.checked(*init))
    if pose.ndim != 2:
        raise InputError(f"init must be one body, not a batch of poses {tuple(pose.shape)}")
    known = BodyFit(shape[: len(fitter.fitter.mean_shape)], pose, 1.0, origin)
    samples = fitter.fitter.surface(known)[0]
    known = replace(known, scale=float(fitter.points.var(0).sum() / samples.var(0).sum()) ** 0.5)
    if fitter.error(known := fitter.centred(known)) < 0.02:
        return [known]
    # The parameters are in another frame than the scan. Try each way to align their axes.
    ours, theirs = (torch.linalg.eigh(x.T.cov()).eigenvectors for x in (samples, fitter.points))
    ours, theirs = ours * torch.linalg.det(ours), theirs * torch.linalg.det(theirs)
    turns = [
        theirs @ torch.from_numpy(turn).float() @ ours.T
        for turn in Rotation.create_group("D4", "Z").as_matrix()
    ]
    return [known, *(fitter.centred(known.moved(body, turn, 1.0, origin)) for turn in turns)]
