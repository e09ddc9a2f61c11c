import json
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest
import torch
import trimesh
from PIL import Image
from scipy.spatial.transform import Rotation

from tests.avatar.conftest import dressed
from tests.motions import skeleton, write_bvh
from topofast import Avatar, Motion
from topofast.avatar.export import top_four
from topofast.body.skeleton import JOINTS
from topofast.io.meshes import read_mesh


class Player:
    """Skins a GLB as the glTF specification says, from its bytes."""

    def __init__(self, path):
        data = path.read_bytes()
        length = int.from_bytes(data[12:16], "little")
        self.json, self.blob = json.loads(data[20 : 20 + length]), data[28 + length :]
        self.attributes = {
            k: self.read(i)
            for k, i in self.json["meshes"][0]["primitives"][0]["attributes"].items()
        }

    def read(self, index):
        accessor = self.json["accessors"][index]
        view = self.json["bufferViews"][accessor["bufferView"]]
        data = self.blob[view.get("byteOffset", 0) :][: view["byteLength"]]
        dtype = {5121: "u1", 5125: "<u4", 5126: "<f4"}[accessor["componentType"]]
        return np.frombuffer(data, dtype).reshape(accessor["count"], -1).copy()

    def vertices(self, frame=None):
        nodes, worlds = [dict(node) for node in self.json["nodes"]], {}
        for channel in self.json["animations"][0]["channels"] if frame is not None else ():
            output = self.json["animations"][0]["samplers"][channel["sampler"]]["output"]
            nodes[channel["target"]["node"]][channel["target"]["path"]] = self.read(output)[frame]

        def visit(index, above):
            local = np.eye(4)
            local[:3, :3] = Rotation.from_quat(nodes[index]["rotation"]).as_matrix()
            local[:3, 3] = nodes[index]["translation"]
            worlds[index] = above @ local
            for child in nodes[index].get("children", ()):
                visit(child, worlds[index])

        (skin,) = self.json["skins"]
        visit(skin["skeleton"], np.eye(4))
        bones = [worlds[j] for j in skin["joints"]] @ self.read(
            skin["inverseBindMatrices"]
        ).reshape(-1, 4, 4).mT
        points = np.pad(self.attributes["POSITION"], ((0, 0), (0, 1)), constant_values=1)
        each = bones[self.attributes["JOINTS_0"]] @ points[:, None, :, None]
        return (self.attributes["WEIGHTS_0"][..., None] * each[..., :3, 0]).sum(1)


@pytest.fixture
def painted(avatar):
    texture = torch.randint(256, (16, 16, 3), dtype=torch.uint8)
    return replace(
        avatar, texture=texture, colours=torch.randint(256, (53386, 3), dtype=torch.uint8)
    )


@pytest.fixture
def motion(tmp_path):
    write_bvh(path := tmp_path / 'a "b" <c>\n.bvh', skeleton())
    return Motion.load(path)


def test_a_glb_skins_as_we_do(painted, motion, tmp_path):
    painted.save(path := tmp_path / "a.glb", motion)
    player, (weights, joints) = Player(path), top_four(painted.weights)
    four = replace(
        painted, weights=torch.zeros_like(painted.weights).scatter_add(1, joints, weights)
    )
    origins = player.attributes["_TEMPLATE_INDEX"][:, 0].astype(int)
    assert origins[:53386].tolist() == list(range(53386))
    assert [node["name"] for node in player.json["nodes"][:55]] == list(JOINTS)
    assert player.json["animations"][0]["name"] == 'a "b" <c>\n'
    for frame, pose in [(None, ()), *enumerate(zip(*motion.play(painted), strict=True))]:
        found = player.vertices(frame)
        assert np.abs(found - four.pose(*pose).vertices.numpy()[origins]).max() < 1e-5
        dropped = np.linalg.norm(found - painted.pose(*pose).vertices.numpy()[origins], axis=1)
        assert dropped.mean() < 1e-4
    corners = player.read(player.json["meshes"][0]["primitives"][0]["indices"]).reshape(-1, 3)
    assert np.array_equal(origins[corners], painted.faces)
    assert np.allclose(
        player.attributes["TEXCOORD_0"][corners],
        painted.uv[painted.uv_faces].numpy() * (1, -1) + (0, 1),
        atol=1e-6,
    )
    assert np.abs(read_mesh(path).vertices.numpy() - player.vertices()).max() < 1e-5


def test_a_glb_is_in_metres(body, tmp_path):
    mesh, fit = dressed(body, scale=1040, subdivide=False)
    Avatar.rig(mesh, fit, body, unit=1000).save(path := tmp_path / "a.glb")
    assert np.abs(Player(path).vertices()[:13348] - mesh.vertices.numpy() / 1000).mean() < 1e-4


def test_six_joints_become_the_top_four():
    weights, joints = top_four(torch.tensor([[0.05, 0.3, 0.1, 0.05, 0.2, 0.3], [0, 0, 0, 0, 1, 0]]))
    assert dict(zip(joints[0].tolist(), (9 * weights[0]).round().tolist(), strict=True)) == {
        1: 3,
        5: 3,
        4: 2,
        2: 1,
    }
    assert joints[1].tolist() == [4, 0, 0, 0]


@pytest.mark.skipif(not shutil.which("node"), reason="needs node, with gltf-validator on NODE_PATH")
@pytest.mark.parametrize("lacks", [(), ("texture", "uv", "uv_faces"), ("texture", "colours")])
def test_khronos_validator_finds_no_error(painted, motion, tmp_path, lacks):
    if subprocess.run(["node", "-e", "require('gltf-validator')"], capture_output=True).returncode:
        pytest.skip("gltf-validator is not on NODE_PATH")
    replace(painted, **dict.fromkeys(lacks)).save(
        path := tmp_path / "a.glb", None if lacks else motion
    )
    script = (
        "require('gltf-validator').validateBytes(new Uint8Array(fs.readFileSync(process.argv[1])))"
        ".then(report => console.log(JSON.stringify(report.issues)))"
    )
    issues = json.loads(subprocess.check_output(["node", "-e", script, path]))
    assert (issues["numErrors"], issues["numWarnings"]) == (0, 0), issues["messages"][:3]


@pytest.mark.parametrize("name", ["a.ply", "a.OBJ", "-zoë's #1\nv 1 2 3.obj"])
def test_obj_and_ply_keep_the_templates_order(painted, tmp_path, name):
    painted.save(path := tmp_path / name)
    found = trimesh.load_mesh(path, process=False, maintain_order=True)
    for mesh in (found, read_mesh(path)):
        assert np.array_equal(mesh.faces, painted.faces)
        assert np.abs(np.asarray(mesh.vertices) - painted.pose().vertices.numpy()).max() < 1e-6
    if name.endswith("ply"):
        assert np.array_equal(found.visual.vertex_colors[:, :3], painted.colours)
    else:
        assert np.array_equal(found.visual.material.image, painted.texture)


def test_a_gif_moves_and_a_notebook_shows_a_picture(painted, motion, tmp_path):
    painted.save(path := tmp_path / "a.gif", motion)
    with Image.open(path) as gif:
        first = np.array(gif.convert("L"))
        gif.seek(2)
        assert (gif.n_frames, gif.info["duration"]) == (3, 80)
        assert 0.02 < (np.array(gif.convert("L")) != first).mean() < 0.6
    assert painted._repr_png_().startswith(b"\x89PNG")
