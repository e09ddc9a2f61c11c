import igl
import numpy as np
import pytest
import torch

from topofast import InputError
from topofast.geometry.crop import Crop
from topofast.training.dataset import Recipe, Samples, prepare
from topofast.training.people.generator import People, occupancy
from topofast.training.people.poses import Poses


@pytest.fixture(params=["procedural", "assets"])
def people(request):
    return People(request.getfixturevalue("data") if request.param == "assets" else None)


def test_a_samples_arrays_agree_with_each_other(people):
    rng = np.random.default_rng(0)
    for sample in (view for _ in range(3) for view in people.samples(rng, 128, 800, views=2)):
        mask, normals = sample["mask"], sample["normals"] / 127

        def in_mask(points, mask=mask):
            x, y = ((points[:, :2] * (1, -1) + 1) * 127 / 2).round().astype(int).clip(0, 127).T
            return mask[y, x].mean()

        assert in_mask(sample["points"][sample["inside"]]) > 0.93
        assert in_mask(sample["body"]) > 0.75
        assert 0.2 < sample["inside"].mean() < 0.6
        assert np.median(np.linalg.norm(normals[mask], axis=1)) == pytest.approx(1, abs=0.01)
        assert not sample["image"][~mask].any()
        crop = Crop.around(mask)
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


def test_a_data_set_is_the_same_however_it_was_made(tmp_path):
    recipe = Recipe(None, size=32, points=64, views=2)
    list(prepare(tmp_path / "resumed", recipe, people=1))
    list(prepare(tmp_path / "resumed", recipe, people=2))
    list(prepare(tmp_path / "parallel", recipe, people=2, workers=2))
    a, b = (Samples(tmp_path / name).read(range(4), "body") for name in ("resumed", "parallel"))
    torch.testing.assert_close(a, b, atol=1e-3, rtol=0)
    assert len({float(body.sum()) for body in a["body"]}) == 4


def test_bad_folders_are_refused(tmp_path):
    with pytest.raises(InputError, match="topofast prepare"):
        Samples(tmp_path)
    with pytest.raises(InputError, match="does not exist"):
        list(prepare(tmp_path / "out", Recipe(tmp_path / "none", 32, 64), people=1))
    assert not list(tmp_path.iterdir())
    np.savez(tmp_path / "a.npz", format_version=2)
    with pytest.raises(InputError, match="version 2"):
        Samples(tmp_path).read([0], "body")
