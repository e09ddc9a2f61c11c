import json
import struct
import zipfile

import numpy as np
import pytest
import trimesh
from PIL import Image

from topofast import InputError, Mesh, Motion, metrics
from topofast.io.images import read_person
from topofast.io.meshes import read_mesh, read_painted, write_mesh
from topofast.io.obj import write_obj

BOX = trimesh.creation.box((1, 2, 3))


def colours_of(path):
    mesh, paint = read_painted(path)
    return paint.colours(
        np.arange(len(mesh.faces)), np.full((len(mesh.faces), 3), 1 / 3, np.float32)
    )


@pytest.mark.parametrize(("name", "write"), [("a.ply", write_mesh), ("a.OBJ", write_obj)])
@pytest.mark.parametrize("seed", range(4))
def test_coincident_and_unused_vertices_survive(tmp_path, name, write, seed):
    rng = np.random.default_rng(seed)
    mesh = Mesh(rng.normal(size=(20, 3))[rng.integers(20, size=40)], rng.integers(2, 38, (30, 3)))
    write(path := tmp_path / name, mesh)
    found = read_mesh(path)
    assert found.faces.tolist() == mesh.faces.tolist()
    assert found.vertices.numpy() == pytest.approx(mesh.vertices.numpy(), abs=1e-7)


def quads(path):
    corners = [f"v {x} {y} {z}" for x in (-0.5, 0.5) for y in (-1, 1) for z in (-1.5, 1.5)]
    rings = (0, 1, 3, 2), (4, 6, 7, 5), (0, 4, 5, 1), (2, 3, 7, 6), (0, 2, 6, 4), (1, 5, 7, 3)
    faces = ["f " + " ".join(f"{i - 8}/-1" for i in ring) for ring in rings]
    lines = ["\ufeffmtllib gone.mtl", *corners, "vt 0 0", "usemtl cloth", *faces]
    path.write_text("\n".join(lines), "utf-8", newline="\r\n")


def scene(path):
    move = trimesh.transformations.random_rotation_matrix(
        np.array([0.1, 0.5, 0.9]), translate=3
    ) @ np.diag([2, 2, 2, 1])
    whole = trimesh.Scene()
    for half in np.split(np.arange(12), 2):
        whole.add_geometry(
            BOX.submesh([half])[0].apply_transform(np.linalg.inv(move)), transform=move
        )
    whole.export(path)


@pytest.mark.parametrize("read", [read_mesh, lambda path: read_painted(path)[0]])
@pytest.mark.parametrize(
    ("name", "write"),
    [
        ('zoë\'s "a" b.obj', quads),
        ("a.ply", BOX.export),
        ("a.ply", lambda path: BOX.export(path, encoding="ascii")),
        ("a.STL", BOX.export),
        ("a.stl", lambda path: BOX.export(path, "stl_ascii")),
        ("a.glb", scene),
    ],
)
def test_every_way_to_save_a_box(tmp_path, name, write, read):
    write(path := tmp_path / name)
    mesh = read(path)
    assert metrics.chamfer(mesh, Mesh(BOX.vertices, BOX.faces)) < 1e-5
    assert trimesh.Trimesh(mesh.vertices, mesh.faces).volume == pytest.approx(6, abs=1e-4)


@pytest.mark.parametrize(
    ("kind", "old", "new"),
    [
        ("obj", b"\nf 5", b"\n  f 5"),
        ("obj", b"\nv 0.5", b"\n\tv 0.5"),
        ("obj", b"\n", b" # 1 2 3\n"),
        ("obj", b"\n", b"\r"),
        ("obj", b"#", b"# Cr\xe9\xe9"),
        ("ply", b"comment", b"comment Cr\xe9\xe9"),
    ],
)
def test_text_as_other_programs_write_it(tmp_path, kind, old, new):
    BOX.export(path := tmp_path / f"a.{kind}")
    assert old in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(old, new))
    mesh = read_mesh(path)
    assert mesh.vertices[mesh.faces].tolist() == BOX.triangles.tolist()


