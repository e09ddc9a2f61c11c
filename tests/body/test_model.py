import numpy as np
import pytest
import smplx
import torch
import trimesh
from smplx.joint_names import JOINT_NAMES

from topofast import Body, InputError
from topofast.body.model import FREE_BODY
from topofast.body.skeleton import JOINT, JOINTS


@pytest.mark.parametrize("correctives", [False, True])
def test_posing_matches_smplx(correctives, tmp_path):
    path = FREE_BODY
    if correctives:
        arrays = dict(np.load(FREE_BODY))
        arrays["posedirs"][::50] = np.random.default_rng(0).normal(0, 0.002, 486)
        np.savez(path := tmp_path / "SMPLX_NEUTRAL.npz", **arrays)
    shape, pose = torch.randn(2, 16), 0.4 * torch.randn(2, 55, 3)
    names = (
        "global_orient",
        "body_pose",
        "jaw_pose",
        "leye_pose",
        "reye_pose",
        "left_hand_pose",
        "right_hand_pose",
    )
    parts = dict(zip(names, pose.flatten(1).split([3, 63, 3, 3, 3, 45, 45], 1), strict=True))
    oracle = smplx.SMPLX(str(path), num_betas=16, use_pca=False, batch_size=2)
    expected = oracle(betas=shape, **parts)
    body = Body.load(path)
    found = body(shape=shape, pose=pose).vertices
    torch.testing.assert_close(found, expected.vertices, atol=1e-5, rtol=0)
    assert (body.joints(found) - expected.joints[:, :55]).norm(dim=-1).mean() < 0.01
    assert list(JOINTS) == JOINT_NAMES[:55]


def test_the_free_body_is_a_closed_adult_in_a_t_pose(body):
    rest = trimesh.Trimesh(body().vertices, body.faces, process=False)
    assert rest.is_watertight
    assert 0.05 < rest.volume < 0.09
    assert 1.6 < rest.extents[1] < 1.8
    joints = body.joints(body().vertices)
    arm = joints[JOINT["left_wrist"]] - joints[JOINT["left_shoulder"]]
    assert (arm / arm.norm()).tolist() == pytest.approx([1, 0, 0], abs=0.02)
    assert joints[JOINT["left_foot"], 2] > joints[JOINT["left_ankle"], 2] + 0.1


def test_face_hands_and_feet_are_pinned_and_the_scalp_is_not(body):
    x, y, z = body.template.T
    nose = torch.where(y > 0.6, z, -1).argmax()
    assert body.pinned[torch.stack([nose, x.argmax(), x.argmin(), y.argmin()])].all()
    assert not body.pinned[y.argmax()]
    assert not body.pinned[(y.abs() < 0.4) & (x.abs() < 0.4)].any()


def test_stature_does_not_depend_on_pose(body):
    shape = torch.randn(8, 16).clamp(-2, 2)
    heights = body(shape=shape).vertices[..., 1]
    found = body.stature(body(shape=shape, pose=0.3 * torch.randn(8, 55, 3)).vertices)
    torch.testing.assert_close(found, heights.amax(1) - heights.amin(1), atol=0, rtol=0.025)


@pytest.mark.parametrize("angle", [0, torch.pi])
def test_gradients_are_finite_at_singular_rotations(body, angle):
    pose = torch.tensor([angle, 0.0, 0.0]).repeat(55, 1).requires_grad_()
    body(pose=pose).vertices.square().sum().backward()
    assert pose.grad.isfinite().all()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"pose": np.zeros(165)}, "55, 3"),
        ({"shape": np.zeros(17)}, "S <= 16"),
        ({"shape": np.zeros((2, 4)), "pose": np.zeros((3, 55, 3))}, "batches"),
    ],
)
def test_bad_parameters_are_refused(body, arguments, cause):
    with pytest.raises(InputError, match=cause):
        body(**arguments)


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"f": np.zeros((1, 3), int)}, "lacks 'v_template'"),
        ({"format_version": 2}, "version 2"),
        ({"v_template": np.array([print], object)}, "allow_pickle"),
    ],
)
def test_a_bad_file_is_refused(tmp_path, arrays, cause):
    np.savez(tmp_path / "body.npz", **arrays)
    with pytest.raises(InputError, match=f"body.npz.*{cause}"):
        Body.load(tmp_path / "body.npz")
