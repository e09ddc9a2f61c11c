import json

import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from transformers import Dinov2Model

from tests.fields import diamond
from topofast import Camera, InputError, PixelAlignedField, nn
from topofast.io.pretrained import pretrained
from topofast.nn.backbone import Backbone
from topofast.nn.markers import Votes
from topofast.nn.patches import TAPS, describe, imagenet
from topofast.nn.stick_figure import draw_sticks
from topofast.pipelines.models import load_backbone


def count(module):
    return sum(parameter.numel() for parameter in module.parameters())


def test_the_networks_have_the_papers_sizes():
    with torch.device("meta"):
        generator, encoder = nn.GlobalGenerator(), nn.StackedHourglass()
        assert generator(torch.empty(1, 3, 512, 512)).shape == (1, 3, 512, 512)
        maps, pooled = encoder(torch.empty(1, 6, 512, 512))
        assert nn.LatentRegressor()(pooled).shape == (1, 128)
    assert round(count(generator) / 1e6) == 182
    assert round(count(encoder) / 1e6, 1) == 14.4
    assert [tuple(m.shape) for m in maps] == 4 * [(1, 256, 256, 256)]
    shapes = [tuple(layer.weight.shape) for layer in nn.OccupancyMLP().layers]
    assert shapes == [(1024, 257), (512, 1024), (256, 769), (128, 513), (1, 385)]


def test_the_hourglass_has_the_convolutions_of_pifu(data):
    keys = json.loads((data / "pifu-parity/keys.json").read_text())
    theirs = [shape for key, shape in keys.items() if len(shape) == 4 and "image_filter" in key]
    with torch.device("meta"):
        ours = [list(p.shape) for p in nn.StackedHourglass(3).parameters() if p.ndim == 4]
    assert sorted(ours) == sorted(theirs)


@pytest.mark.parametrize("shape", [(3,), (0, 3), (5, 3), (2, 4, 3)])
def test_a_field_takes_points_of_any_shape(shape):
    points = torch.rand(shape) * 2.4 - 1.2
    logits = 20 * (0.7 - points.abs().sum(-1))
    expected = logits.sigmoid() * (points[..., :2].abs() <= 1).all(-1)
    torch.testing.assert_close(diamond(0.7)(points), expected)
    torch.testing.assert_close(diamond(0.7)(points.double().numpy()), expected)


def test_a_batch_of_fields_is_each_of_them():
    features, points, mlp = (
        torch.randn(3, 4, 6, 5),
        torch.randn(3, 20, 3),
        nn.OccupancyMLP((5, 9, 1), (1,)),
    )
    matrices = torch.eye(4) * (1 + torch.rand(3, 1, 4))
    together = PixelAlignedField(features, mlp, Camera(matrices), 2.0).logits(points)
    for i in range(3):
        alone = PixelAlignedField(features[i], mlp, Camera(matrices[i]), 2.0).logits(points[i])
        torch.testing.assert_close(together[i], alone)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: nn.OccupancyMLP((5, 9, 1)), "skips must be layers from 1 to 1"),
        (
            lambda: PixelAlignedField(torch.zeros(3, 4, 4), diamond(1).mlp, diamond(1).camera),
            "3 channels",
        ),
        (lambda: PixelAlignedField(torch.zeros(1, 4, 4), diamond(1).mlp, torch.eye(4)), "Camera"),
        (lambda: diamond(1)(torch.zeros(3, 8)), r"not \(3, 8\)"),
        (lambda: nn.ChebConv(3, 4)(torch.zeros(3, 3), torch.tensor([[0, 1, 2]])), "Topology"),
    ],
)
def test_bad_arguments_name_their_cause(make, cause):
    with pytest.raises(InputError, match=cause):
        make()


def test_a_marker_follows_the_stronger_of_two_peaks():
    centres = torch.tensor([[[-0.4, 0], [0.4, 0], [0.42, 0], *[[0.9, 0.9]] * 3]])
    logits, steps = torch.tensor([0.9, 1, 1, -9, -9, -9]).view(1, 6, 1), torch.zeros(1, 6, 3, 1)
    steps[0, 1:3, 2] = 0.5
    votes = Votes(centres, logits, steps, torch.zeros(1, 3))
    assert votes.markers()[0, 0].tolist() == pytest.approx([0.41, 0, 0.1], abs=1e-3)


def test_a_stick_gives_its_distance_and_depth():
    stick = torch.tensor([[0.0, 0, 0], [1, 0, 2]])[None, None]
    distance, depth = draw_sticks(stick, torch.tensor([[-0.4, 0.5, 1.4]]), torch.tensor([0.3]))
    assert distance.flatten().tolist() == pytest.approx([0.5, 0.3, 0.5], abs=1e-3)
    assert depth.flatten().tolist() == pytest.approx([0, 1, 2], abs=1e-3)


@pytest.fixture(scope="module")
def dinov2():
    return Dinov2Model.from_pretrained("facebook/dinov2-small").eval().requires_grad_(False)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 0.03)])
def test_the_backbone_is_the_published_one(dinov2, dtype, tolerance):
    with pretrained("facebook/dinov2-small", None) as place:
        weights = load_file(place / "model.safetensors")
    backbone = Backbone(dinov2.config.to_dict(), weights, (1,), dtype)
    # At the size that it was trained at, each patch has a position of its own in the table.
    image = imagenet(F.interpolate(torch.rand(1, 3, 20, 20), 518, mode="bilinear"))
    ticks = (torch.arange(37) + 0.5) * 2 / 37 - 1
    (found,) = backbone(
        F.unfold(image, 14, stride=14).mT, torch.cartesian_prod(ticks, ticks).flip(1)[None]
    )
    expected = dinov2(image, output_hidden_states=True).hidden_states[2][:, 1:]
    assert (found - expected).norm() < tolerance * expected.norm()


def test_patches_are_those_of_the_backbones_own_embedding(dinov2):
    backbone = load_backbone("facebook/dinov2-small", None, torch.device("cpu"))
    image = F.interpolate(torch.rand(1, 3, 9, 9), 140, mode="bilinear") * 2 - 1
    found = describe(backbone, image, torch.ones(1, 140, 140, dtype=torch.bool))
    width = float(found.places[0, 0, 2])
    assert found.places[0, :, :2].abs().max() == pytest.approx(1 - width / 2, abs=0.01)

    # With the whole crop covered, the grid is 11 x 11, and all but nine patches are kept.
    whole = F.interpolate(imagenet(image / 2 + 0.5), 14 * round(2 / width), mode="bilinear")
    tokens = dinov2(whole, output_hidden_states=True).hidden_states[TAPS[0] + 1][0, 1:]
    column, row = ((found.places[0, :, :2] * torch.tensor([1, -1]) + 1) / width).long().T
    expected = F.layer_norm(tokens, (384,))[row * round(2 / width) + column]
    assert F.cosine_similarity(found.descriptors[0, :, :384], expected).median() > 0.95
