import os
import pickle

import numpy as np
import pytest
import smplx
import torch
from smplx.utils import Struct

from tests.bodies import other_body, pickle_as_python_2
from topofast import Body, InputError
from topofast.body.skeleton import JOINT


@pytest.fixture(scope="module")
def smpl():
    return other_body(joints=24, faces=14000, eyeballs=False)


@pytest.mark.parametrize("saved", ["python 2", 2, 4, 5, "npz"])
def test_smpl_poses_as_smplx_poses_it(smpl, saved, tmp_path):
    path = tmp_path / ("SMPL.npz" if saved == "npz" else "SMPL.pkl")
    if saved == "npz":
        np.savez(path, **smpl)
    elif saved == "python 2":
        pickle_as_python_2(path, smpl)
    else:
        path.write_bytes(
            pickle.dumps(smpl | {"weights": np.asfortranarray(smpl["weights"])}, saved)
        )
    body, shape, pose = Body.load(path), torch.randn(2, 10), 0.4 * torch.randn(2, 24, 3)
    oracle = smplx.SMPL("", data_struct=Struct(**smpl), batch_size=2)
    expected = oracle(shape, pose[:, 1:].flatten(1), pose[:, 0]).vertices
    torch.testing.assert_close(body(shape, pose).vertices, expected, atol=1e-5, rtol=0)
    whole = torch.zeros(2, 55, 3).index_copy(1, body.own_joints, pose)
    torch.testing.assert_close(body(shape, whole).vertices, expected, atol=1e-5, rtol=0)


def test_smpl_has_a_face_and_hands_to_pin(smpl, body, tmp_path):
    np.savez(path := tmp_path / "a.npz", **smpl)
    other = Body.load(path)
    eyes = [one.eyes - one.joint_template[JOINT["head"]] for one in (other, body)]
    assert (eyes[0] - eyes[1]).norm() < 0.02
    x, y, _ = (other.template - other.joint_template[0]).T
    assert other.uncovered[x.abs() > 0.8].all()
    assert not other.uncovered[(x.abs() < 0.5) & (y < 0.5)].any()


@pytest.mark.parametrize(("stored", "used"), [(10, 10), (16, 16), (20, 10), (300, 16), (400, 16)])
def test_any_count_of_shape_directions(stored, used, tmp_path):
    np.savez(
        path := tmp_path / "a.npz", **other_body(shapes=stored, faces=1000), joint2num={"a": 1}
    )
    assert Body.load(path).shape_directions.shape[-1] == used


def test_a_pickle_runs_nothing(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (path := tmp_path / "a.pkl").write_bytes(pickle.dumps({"v_template": Trap()}))
    with pytest.raises(InputError, match="mkdir"):
        Body.load(path)
    np.savez(path := tmp_path / "a.npz", v_template=np.array([Trap()]))
    with pytest.raises(InputError, match="Object arrays"):
        Body.load(path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ["SMPLX_NEUTRAL.npz", "SMPL_NEUTRAL.pkl"])
@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("\n<!DOCTYPE html><html>", "HTML page"),
        ("version https://git-lfs.github.com/spec/v1", "LFS"),
    ],
)
def test_a_failed_download_is_recognised(tmp_path, name, text, cause):
    (path := tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=rf"smpl-x\.is\.tue.*{cause}"):
        Body.load(path)


def test_texture_coordinates_come_from_a_template(tmp_path):
    arrays = other_body(faces=1000)
    np.savez(path := tmp_path / "a.npz", **arrays)
    corners = np.arange(arrays["f"].size).reshape(-1, 3)
    lines = [f"vt {i / corners.size} 0.5" for i in corners.ravel()]
    lines += [
        "f " + " ".join(f"{v + 1}/{t + 1}/1" for v, t in zip(*face, strict=True))
        for face in zip(arrays["f"], corners, strict=True)
    ]
    (template := tmp_path / "uv.obj").write_text("\r\n".join(lines))
    assert Body.load(path).uv is None
    assert Body.load(path, uv=template).uv_faces.tolist() == corners.tolist()
    template.write_text("\n".join(lines[:-1]))
    with pytest.raises(InputError, match=f"{len(corners) - 1} faces.*{len(corners)}"):
        Body.load(path, uv=template)
