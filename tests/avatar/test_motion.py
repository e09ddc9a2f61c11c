import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from tests.avatar.conftest import dressed
from tests.bodies import other_body
from tests.motions import skeleton, write_bvh
from topofast import Avatar, Body, InputError, Motion
from topofast.body.skeleton import JOINT

BONES = {
    ("Arm", "ForeArm"): ("shoulder", "elbow"),
    ("ForeArm", "Hand"): ("elbow", "wrist"),
    ("UpLeg", "Leg"): ("hip", "knee"),
    ("Leg", "Foot"): ("knee", "ankle"),
}
Z_UP = Rotation.from_euler("x", 90, degrees=True)


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


@pytest.mark.parametrize(
    ("rest", "options"),
    [
        ({}, {}),
        ({}, {"order": "XYZ", "rename": "mixamorig:{}".format}),
        ({"arm": (1, -1, 0.2), "leg": (0.36, -1, 0)}, {"order": "YXZ"}),
        (
            {"arm": (0, -1, 0)},
            {"order": "ZXY", "rename": lambda n: n.replace("Left", "L_").replace("Right", "R_")},
        ),
        ({"arm": (1, -0.7, 0)}, {"turn": Z_UP}),
    ],
)
def test_limbs_point_where_the_files_do(avatar, tmp_path, rest, options):
    places = write_bvh(path := tmp_path / "a.BVH", skeleton(**rest), **options)
    motion = Motion.load(path)
    joints = avatar.pose_joints(*motion.play(avatar)).numpy()
    assert (motion.frames, motion.rate) == (5, 25)
    for side in ("Left", "Right"):
        for (a, b), names in BONES.items():
            start, end = (joints[:, JOINT[f"{side.lower()}_{name}"]] for name in names)
            assert unit(end - start) == pytest.approx(
                unit(places[side + b] - places[side + a]), abs=1e-3
            )
    across = joints[:, JOINT["left_hip"]] - joints[:, JOINT["right_hip"]]
    assert unit(across) == pytest.approx(unit(places["LeftUpLeg"] - places["RightUpLeg"]), abs=0.01)


def test_a_captured_dance_stands_on_the_ground_and_looks_ahead(avatar, data):
    rotations, translation = Motion.load(data / "cmu-mocap/05_20.bvh").play(avatar)
    lowest = avatar.pose(rotations[::40], translation[::40]).vertices[..., 1].amin(1)
    assert lowest.median().abs() < 0.06
    assert rotations[0].norm(dim=1)[[JOINT["neck"], JOINT["head"]]].max() < 0.01


def test_a_strange_skeleton_lists_what_it_lacks(tmp_path):
    write_bvh(path := tmp_path / "a.bvh", skeleton(), rename=lambda n: n.replace("Leg", "[b]Limb"))
    with pytest.raises(InputError, match=r"left_hip, right_hip, left_knee, right_knee.*\[b\]Limb"):
        Motion.load(path)


@pytest.mark.parametrize("width", [72, 156, 165])
@pytest.mark.parametrize("rate", ["mocap_framerate", "mocap_frame_rate"])
def test_amass_is_the_same_as_turning_the_vertices(tmp_path, width, rate):
    np.savez(tmp_path / "body.npz", **other_body(faces=1000))  # Its pelvis is off the origin.
    body = Body.load(tmp_path / "body.npz")
    fit = dressed(body, scale=1.0)[1]
    avatar, poses, shifts = (
        Avatar.rig(fit.mesh(body), fit, body),
        0.3 * torch.randn(4, 55, 3),
        torch.randn(4, 3),
    )
    poses[:, 0, 0] += torch.pi / 2
    stored = {72: [*range(22), 25, 40], 156: [*range(22), *range(25, 55)], 165: range(55)}[width]
    np.savez(
        path := tmp_path / "a.npz",
        poses=poses[:, stored].flatten(1),
        trans=shifts,
        gender=b"male",
        **{rate: 60.0},
    )
    poses[:, {72: slice(22, 55), 156: slice(22, 25), 165: slice(0)}[width]] = 0
    expected = Z_UP.inv().apply((body(fit.shape, poses).vertices + shifts[:, None]).flatten(0, 1))
    motion = Motion.load(path)
    assert motion.rate == 60
    assert (
        np.abs(avatar.pose(*motion.play(avatar)).vertices.flatten(0, 1).numpy() - expected).max()
        < 1e-4
    )


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"betas": np.zeros(16)}, "no poses"),
        ({"poses": np.zeros((3, 66)), "mocap_framerate": 30}, "72, 156 or 165"),
        ({"poses": np.zeros((3, 72))}, "mocap_framerate"),
        ({"poses": np.full((3, 72), np.nan), "mocap_framerate": 30}, "finite"),
        ({"poses": np.zeros((200_001, 72), np.float16), "mocap_framerate": 30}, "200,000"),
    ],
)
def test_what_is_no_motion_is_refused(tmp_path, arrays, cause):
    np.savez(path := tmp_path / "a.npz", **arrays)
    with pytest.raises(InputError, match=cause):
        Motion.load(path)
