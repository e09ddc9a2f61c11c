import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from tests.training.test_stages import NARROW
from topofast import InputError, ReconstructionError, Reconstructor
from topofast.body.skeleton import JOINTS
from topofast.io.checkpoint import read_checkpoint, write_checkpoint
from topofast.pipelines.models import SHIPPED, PaperModel
from topofast.pipelines.reconstruct import STAGES
from topofast.training.people.generator import People

EXAMPLE = Path(__file__).parents[2] / "examples" / "person.png"
COCO = [
    f"{side}_{joint}"
    for joint in ("shoulder", "elbow", "wrist", "hip", "knee", "ankle")
    for side in ("left", "right")
]


@pytest.fixture(scope="module")
def model():
    return Reconstructor.load()


@pytest.fixture(scope="module")
def example(model):
    return model(EXAMPLE, height=1.8)


def test_the_result_stands_in_metres_on_its_own_field(example, body):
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

    assert off_surface(example.mesh.vertices) < 0.3 * off_surface(example.body.vertices)
    assert example.registration.converged


def test_the_papers_method_moves_the_decoders_mesh_in_depth_alone(model, example, body):
    result = model(EXAMPLE, height=1.8, method="paper")
    offsets = result.mesh.vertices[:13348] - result.decoded.vertices
    assert offsets[:, :2].abs().max() < 1e-6 < 0.005 < offsets[~body.pinned, 2].abs().mean()
    assert torch.equal(result.mesh.faces, example.mesh.faces)


def test_an_unseen_generated_person_is_found(model, body):
    errors = []
    for seed in range(4):
        (sample,) = People().samples(np.random.default_rng([7, seed]), 256, 8)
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
    assert torch.cat(errors).median() < 0.06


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
        (lambda: Reconstructor.load(backbone=tmp_path), "backbone"),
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
