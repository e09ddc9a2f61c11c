import numpy as np
import pytest
import torch
import trimesh

import topofast
from tests import oracles
from tests.fields import diamond
from topofast import Camera, InputError, Mesh, PixelAlignedField, SignedDistance, metrics, register

RADII = torch.tensor([0.6, 0.5, 0.42])


def ball(radius=0.5, subdivisions=4):
    return Mesh(*oracles.sphere(subdivisions, radius))


def egg(points):
    """About the distance to an ellipsoid."""
    return 0.5 * ((points / RADII).norm(dim=1) - 1)


def egg_scan():
    vertices, faces = oracles.sphere(5)
    return vertices * RADII, faces


TARGETS = {
    "distance": SignedDistance(egg),
    "occupancy": lambda p: torch.sigmoid(-200 * egg(p))[:, None],
    "ramp": lambda p: (0.5 - 50 * egg(p)).clamp(0, 1),
    "booleans": lambda p: egg(p) < 0,
    "numpy": lambda p: (egg(p) < 0).numpy().astype(np.float64),
    "scan": Mesh(*egg_scan()),
    "trimesh": trimesh.Trimesh(*egg_scan()),
    "reversed": Mesh(egg_scan()[0], egg_scan()[1].flip(1)),
    "mixed winding": Mesh(
        egg_scan()[0], torch.cat([egg_scan()[1][::2].flip(1), egg_scan()[1][1::2]])
    ),
    "holes": Mesh(egg_scan()[0], egg_scan()[1][torch.arange(20480) // 16 % 7 > 0]),
    "lined": trimesh.Trimesh(*egg_scan())
    + trimesh.Trimesh(0.97 * egg_scan()[0], egg_scan()[1].flip(1)),
}


@pytest.mark.parametrize("kind", TARGETS)
def test_any_kind_of_target(kind):
    fit = register(ball(), TARGETS[kind])
    errors = egg(fit.mesh.vertices).abs()
    assert fit.converged
    assert errors.mean() < 3e-4
    assert errors.max() < 3e-3
    assert fit.residual.median() < 3e-4
    assert metrics.turned_over(fit.mesh, ball()) == 0
    torch.testing.assert_close(fit.mesh.vertices, ball().vertices + fit.offsets)


def test_a_pixel_aligned_field_on_every_backend(device):
    fit = register(ball(0.45, 2).to(device), diamond(0.7, device))
    assert fit.mesh.vertices.device == device
    assert (fit.mesh.vertices.abs().sum(1) - 0.7).abs().median() < 2e-3


@pytest.mark.parametrize("scale", [1e-3, 1e3])
def test_scale_and_place_make_no_difference(scale):
    expected, shift = register(ball(), SignedDistance(egg)), scale * torch.tensor([3.0, -2, 5])
    mesh = Mesh(ball().vertices * scale + shift, ball().faces)
    fit = register(mesh, SignedDistance(lambda p: scale * egg((p - shift) / scale)))
    torch.testing.assert_close(fit.offsets / scale, expected.offsets, atol=2e-3, rtol=0)
    assert fit.converged


def test_a_shifted_surface_moves_the_mesh_as_a_whole():
    capsule = trimesh.creation.capsule(0.8, 0.06, (32, 32))
    mesh = Mesh(*trimesh.remesh.subdivide_to_size(capsule.vertices, capsule.faces, 0.04)[:2])
    mesh = trimesh.Trimesh(mesh.vertices, mesh.faces)
    shift = torch.tensor([0.03, 0, 0])

    def distance(points):
        x, y, z = (points - shift).T
        return torch.stack([x, y, z - z.clamp(-0.4, 0.4)]).norm(dim=0) - 0.06

    # Moving along the normals alone would leave those at the sides behind, by the whole shift.
    fit = register(mesh, SignedDistance(distance))
    assert (fit.offsets - shift).norm(dim=1).mean() < 0.008


@pytest.mark.parametrize("gap", [0.03, -0.01])
def test_no_vertex_jumps_to_or_through_a_neighbour(gap):
    big, small = ball(0.3), ball(0.03, 2)
    centre = torch.tensor([0.34 + 0.01 + gap, 0, 0])
    mesh = Mesh(
        torch.cat([big.vertices, small.vertices + centre]),
        torch.cat([big.faces, small.faces + len(big.vertices)]),
    )
    fit = register(
        mesh,
        SignedDistance(lambda p: (p.norm(dim=1) - 0.31).minimum((p - centre).norm(dim=1) - 0.04)),
    )
    assert (fit.mesh.vertices[: len(big.vertices)].norm(dim=1) - 0.31).abs().max() < 0.01
    assert ((fit.mesh.vertices[len(big.vertices) :] - centre).norm(dim=1) - 0.04).abs().max() < 0.01


def test_fixed_vertices_stay_and_the_seam_has_no_folds():
    mesh = ball(subdivisions=5)
    fixed = mesh.vertices[:, 1] > 0.3
    fit = register(mesh, SignedDistance(lambda p: p.norm(dim=1) - 0.53), fixed=fixed)
    assert torch.equal(fit.mesh.vertices[fixed], mesh.vertices[fixed])
    assert not fit.residual[fixed].any()
    angles = trimesh.Trimesh(fit.mesh.vertices, fit.mesh.faces).face_adjacency_angles
    assert np.degrees(angles.max()) < 45  # A bare step of 3 cm in one edge would be 60.
    assert (fit.mesh.vertices[mesh.vertices[:, 1] < 0.2].norm(dim=1) - 0.53).abs().max() < 1e-3


def test_a_noisy_field_makes_no_spikes():
    def noisy(points):
        return egg(points) + 0.004 * torch.sin(4000 * points).sum(1)

    assert egg(register(ball(), SignedDistance(noisy)).mesh.vertices).abs().max() < 0.015


def test_the_reach_widens_unless_it_is_given():
    far = SignedDistance(lambda p: p.norm(dim=1) - 0.9)
    assert register(ball(), far).mesh.vertices.norm(dim=1).mean() == pytest.approx(0.9, abs=1e-3)
    assert not register(ball(), far, reach=0.05).converged


@pytest.mark.parametrize("value", [0.0, 0.5, 1.0])
def test_a_constant_field_leaves_the_mesh_and_says_so(value):
    fit = register(ball(), lambda p: torch.full((len(p),), value))
    assert not fit.offsets.any()
    assert not fit.converged
    assert fit.residual.isfinite().all()


def test_a_batch_is_each_of_its_meshes():
    meshes = Mesh(torch.stack([ball(r, 2).vertices for r in (0.4, 0.45)]), ball(1, 2).faces)
    field = diamond(0.7)
    matrices = torch.stack([torch.eye(4), torch.diag(torch.tensor([0.9, 0.9, 0.9, 1]))])
    batched = PixelAlignedField(field.features.expand(2, -1, -1, -1), field.mlp, Camera(matrices))
    together = register(meshes, batched)
    for i in range(2):
        alone = register(
            Mesh(meshes.vertices[i], meshes.faces), diamond(0.7, camera=Camera(matrices[i]))
        )
        assert torch.equal(together.offsets[i], alone.offsets)
    with pytest.raises(InputError, match="2 meshes, but 3 targets"):
        register(meshes, [field] * 3)


def test_a_sequence_starts_from_its_last_frame_for_less():
    counts = []

    def frame(growth):
        def distance(points):
            counts[-1] += len(points)
            return egg(points) - growth

        counts.append(0)
        return SignedDistance(distance)

    first = register(ball(), frame(0))
    second = register(ball(), frame(0.002), start=first.offsets)
    assert (egg(second.mesh.vertices) - 0.002).abs().max() < 5e-4
    assert counts[1] < 0.8 * counts[0]


def test_a_triangle_soup_wound_inward_is_not_torn():
    whole = ball(subdivisions=3)
    corners = whole.faces.flip(1).flatten()
    fixed = whole.vertices[:, 1] > 0.4
    soup = Mesh(whole.vertices[corners], torch.arange(len(corners)).view(-1, 3))
    fit = register(soup, SignedDistance(egg), fixed=fixed[corners])
    assert trimesh.Trimesh(fit.mesh.vertices, fit.mesh.faces).is_watertight
    assert torch.equal(fit.mesh.faces, soup.faces)
    assert not fit.offsets[fixed[corners]].any()
    assert egg(fit.mesh.vertices[~fixed[corners]]).abs().mean() < 3e-4


def test_scattered_pins_do_not_hold_a_coarse_mesh_back():
    mesh = ball(subdivisions=3)
    fixed = torch.rand(len(mesh.vertices)) < 0.3
    fit = register(mesh, SignedDistance(lambda p: p.norm(dim=1) - 0.52), fixed=fixed)
    assert (fit.mesh.vertices[~fixed].norm(dim=1) - 0.52).abs().max() < 5e-4


def test_an_awkward_mesh_gives_finite_offsets():
    faces = oracles.awkward_faces()
    vertices = 0.5 * torch.nn.functional.normalize(torch.randn(int(faces.max()) + 3, 3), dim=1)
    fit = register(Mesh(vertices.double(), faces), SignedDistance(egg))
    assert fit.offsets.dtype == torch.float64
    assert fit.offsets.abs().max() < 2
    assert not fit.offsets[[3, -1]].any()


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_the_autograd_mode_makes_no_difference(mode):
    expected = register(ball(0.45, 2), diamond(0.7))
    with mode():
        assert torch.equal(register(ball(0.45, 2), diamond(0.7)).offsets, expected.offsets)


def test_the_example_registers_the_body_to_a_users_network():
    import runpy

    from tests.builds import ROOT

    with topofast.backend("native"):
        fit = runpy.run_path(str(ROOT / "examples/own_network.py"))["fit"]
    assert fit.converged
    assert 0.01 < fit.offsets.norm(dim=1)[fit.offsets.any(1)].median() < 0.04
