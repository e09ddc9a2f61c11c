from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.avatar.conftest import dressed
from tests.bodies import other_body
from topofast import Avatar, Body, BodyFit, InputError, Mesh, metrics, register_scan
from topofast.body.skeleton import JOINT
from topofast.training.people.generator import People


@pytest.fixture(scope="module", params=["free", 55, 24])
def any_body(request, body, tmp_path_factory):
    if request.param == "free":
        return body
    np.savez(
        path := tmp_path_factory.mktemp("body") / "a.npz", **other_body(request.param, faces=3000)
    )
    return Body.load(path)


@pytest.mark.parametrize("subdivide", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_the_fitted_pose_gives_the_mesh_back(any_body, subdivide, seed, tmp_path):
    mesh, fit = dressed(any_body, seed, subdivide=subdivide)
    Avatar.rig(mesh, fit, any_body).save(tmp_path / "a.npz")
    avatar = Avatar.load(tmp_path / "a.npz")
    assert (avatar.pose(fit.pose).vertices - mesh.vertices).norm(dim=1).max() < 1e-4
    assert torch.equal(avatar.pose().faces, mesh.faces)
    torch.testing.assert_close(avatar.joints["head"], fit.joints(any_body)[JOINT["head"]])


def test_a_bare_avatar_moves_as_its_body_does(any_body):
    fit = dressed(any_body)[1]
    avatar, poses = Avatar.rig(fit.mesh(any_body), fit, any_body), 0.4 * torch.randn(2, 3, 55, 3)
    expected = fit.scale * any_body(fit.shape, poses).vertices + fit.translation
    torch.testing.assert_close(avatar.pose(poses).vertices, expected, atol=5e-5, rtol=0)


def test_a_joint_turned_half_round_throws_nothing_off(body):
    pose = torch.zeros(55, 3)
    pose[JOINT["left_wrist"], 0] = pose[JOINT["neck"], 1] = torch.pi
    fit = BodyFit(torch.zeros(16), pose, 1.0, torch.zeros(3))
    mesh = fit.mesh(body)
    avatar = Avatar.rig(Mesh(mesh.vertices + 0.002, mesh.faces), fit, body)
    assert avatar.offsets.norm(dim=1).max() < 0.2


@pytest.mark.parametrize("angle", [0.0, 0.3, torch.pi])
def test_gradients_match_differences(avatar, angle):
    def height(rotations):
        return avatar.pose(rotations).vertices[::50].double().square().mean()

    rotations, way = torch.zeros(55, 3), torch.randn(55, 3)
    rotations[:22, 1] = angle
    (gradient,) = torch.autograd.grad(height(rotations.requires_grad_()), rotations)
    slope = (height(rotations + 1e-3 * way) - height(rotations - 1e-3 * way)) / 2e-3
    assert float((gradient * way).sum()) == pytest.approx(slope.item(), rel=0.02, abs=1e-3)


def test_reposing_follows_the_true_person(body):
    people, added = People(), []
    for seed in range(3):
        rng = np.random.default_rng([5, seed])
        first = people.person(rng)
        second = people.posed(first.layers, first.shape, people.poses.draw(rng))
        result = register_scan(first.dressed, init=(first.shape, first.pose))
        reposed = result.avatar.pose(second.pose)
        added.append(
            metrics.outer_chamfer(reposed, second.dressed)
            - metrics.outer_chamfer(result.mesh, first.dressed)
        )
    assert np.mean(added) < 0.005


def test_a_file_of_format_version_1_opens():
    avatar = Avatar.load(Path(__file__).with_name("version1.npz"))
    assert avatar.pose().vertices.mean(0).tolist() == pytest.approx(
        [0.27917, 0.63667, -1.94178], abs=2e-5
    )
    assert all(value is not None for value in vars(avatar).values())


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format_version": 2}, "version 2"),
        ({"weights": np.zeros((5, 55), np.float32)}, r"weights.*\(53386, 55\)"),
        ({"faces": np.full((106768, 3), 99999)}, "99999"),
        ({"scale": np.nan}, "positive"),
        ({"bare": None}, "bare"),
    ],
)
def test_a_damaged_file_is_refused(avatar, tmp_path, change, cause):
    arrays = {"format_version": 1, **vars(avatar), **change}
    np.savez(path := tmp_path / "a.npz", **{k: v for k, v in arrays.items() if v is not None})
    with pytest.raises(InputError, match=rf"a\.npz.*{cause}"):
        Avatar.load(path)


def test_bad_arguments_name_their_cause(avatar, body):
    mesh, fit = dressed(body)
    for call, cause in [
        (lambda: avatar.pose(torch.zeros(24, 3)), r"\(\.\.\., 55, 3\)"),
        (lambda: avatar.pose(torch.zeros(4, 55, 3), torch.zeros(2, 3)), r"\(4, 3\)"),
        (lambda: Avatar.rig(Mesh(mesh.vertices, body.faces), fit, body), "53386.*13348"),
        (lambda: replace(avatar).save("a.fbx"), r"\.glb"),
    ]:
        with pytest.raises(InputError, match=cause):
            call()
