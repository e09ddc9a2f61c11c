import io
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from tests.training.test_stages import NARROW
from topofast import InputError, Mesh, ReconstructionError, Reconstructor
from topofast.body.skeleton import JOINTS
from topofast.geometry.raycast import Scene
from topofast.io.checkpoint import read_checkpoint, write_checkpoint
from topofast.pipelines.models import SHIPPED, PaperModel
from topofast.pipelines.reconstruct import STAGES
from topofast.register.details import Details
from topofast.training.people.generator import People

EXAMPLE = Path(__file__).parents[2] / "examples" / "person.png"
COCO = [
    f"{side}_{joint}"
    for joint in ("shoulder", "elbow", "wrist", "hip", "knee", "ankle")
    for side in ("left", "right")
]


def test_the_result_stands_in_metres_on_its_own_field(model, example, body, monkeypatch):
    assert example.mesh.vertices.shape == (53386, 3)
    assert not example.mesh.vertices.requires_grad
    standing = example.fit.scale * body(example.fit.shape).vertices[:, 1]
    assert standing.max() - standing.min() == pytest.approx(1.8, abs=1e-3)
    assert example.body.vertices[:, 1].min() == pytest.approx(0, abs=1e-5)
    assert example.mesh.vertices[:, 1].max() == pytest.approx(1.8, abs=0.1)
    assert example.joints["left_shoulder"][0] > example.joints["right_shoulder"][0]
    assert example.field(example.joints["pelvis"]) > 0.9
    assert tuple(example.timings) == STAGES

    def off_surface(vertices):
        return (example.field(vertices[:13348][~body.pinned]) - 0.5).abs().mean()

    # The outline and the folds move it off the field again, by some millimetres.
    assert off_surface(example.mesh.vertices) < 0.4 * off_surface(example.body.vertices)
    assert example.registration.converged
    monkeypatch.setattr(Details, "__call__", lambda _, mesh, *__: 0 * mesh.vertices)
    plain = model(EXAMPLE, height=1.8).mesh
    assert off_surface(plain.vertices) < 0.15 * off_surface(example.body.vertices)


def test_the_mesh_fills_the_outline_and_its_texture_gives_the_photo_back(example):
    photo = np.array(Image.open(EXAMPLE)) / 255
    pixels = example.to_pixels(example.mesh.vertices) * torch.tensor([2, -2]) / 511 + torch.tensor(
        [-1, 1]
    )
    hits = Scene(
        Mesh(torch.cat([pixels, example.mesh.vertices[:, 2:]], 1), example.mesh.faces)
    ).look(512)
    mask, render = (
        photo[..., 3] > 0.5,
        hits.image(example.avatar.paint.colours(hits.face, hits.weights)),
    )
    assert (hits.mask & mask).sum() / (hits.mask | mask).sum() > 0.94
    assert np.abs(render - photo[..., :3])[mask & hits.mask].mean() < 0.02
    assert (example.avatar.pose().vertices - example.mesh.vertices).norm(dim=1).max() < 1e-4
    assert Image.open(io.BytesIO(example._repr_png_())).width > 1000


def test_a_large_photo_with_a_small_person_off_centre(model, example):
    photo = Image.new("RGBA", (8000, 6000))
    photo.paste(Image.open(EXAMPLE).resize((1536, 1536)), (6000, 300))
    found = model(photo, height=1.8)
    there, here = (result.to_pixels(result.joints["head"]) for result in (found, example))
    assert (there - 3 * here).tolist() == pytest.approx([6001, 301], abs=9)


def test_the_papers_method_moves_the_decoders_mesh_in_depth_alone(model, example, body):
    result = model(EXAMPLE, height=1.8, method="paper")
    offsets = result.mesh.vertices[:13348] - result.decoded.vertices
    assert offsets[:, :2].abs().max() < 1e-6 < 0.005 < offsets[~body.pinned, 2].abs().mean()
    assert torch.equal(result.mesh.faces, example.mesh.faces)