@pytest.mark.parametrize(("name", "options"), [("a.ply", {"encoding": "ascii"}), ("a.off", {})])
def test_a_text_file_that_is_cut_off_is_refused(tmp_path, name, options):
    BOX.export(path := tmp_path / name, **options)
    path.write_text("\n".join(path.read_text().strip().splitlines()[:-3]))
    with pytest.raises(InputError, match="cut off after 9 of its 12 faces"):
        read_mesh(path)
    path.write_text("")
    with pytest.raises(InputError, match="it is empty"):
        read_mesh(path)


def test_negative_indices_count_back_from_their_own_line(tmp_path):
    parts = (f"v\t0 0 {z}\nv 1 0 {z}\nv 0 1 {z}\nf -3 -2 -1\n" for z in (0, 5))
    (path := tmp_path / "a.obj").write_text("".join(parts), "utf-8-sig")
    for mesh in (read_mesh(path), read_painted(path)[0]):
        assert mesh.vertices[mesh.faces, 2].tolist() == [[0] * 3, [5] * 3]


@pytest.mark.parametrize("name", ["a.obj", "a.glb"])
def test_textures_are_the_right_way_up(tmp_path, name):
    picture = Image.fromarray(np.uint8([[(255, 0, 0)] * 4] * 2 + [[(0, 0, 255)] * 4] * 2))
    visual = trimesh.visual.TextureVisuals([(0.5, 0.8)] * 3 + [(0.5, 0.2)] * 3, image=picture)
    trimesh.Trimesh(BOX.vertices[:6], [(0, 1, 2), (3, 4, 5)], visual=visual, process=False).export(
        tmp_path / name
    )
    assert colours_of(tmp_path / name) == pytest.approx(np.array([(1, 0, 0), (0, 0, 1)]), abs=0.01)


def test_vertex_colours_and_none(tmp_path):
    trimesh.Trimesh(BOX.vertices, BOX.faces, vertex_colors=[51, 102, 255]).export(
        tmp_path / "a.ply"
    )
    assert colours_of(tmp_path / "a.ply")[0] == pytest.approx([0.2, 0.4, 1])
    quads(tmp_path / "a.obj")
    assert read_painted(tmp_path / "a.obj")[1] is None


def test_the_distance_to_a_tiny_far_triangle():
    triangle = Mesh(np.array([10.674, 8.612, 0.772]) + 1e-3 * np.eye(3), [(0, 1, 2)])
    assert metrics.distances(np.full((1, 3), 5.0), triangle)[0] == pytest.approx(7.943, abs=2e-3)


def test_what_is_past_a_limit_is_refused_from_its_header(tmp_path):
    (ply := tmp_path / "a.ply").write_text(
        "ply\nformat ascii 1.0\nelement face 3000000000\nend_header\n"
    )
    with open(stl := tmp_path / "a.stl", "wb") as file:
        file.write(bytes(80) + struct.pack("<I", 21_000_000))
        file.truncate(84 + 50 * 21_000_000)
    with open(obj := tmp_path / "a.obj", "wb") as file:
        file.truncate(3 << 30)
    (bvh := tmp_path / "a.bvh").write_text("HIERARCHY\nMOTION\nFrames: 9000000\nFrame Time: 1\n")
    (ppm := tmp_path / "a.ppm").write_text("P6 60000 60000 255\n")
    with zipfile.ZipFile(npz := tmp_path / "a.npz", "w") as archive:
        archive.writestr("poses.npy", b"")
        archive.infolist()[0].file_size = 3 << 30
    accessor = {"componentType": 5126, "type": "VEC3", "count": 3_000_000_000}
    (gltf := tmp_path / "a.gltf").write_text(
        json.dumps({"asset": {"version": "2.0"}, "accessors": [accessor]})
    )
    for read, paths in (
        (read_mesh, (ply, stl, obj, gltf)),
        (Motion.load, (bvh, npz)),
        (read_person, (ppm,)),
    ):
        for path in paths:
            with pytest.raises(InputError, match=rf"{path.name}.*limit"):
                read(path)
