from pathlib import Path

import igl
import numpy as np
import pytest
import torch
import trimesh
from PIL import Image

from tests.bodies import other_body
from tests.motions import skeleton, write_bvh
from topofast import Body, InputError
from topofast.geometry.crop import Crop
from topofast.training.dataset import Recipe, Samples, prepare
from topofast.training.people.generator import People, occupancy
from topofast.training.people.poses import Poses


@pytest.fixture(params=["procedural", "assets"])
def people(request):
    return People(request.getfixturevalue("data") if request.param == "assets" else None)


def test_a_samples_arrays_agree_with_each_other(people):
    rng = np.random.default_rng(0)
    for sample in (
        view
        for _ in range(3)
        for view in people.samples(rng, people.person(rng), 128, 800, views=2)
    ):
        mask, normals = sample["mask"], sample["normals"] / 127

        def in_mask(points, mask=mask):
            x, y = ((points[:, :2] * (1, -1) + 1) * 127 / 2).round().astype(int).clip(0, 127).T
            return mask[y, x].mean()

        assert in_mask(sample["points"][sample["inside"]]) > 0.93
        assert in_mask(sample["body"]) > 0.75
        assert 0.2 < sample["inside"].mean() < 0.6
        assert np.median(np.linalg.norm(normals[mask], axis=1)) == pytest.approx(1, abs=0.01)
        assert not sample["image"][~mask].any()
        crop = Crop.around(*Image.fromarray(mask).getbbox())
        assert [crop.x, crop.y, crop.radius] == pytest.approx([63.5] * 3, abs=4)


def test_clothes_cover_the_body_and_stay_near_it(people):
    rng = np.random.default_rng(1)
    body = people.body
    for _ in range(6):
        person = people.person(rng, pose=np.zeros((55, 3)))
        assert occupancy(person.dressed, body.joints(person.body)[:10].numpy()).all()
        squares, *_ = igl.point_mesh_squared_distance(
            person.dressed.vertices.double().numpy(),
            person.body.double().numpy(),
            body.faces.numpy(),
        )
        assert 0.005 < squares.max() ** 0.5 < 0.3


def test_held_out_clips_never_reach_training(tmp_path):
    clips = np.arange(20)
    poses = np.zeros((20, 22, 3))
    poses[:, 3, 0] = np.where(clips % 10 == 9, 2, -2)
    np.savez(
        path := tmp_path / "a.npz", poses=poses, clip=clips, clip_names=[f"walk/{c}" for c in clips]
    )
    for held_out, mark in ((False, -2), (True, 2)):
        source, rng = Poses(path, held_out), np.random.default_rng(0)
        marks = {round(source.draw(rng)[3, 0]) for _ in range(50)}
        assert marks == {0, mark}


def test_held_out_suits_never_reach_training(data):
    seen, unseen = (
        {suit.name for suit in People(data, held_out).wardrobe.suits} for held_out in (False, True)
    )
    assert (len(seen), len(unseen), len(seen | unseen)) == (10, 2, 12)


def test_poses_come_from_a_folder_of_motions(tmp_path):
    (tmp_path / "ACCAD").mkdir()
    poses = np.zeros((90, 156))
    poses[:, 0], poses[:, 9] = np.pi / 2, 2
    np.savez(tmp_path / "ACCAD/a_poses.npz", poses=poses, mocap_framerate=120)
    np.savez(tmp_path / "ACCAD/shape.npz", betas=np.zeros(16))
    write_bvh(tmp_path / "b.bvh", skeleton())
    with pytest.warns(UserWarning, match=r"shape\.npz.*no poses"):
        source, rng = Poses(tmp_path), np.random.default_rng(0)
    captured = [pose for pose in (source.draw(rng) for _ in range(40)) if pose[3, 0] > 1.8]
    assert captured
    assert np.abs([pose[0] for pose in captured]).max() < 0.2  # They were stood upright.


def test_another_body_is_dressed_in_its_own_topology(tmp_path):
    np.savez(path := tmp_path / "a.npz", **other_body(24, faces=3000))
    people, rng = People(body=Body.load(path)), np.random.default_rng(0)
    (sample,) = people.samples(rng, people.person(rng), 64, 400)
    assert len(sample["body"]) == len(people.body.template)
    assert abs(people.body.joints(torch.from_numpy(sample["body"]).float())[0, 2]) < 0.02
    assert 0.2 < sample["inside"].mean() < 0.6


def test_scans_become_samples_and_a_bad_one_is_reported(tmp_path):
    (scans := tmp_path / "scans").mkdir()
    person = People().person(np.random.default_rng(11), Poses().draw(np.random.default_rng(11)))
    z_up = 100 * person.dressed.vertices[:, [2, 0, 1]].numpy()
    trimesh.Trimesh(z_up, person.dressed.faces, vertex_colors=(255, 0, 0), process=False).export(
        scans / "a.ply"
    )
    np.savez(scans / "a.npz", shape=person.shape, pose=person.pose)
    (scans / "b.obj").write_text("text")
    good, bad = prepare(tmp_path / "out", Recipe(None, 64, 400, views=6, scans=scans), 2)
    assert (good, "b.obj" in str(bad)) == (None, True)
    found = Samples(tmp_path / "out").read(range(6), "image", "mask", "body")
    red, green, _ = found["image"][found["mask"]].float().median(0).values
    assert red > 2 * green
    joints = Body.load().joints(found["body"])
    assert (joints[:, 15, 1] - joints[:, 7, 1]).min() > 1  # The head is above the ankle.


def test_a_data_set_is_the_same_however_it_was_made(tmp_path):
    recipe = Recipe(None, size=32, points=64, views=2)
    list(prepare(tmp_path / "resumed", recipe, people=1))
    list(prepare(tmp_path / "resumed", recipe, people=2))
    list(prepare(tmp_path / "parallel", recipe, people=2, workers=2))
    a, b = (Samples(tmp_path / name).read(range(4), "body") for name in ("resumed", "parallel"))
    torch.testing.assert_close(a, b, atol=1e-3, rtol=0)
    assert len({float(body.sum()) for body in a["body"]}) == 4


def test_studio_pictures_are_level_and_join_the_others(tmp_path):
    for studio in (False, True):
        list(prepare(tmp_path, Recipe(None, 64, 64, views=3, studio=studio), people=1))
    samples = Samples(tmp_path)
    assert ["studio" in path.name for path in samples.paths] == 3 * [False] + 3 * [True]
    found = samples.read(range(3, 6), "body", "mask", "normals")
    assert torch.equal(found["mask"], found["normals"].any(-1).bool())
    # To a level camera, each vertex is as high from every side.
    assert torch.corrcoef(found["body"][..., 1]).min() > 0.9995


def test_a_sample_of_format_version_1_opens():
    names = "image", "mask", "normals", "body", "points", "inside"
    found = Samples(Path(__file__).with_name("version1")).read([0], *names)
    assert (found["mask"].sum(), found["inside"].sum()) == (1059, 90)
    assert found["body"][0, 0].tolist() == pytest.approx([0.1953, 0.2732, 0.8525], abs=1e-4)


def test_bad_folders_are_refused(tmp_path):
    with pytest.raises(InputError, match="topofast prepare"):
        Samples(tmp_path)
    with pytest.raises(InputError, match="does not exist"):
        list(prepare(tmp_path / "out", Recipe(tmp_path / "none", 32, 64), people=1))
    assert not list(tmp_path.iterdir())
    np.savez(tmp_path / "a.npz", format_version=2)
    with pytest.raises(InputError, match="version 2"):
        Samples(tmp_path).read([0], "body")