def test_an_unseen_generated_person_is_found(model, body):
    errors, people = [], People()
    for seed in range(4):
        (sample,) = people.samples(
            rng := np.random.default_rng([7, seed]), people.person(rng), 256, 8
        )
        result = model(sample["image"], sample["mask"])
        truth = body.joints(torch.from_numpy(sample["body"]).float())[:22, :2]
        found = result.to_pixels(torch.stack([result.joints[name] for name in JOINTS[:22]]))
        errors.append((found - (truth * torch.tensor([1, -1]) + 1) * 255 / 2).norm(dim=1).mean())
    assert np.median(errors) < 0.04 * 230


def test_real_photos_give_their_own_poses_on_the_same_faces(model, example, data):
    errors = []
    for photo in json.loads((data / "photos/annotations.json").read_text()):
        result = model(data / f"photos/{photo['id']}.jpg", data / f"photos/{photo['id']}_mask.png")
        assert torch.equal(result.mesh.faces, example.mesh.faces)
        keypoints = torch.tensor(photo["keypoints"]).view(17, 3)[5:]
        found = result.to_pixels(torch.stack([result.joints[name] for name in COCO]))
        errors.append(
            ((found - keypoints[:, :2]).norm(dim=1) / photo["bbox"][3])[keypoints[:, 2] > 0]
        )
    assert torch.cat(errors).median() < 0.04


def test_placement_and_hidden_colours_make_no_difference(model, example):
    pixels = np.array(Image.open(EXAMPLE))
    pixels[pixels[..., 3] == 0, :3] = 200
    moved = model(np.pad(pixels, ((40, 300), (2000, 7), (0, 0))), height=1.8)
    torch.testing.assert_close(moved.body.vertices, example.body.vertices, atol=1e-4, rtol=0)
    shift = moved.to_pixels(moved.joints["head"]) - example.to_pixels(example.joints["head"])
    assert shift.tolist() == pytest.approx([2000, 40], abs=0.1)


def test_a_person_cut_off_gives_a_warning(model):
    with pytest.warns(UserWarning, match="cut off"):
        model(np.array(Image.open(EXAMPLE))[:-60])


def test_bad_arguments_name_their_cause(model, tmp_path):
    speck = np.zeros((99, 99), bool)
    speck[50, 50] = True
    for call, cause in [
        (lambda: model(EXAMPLE, height=175), "metres"),
        (lambda: model(np.zeros((99, 99, 3)), speck), "too small"),
        (lambda: Reconstructor.load(EXAMPLE), r"person\.png as a topofast checkpoint"),
        (lambda: Reconstructor.load(device="abacus"), "'abacus'"),
        (lambda: Reconstructor.load(pretrained=tmp_path), "dinov2-small lacks"),
    ]:
        with pytest.raises(InputError, match=cause):
            call()


@pytest.mark.parametrize(("bias", "state"), [(-1e4, "empty"), (1e4, "full")])
def test_a_field_without_a_surface_is_an_error(tmp_path, bias, state):
    tensors, about = read_checkpoint(SHIPPED)
    tensors["mlp.layers.3.bias"].fill_(bias)
    write_checkpoint(tmp_path / "a.safetensors", tensors, about)
    with pytest.raises(ReconstructionError, match=state):
        Reconstructor.load(tmp_path / "a.safetensors")(EXAMPLE)


def test_a_paper_checkpoint_runs_through_the_same_pipeline(body, example, tmp_path):
    paper = PaperModel(NARROW, body)
    paper.autoencoder.calibrate(body.template + 0.002 * torch.randn(4, 1, 3))
    paper.mlp.layers[-1].weight.data[0, -1] = 1  # Depth decides, so there is a surface.
    paper.save(tmp_path / "paper.safetensors")
    loaded = Reconstructor.load(tmp_path / "paper.safetensors")
    assert loaded.model.config == NARROW
    torch.testing.assert_close(loaded.model.state_dict(), paper.state_dict(), atol=0, rtol=0)
    assert torch.equal(loaded(EXAMPLE).mesh.faces, example.mesh.faces)
