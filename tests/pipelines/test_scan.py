import numpy as np
import pytest
import torch
import trimesh
from scipy.spatial.transform import Rotation

from topofast import InputError, Mesh, ReconstructionError, fit_body, metrics, register_scan
from topofast.training.people.generator import People
from topofast.training.people.poses import Poses


@pytest.fixture(scope="module")
def subject():
    rng = np.random.default_rng(11)
    pose = Poses().draw(rng)
    return People().person(rng, pose), pose


def assert_fits(result, scan, true_body, body, unit=1.0):
    assert metrics.outer_chamfer(result.mesh, scan) < 0.004 * unit
    misses = body.joints((result.body.vertices - true_body).float())[:22].norm(dim=1)
    assert misses.max() < 0.08 * unit
    assert misses.mean() < 0.03 * unit
    torch.testing.assert_close(result.fit.mesh(body).vertices, result.body.vertices)


@pytest.mark.parametrize(
    ("unit", "angles", "spoil"),
    [
        (1, (0, 0, 0), lambda faces: faces),
        (1000, (0, 180, 90), lambda faces: faces.flip(1)),  # Z up, and facing away.
        (100, (0, 70, 180), lambda faces: faces[torch.arange(len(faces)) // 8 % 40 > 0]),
        (1, (40, 20, 35), lambda faces: torch.cat([faces, faces])),
    ],
)
def test_any_unit_frame_and_flaw(subject, body, unit, angles, spoil):
    person, _ = subject
    turn = torch.tensor(Rotation.from_euler("zyx", angles, degrees=True).as_matrix()).float()

    def placed(vertices):
        return unit * (vertices @ turn.T + torch.tensor([30.0, -7, 12]))

    scan = Mesh(placed(person.dressed.vertices), spoil(person.dressed.faces))
    assert_fits(result := register_scan(scan), scan, placed(person.body), body, unit)
    assert result.avatar.unit == unit
    assert (result.avatar.pose().vertices - result.mesh.vertices).norm(dim=1).max() < 1e-4 * unit


@pytest.mark.parametrize("angles", [(0, 0, 0), (0, 50, 90)])
def test_known_parameters_need_no_network(subject, body, angles, tmp_path):
    person, pose = subject
    turn = torch.tensor(Rotation.from_euler("zyx", angles, degrees=True).as_matrix()).float()
    scan = trimesh.Trimesh(person.dressed.vertices @ turn.T, person.dressed.faces, process=False)
    result = register_scan(scan, body=body, init={"pose": pose}, pretrained=tmp_path)
    assert_fits(result, Mesh(scan.vertices, scan.faces), person.body @ turn.T, body)


def test_no_toes_show_on_a_shoe(body):
    bare = body()
    feet = [bare.vertices[body.region(f"{side}_ankle")] for side in ("left", "right")]
    shoes = [trimesh.PointCloud(1.15 * (f - f.mean(0)) + f.mean(0)).convex_hull for f in feet]
    scan = trimesh.util.concatenate([trimesh.Trimesh(bare.vertices, bare.faces), *shoes])
    found = register_scan(scan, init={}).mesh.vertices[: len(bare.vertices)]
    toes = found[body.region("left_foot")].numpy()
    misses = metrics.distances(toes, Mesh(shoes[0].vertices, shoes[0].faces))
    assert np.quantile(misses, 0.9) < 5e-4


def test_loose_shells_are_ignored(subject, body):
    person, _ = subject
    scan = trimesh.Trimesh(person.dressed.vertices, person.dressed.faces, process=False)
    for place in ((3, 0, 0), (0, -1.6, 0.5), (0.7, 0.9, -0.6)):
        scan += trimesh.creation.icosphere(2, 0.06).apply_translation(place)
    with torch.autocast("cpu"):
        result = register_scan(scan)
    assert_fits(result, person.dressed, person.body, body)


def test_a_body_is_found_in_a_field(subject, body):
    from topofast.training.people.generator import occupancy

    person, _ = subject
    fit = fit_body(
        body, lambda points: occupancy(person.dressed, points.numpy()), bounds=(-1.2, 1.2)
    )
    assert body.joints(fit.mesh(body).vertices - person.body)[:22].norm(dim=1).mean() < 0.03


def test_a_rigged_textured_glb_gives_its_colours(data):
    result = register_scan(data / "valid-avatars/Asian_M_2_Medi.glb")
    x, y, _ = result.mesh.vertices.T
    coat, trousers = (
        result.avatar.colours[(x.abs() < 0.2) & ((y - at).abs() < 0.05)] for at in (1.1, 0.3)
    )
    assert coat.median() > 200 > 50 > trousers.median()


def test_artists_scans(data, body):
    for path in sorted((data / "scans").glob("*.ply")):
        result, scan = register_scan(path), trimesh.load_mesh(path)
        assert metrics.outer_chamfer(result.mesh, Mesh(scan.vertices, scan.faces)) < 0.004
        assert body.joints(result.body.vertices.float())[20, 0] > 0.3  # The left wrist.


@pytest.mark.parametrize(
    "thing",
    [
        trimesh.creation.icosphere(3),
        trimesh.creation.box((1, 2, 0.5)),
        trimesh.creation.cylinder(0.15, 1.8),
        trimesh.creation.torus(1, 0.1),
    ],
)
def test_what_is_no_person_is_refused(thing):
    with pytest.raises(ReconstructionError, match="person"):
        register_scan(thing)


def test_bad_scans_name_their_cause(tmp_path):
    trimesh.PointCloud(np.random.default_rng(0).random((9, 3))).export(tmp_path / "cloud.ply")
    (tmp_path / "nan.obj").write_text("v 0 0 nan\nv 1 0 0\nv 0 1 0\nf 1 2 3\n")
    (tmp_path / "text.ply").write_text("not a mesh")
    for arguments, cause in [
        ((tmp_path / "cloud.ply",), r"cloud\.ply.*point cloud"),
        ((tmp_path / "nan.obj",), r"nan\.obj.*NaN"),
        ((tmp_path / "text.ply",), r"text\.ply"),
        ((Mesh(np.zeros((3, 3)), np.zeros((0, 3), int)),), "no faces"),
        ((trimesh.creation.box(), None, np.zeros(5)), "init must be"),
    ]:
        with pytest.raises(InputError, match=cause):
            register_scan(*arguments)
