"""One model's scores: for each table, rows of named figures."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch

from topofast import metrics
from topofast.body.fitting import POSED, relaxed_pose
from topofast.body.model import Body
from topofast.body.skeleton import JOINT
from topofast.evaluation.cases import Case
from topofast.evaluation.chamfer import chamfer_offsets
from topofast.geometry.mesh import Mesh
from topofast.pipelines.models import Model
from topofast.pipelines.reconstruct import Reconstructor
from topofast.training.people.generator import People

Rows = dict[str, dict[str, float]]


@torch.no_grad()
def autoencoder(model: Model, people: People, count: int = 256) -> Rows:
    rngs = [np.random.default_rng([2**41, number]) for number in range(count)]
    errors = []
    for start in range(0, count, 16):
        bodies = people.bodies(rngs[start : start + 16], torch.arange(len(people.body.template)))
        metres = 1.75 / people.body.stature(bodies)
        decoded = model.autoencoder(bodies.to(model.body.template)).cpu()
        errors.append((decoded - bodies).norm(dim=-1).mean(1) * metres)
    return {"Autoencoder": {"MPVPE (mm)": 1e3 * float(torch.cat(errors).mean())}}


def score(reconstructor: Reconstructor, case: Case, refinements: bool) -> tuple[Rows, Rows]:
    """The rows for surfaces, and those for bodies. `refinements` adds the slow alternatives."""
    body, result = reconstructor.body, reconstructor(case.picture, height=case.stature)
    bodies = {"Decoder output": result.decoded, "Fitted body": result.body}
    surfaces = {"One constant mesh": _constant(body), "Field": result.surface(), **bodies}
    if refinements:
        start, fixed = body.subdivision(result.decoded), body.subdivision.mask(body.pinned)
        offsets = chamfer_offsets(start, fixed, surfaces["Field"].vertices)
        surfaces["Decoder, refined by Chamfer loss"] = Mesh(start.vertices + offsets, start.faces)
        again = reconstructor(case.picture, height=case.stature, method="paper")
        surfaces["Decoder, refined by implicit loss"] = again.mesh
        again = reconstructor(case.picture, height=case.stature, subdivide=False)
        surfaces["Registered, without subdivision"] = again.mesh
    surfaces["Registered"] = result.mesh

    truth = metrics.NormalViews(case.surface)
    surface_rows = {}
    for name, mesh in surfaces.items():
        mesh = metrics.matched(mesh.to("cpu"), case.surface)
        there, back = (
            metrics.point_to_surface(a, b) for a, b in ((mesh, case.surface), (case.surface, mesh))
        )
        surface_rows[name] = {
            "Normal": truth.error(mesh),
            "P2S (cm)": 100 * there,
            "Chamfer (cm)": 50 * (there + back),
        }
    if case.body is None:
        return surface_rows, {}
    return surface_rows, {
        name: _pose_errors(body, mesh.vertices, case.body) for name, mesh in bodies.items()
    }


def mean(all_rows: Sequence[Rows]) -> Rows:
    return {
        name: {column: float(np.mean([rows[name][column] for rows in all_rows])) for column in row}
        for name, row in all_rows[0].items()
    }


def over(
    reconstructor: Reconstructor, cases: Iterable[Case], refinements: bool = False
) -> tuple[Rows, Rows]:
    surfaces, bodies = zip(
        *(score(reconstructor, case, refinements) for case in cases), strict=True
    )
    return mean(surfaces), mean(bodies)


def _pose_errors(body: Body, found: torch.Tensor, truth: torch.Tensor) -> dict[str, float]:
    meshes = found, truth.to(found)
    ours, theirs = joints = [body.joints(mesh)[:POSED] for mesh in meshes]
    return {
        "MPJPE (mm)": 1e3 * metrics.mean_error(ours - ours[0], theirs - theirs[0]),
        "Reconstruction error (mm)": 1e3 * metrics.procrustes_error(ours, theirs),
        "MPVPE (mm)": 1e3
        * metrics.mean_error(*(m - j[0] for m, j in zip(meshes, joints, strict=True))),
    }


def _constant(body: Body) -> Mesh:
    """The mean shape, facing the camera, with its arms half lowered."""
    pose = relaxed_pose()
    pose[[JOINT["left_shoulder"], JOINT["right_shoulder"]], 2] = torch.tensor([-0.9, 0.9])
    return body(pose=pose)
