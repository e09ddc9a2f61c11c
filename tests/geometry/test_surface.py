import numpy as np
import pytest
import torch
import trimesh
from scipy.spatial import KDTree
from skimage.measure import marching_cubes

from tests.fields import diamond
from topofast import InputError, SignedDistance, extract_surface


def solid(mesh):
    """With coincident vertices merged, as most readers do."""
    found = trimesh.Trimesh(mesh.vertices.numpy(), mesh.faces.numpy())
    assert found.is_watertight
    assert found.is_winding_consistent
    return found


def ball(points):
    return points.norm(dim=1) - 0.5


def hand(points):
    """A ball, a finger about two cells of 300 thick, and a separate bead."""
    along = (points @ torch.tensor([0.48, 0.6, 0.64])).clamp(0, 1.3)
    finger = (points - along[:, None] * torch.tensor([0.48, 0.6, 0.64])).norm(dim=1) - 0.008
    bead = (points + 0.8).norm(dim=1) - 0.02
    return ball(points).minimum(finger).minimum(bead)


@pytest.mark.parametrize(("resolution", "field"), [(37, ball), (300, hand)])
def test_the_vertices_are_those_of_the_dense_grid(resolution, field):
    ticks = torch.linspace(-1, 1, resolution)
    volume = torch.stack([field(torch.cartesian_prod(x[None], ticks, ticks)) for x in ticks])
    spacing = 2 / (resolution - 1)
    volume = volume.view(3 * [resolution]).numpy()
    expected, faces, *_ = marching_cubes(volume, 0, spacing=3 * [spacing], method="lorensen")
    mesh = extract_surface(SignedDistance(field), (-1, 1), resolution)
    for a, b in ((mesh.vertices, expected - 1), (expected - 1, mesh.vertices)):
        assert KDTree(a).query(b)[0].max() < 0.005 * spacing
    assert solid(mesh).volume == pytest.approx(
        abs(trimesh.Trimesh(expected, faces).volume), rel=1e-3
    )


def test_noise_gives_a_closed_surface_in_every_case_of_the_table():
    noise = torch.rand(20, 20, 20)
    mesh = extract_surface(lambda p: noise[tuple(p.round().long().T)], (0, 19), 20)
    edges = trimesh.Trimesh(mesh.vertices, mesh.faces, process=False).edges
    assert sorted(map(tuple, edges)) == sorted(map(tuple, edges[:, ::-1]))


@pytest.mark.parametrize(
    "field",
    [
        lambda p: ball(p) < 0,
        lambda p: (ball(p) < 0).numpy().astype(np.float64),
        lambda p: torch.sigmoid(-50 * ball(p))[:, None],
        lambda p: torch.where(ball(p) < 0, 1.0, 0.0).where(ball(p).abs() > 0.004, 0.5),
    ],
)
def test_any_form_of_occupancy(field):
    assert solid(extract_surface(field, resolution=129)).volume == pytest.approx(
        np.pi / 6, rel=0.02
    )


def test_a_surface_is_capped_at_the_bounds():
    mesh = extract_surface(SignedDistance(ball), ([0, -1, -0.7], [1, 1, 0.7]), 150)
    assert solid(mesh).volume == pytest.approx(np.pi / 12, rel=2e-3)


def test_a_pixel_aligned_field(device):
    mesh = extract_surface(diamond(0.6, device), resolution=24)
    assert mesh.vertices.device == device
    assert solid(mesh.to("cpu")).volume == pytest.approx(4 / 3 * 0.6**3, rel=0.05)


@pytest.mark.parametrize("value", [0.0, 0.5, 1.0])
def test_a_constant_field_has_no_surface(value):
    mesh = extract_surface(lambda p: torch.full((len(p),), value), resolution=40)
    assert mesh.vertices.shape == mesh.faces.shape == (0, 3)


def test_the_work_grows_with_the_surface_not_the_volume():
    counts = []

    def counted(points):
        counts.append(len(points))
        return ball(points)

    mesh = extract_surface(SignedDistance(counted), resolution=512, seed_resolution=16)
    assert sum(counts) < 2.1 * len(mesh.vertices)  # Its cells have two corners for each vertex.


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((lambda p: -10 * ball(p),), "sigmoid"),
        ((lambda p: p[:, 0].sqrt(),), "NaN"),
        ((lambda p: p,), "one value for each"),
        ((None,), "NoneType"),
        ((ball, (1, -1)), "low below high"),
        ((ball, ([0, 0], [1, 1])), "a number or three"),
        ((ball, (-1, 1), 100_000), "2048"),
    ],
)
def test_bad_input_names_its_cause(arguments, cause):
    with pytest.raises(InputError, match=cause):
        extract_surface(*arguments)
