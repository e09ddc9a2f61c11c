import pytest
import torch
import trimesh

from topofast import Mesh, Topology
from topofast.geometry.outline import Outline
from topofast.register.details import Details

BALL = trimesh.creation.icosphere(5, 0.3)
X, Y = torch.meshgrid(torch.linspace(-1, 1, 256), torch.linspace(1, -1, 256), indexing="xy")


def refined(mask, hand=(0, 0, 0.3), normals=None):
    mesh = Mesh(BALL.vertices, BALL.faces)
    hands = (mesh.vertices - torch.tensor(hand)).norm(dim=1) < 0.03
    details = Details(Topology(mesh.faces, len(hands)), torch.zeros_like(hands), hands)
    return mesh.vertices + details(mesh, Outline(mask), normals)


def disc(radius, x=0.0):
    return (X - x).hypot(Y) < radius


@pytest.mark.parametrize("radius", [0.28, 0.34])
def test_the_rim_goes_to_the_outline(radius):
    assert refined(disc(radius))[:, :2].norm(dim=1).max() == pytest.approx(radius, abs=0.008)


def test_a_bulge_is_covered_unless_it_is_fingers_or_across_a_gap():
    bulge, apart = disc(0.3) | disc(0.04, 0.3), disc(0.3) | disc(0.03, 0.37)
    assert refined(bulge)[:, 0].max() > 0.32
    assert refined(bulge, hand=(0.3, 0, 0))[:, 0].max() < 0.31
    assert refined(apart)[:, 0].max() < 0.31


def test_folds_rise_on_the_front_alone():
    heights = (0.09 - X**2 - Y**2).clamp(min=1e-6).sqrt() + 0.004 * (90 * Y).sin()
    down, right = torch.gradient(heights, spacing=2 / 255)
    normals = torch.stack([-right, down, torch.ones_like(X)])
    moves = (refined(disc(0.3), normals=normals) - refined(disc(0.3)))[:, 2]
    _, y, z = torch.tensor(BALL.vertices).float().T
    torch.testing.assert_close(moves[z > 0.25], 0.004 * (90 * y[z > 0.25]).sin(), atol=1e-3, rtol=0)
    assert moves[z < -0.1].abs().max() < 1e-6
