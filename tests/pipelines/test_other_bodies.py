"""SMPL-X's and SMPL's layouts, through the pipelines."""

import numpy as np
import pytest
import torch
import trimesh

from tests.bodies import other_body, pickle_as_python_2
from tests.pipelines.test_reconstruct import EXAMPLE
from topofast import Body, Reconstructor, metrics, register_scan


@pytest.fixture(scope="module", params=[55, 24])
def path(request, tmp_path_factory):
    arrays, folder = (
        other_body(request.param, eyeballs=request.param == 55),
        tmp_path_factory.mktemp("a"),
    )
    if request.param == 55:
        np.savez(path := folder / "SMPLX_NEUTRAL.npz", **arrays)
    else:
        pickle_as_python_2(path := folder / "SMPL_NEUTRAL.pkl", arrays)
    return path


def test_the_shipped_model_answers_in_that_topology(path, example, tmp_path):
    body, result = (
        Body.load(path),
        Reconstructor.load(body=path)(EXAMPLE, height=1.8, subdivide=False),
    )
    assert torch.equal(result.mesh.faces, body.faces)
    assert metrics.chamfer(result.mesh, example.mesh) < 0.012
    for joint in ("left_wrist", "right_knee", "head"):
        assert (result.joints[joint] - example.joints[joint]).norm() < 0.05
    # What SMPL's tools would make of the parameters.
    posed = body(result.fit.shape, result.fit.pose[body.own_joints]).vertices
    assert (
        result.fit.scale * posed + result.fit.translation - result.body.vertices
    ).abs().max() < 0.003

    assert (result.avatar.texture, result.avatar.seen.shape) == (None, (len(body.template),))
    result.save(tmp_path / "a.obj")
    colours = trimesh.load_mesh(tmp_path / "a.obj", process=False).visual.vertex_colors
    assert np.abs(colours[:, :3].astype(int) - result.avatar.colours.numpy()).max() <= 1


def test_a_scan_takes_that_topology(path, example):
    result = register_scan(example.mesh, body=path)
    assert torch.equal(result.mesh.faces, Body.load(path).subdivision.faces)
    assert metrics.outer_chamfer(result.mesh, example.mesh) < 0.004
    assert (result.joints["left_wrist"] - example.joints["left_wrist"]).norm() < 0.06
