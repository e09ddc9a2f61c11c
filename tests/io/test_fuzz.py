"""Each parser that is ours, on seeded damage: it answers, or it raises one InputError."""

import contextlib
import re

import numpy as np
import pytest

from tests.avatar.conftest import dressed
from tests.bodies import other_body, pickle_as_python_2
from tests.motions import skeleton, write_bvh
from topofast import Avatar, Body, InputError, Motion
from topofast.io.makehuman import read_proxy
from topofast.io.meshes import read_mesh

WORDS = b"", b"-1", b"0", b"nan", b"1e999", b"99999999999999999999", b"{", b"}", b"\xff", b"\n"


def damaged(data, rng):
    for _ in range(rng.integers(1, 4)):
        at = int(len(data) * rng.random() ** 2)
        word = re.compile(rb"[\w.-]+").search(data, at)
        match rng.integers(4):
            case 0 if word:
                data = data[: word.start()] + rng.choice(WORDS) + data[word.end() :]
            case 1:
                data = data[:at] + rng.bytes(1) + data[at + 1 :]
            case 2:
                data = data[:at] + data[at + rng.integers(1, 60) :]
            case _:
                data = data[: at + rng.integers(200)] + data[at:] * (rng.random() < 0.8)
    return data


def survives(path, read, rounds):
    original, rng, refused = path.read_bytes(), np.random.default_rng(0), rounds
    read(path)
    for _ in range(rounds):
        path.write_bytes(damaged(original, rng))
        with contextlib.suppress(InputError):
            read(path)
            refused -= 1
    return refused > rounds / 10


@pytest.fixture(scope="module")
def small():
    return other_body(joints=24, faces=400, eyeballs=False)


def test_bvh(tmp_path, body):
    def read(path):
        assert all(np.isfinite(x).all() for x in Motion.load(path).for_joints(body.joint_template))

    write_bvh(path := tmp_path / "a.bvh", skeleton(), frames=2)
    assert survives(path, read, 400)


def test_amass(tmp_path):
    np.savez(
        path := tmp_path / "a.npz",
        poses=np.ones((2, 72)),
        trans=np.ones((2, 3)),
        mocap_framerate=30,
    )
    assert survives(path, Motion.load, 200)


def test_pickled_bodies(tmp_path, small):
    pickle_as_python_2(path := tmp_path / "a.pkl", {key: small[key] for key in reversed(small)})
    assert survives(path, Body.load, 150)


def test_uv_templates(tmp_path, small):
    np.savez(model := tmp_path / "a.npz", **small)
    faces = "".join("f {}/1 {}/2 {}/-1\n".format(*face) for face in small["f"] + 1)
    (path := tmp_path / "a.obj").write_text("vt 0 0\nvt 1 0\nvt 0 1\n" + faces)
    assert survives(path, lambda path: Body.load(model, uv=path), 100)


@pytest.mark.parametrize(("suffix", "read"), [("npz", Avatar.load), ("glb", read_mesh)])
def test_avatars_and_rigged_meshes(tmp_path, small, suffix, read):
    np.savez(model := tmp_path / "body.npz", **small)
    body = Body.load(model)
    Avatar.rig(*dressed(body, subdivide=False), body).save(path := tmp_path / f"a.{suffix}")
    assert survives(path, read, 60)


def test_makehuman_clothes(tmp_path):
    (tmp_path / "a.obj").write_text("f 1 2 3\n")
    scales = "".join(f"{axis}_scale 1 2 1.5\n" for axis in "xyz")
    rows = "verts 0\n" + 3 * "5 6 7 0.2 0.3 0.5 0 -1 0\n" + "delete_verts\n3 - 5\n"
    (path := tmp_path / "a.mhclo").write_text("obj_file a.obj\n" + scales + rows)
    assert survives(path, read_proxy, 200)
