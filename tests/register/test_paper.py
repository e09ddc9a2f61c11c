import copy
import subprocess
import sys

import pytest
import torch
import trimesh

import topofast
from tests import oracles
from tests.fields import diamond
from topofast import Camera, InputError, Mesh, PixelAlignedField, SignedDistance, register


def as_written(vertices, faces, field, fixed, axis, steps):
    """Eq. 8 to 10 with autograd and torch's Adam, on all vertices, in float64."""
    network = [[t.double() for t in tensors] for tensors in field.mlp.tensors()]
    features, matrix = field.features[None].double(), field.camera.matrix.double()
    shifts = torch.zeros(len(vertices), 1, dtype=torch.float64, requires_grad=True)
    adam = torch.optim.Adam([shifts], lr=0.002)
    for _ in range(steps):
        offsets = shifts * ~fixed[:, None] * axis
        logits, seen, _ = oracles.pixel_mlp(
            (vertices + offsets)[None],
            features,
            matrix,
            *network,
            field.mlp.skips,
            field.depth_scale,
            field.mlp.slope,
        )
        loss = 10 * (logits[0, :, 0].sigmoid() * seen[0] - 0.5).abs().mean()
        loss = loss + 1e4 * oracles.laplacian(offsets, faces) + 50 * offsets.square().sum(1).mean()
        adam.zero_grad()
        loss.backward()
        adam.step()
    return (shifts * ~fixed[:, None] * axis).detach()


def octahedron(radius):
    vertices, faces = oracles.sphere(3)
    # Turned, since where symmetry cancels a gradient, Adam makes a full step of its rounding.
    vertices = vertices @ torch.linalg.qr(torch.arange(9.0).sin().view(3, 3).exp()).Q
    return Mesh(vertices / vertices.abs().sum(1, keepdim=True) * radius, faces)


@pytest.mark.parametrize("perspective", [False, True])
def test_it_is_the_papers_loop_step_for_step(device, perspective):
    vertices, faces = oracles.sphere(1, 0.8)
    matrix = torch.eye(4)
    matrix[:3, :3] = 1.3 * torch.linalg.qr(torch.randn(3, 3)).Q
    axis = matrix[2, :3].double() / 1.3
    matrix[2, 3] = 4 * perspective
    camera = Camera.perspective(matrix, 3.5, depth_origin=4) if perspective else Camera(matrix)
    mlp = topofast.nn.OccupancyMLP((7, 24, 16, 1), (2,))
    field = PixelAlignedField(torch.randn(6, 8, 8), mlp, camera, depth_scale=10)
    fixed = torch.rand(len(vertices)) < 0.3
    expected = as_written(vertices, faces, field, fixed, axis, steps=25)
    moved = PixelAlignedField(field.features.to(device), copy.deepcopy(mlp).to(device), camera, 10)
    fit = register(Mesh(vertices.to(device), faces), moved, fixed=fixed, method="paper", steps=25)
    assert expected.abs().max() > 1e-4
    torch.testing.assert_close(fit.offsets.cpu().double(), expected, atol=2e-6, rtol=0)


def test_vertices_reach_the_surface_and_fixed_ones_stay():
    mesh, field = octahedron(0.5), diamond(0.52)
    fixed = mesh.vertices[:, 2] < 0
    fit = register(mesh, field, fixed=fixed, method="paper")
    distance = (fit.mesh.vertices.abs().sum(1) - 0.52).abs() / 3**0.5
    clear = (mesh.vertices[:, 2] > 0.25) & (mesh.vertices[:, :2].abs().amin(1) > 0.01)
    assert distance[clear].max() < 5e-4
    torch.testing.assert_close(fit.residual[clear], distance[clear], atol=1e-5, rtol=0)
    assert fit.converged
    assert torch.equal(fit.mesh.vertices[fixed], mesh.vertices[fixed])
    assert not fit.offsets[:, :2].any()
    assert torch.equal(fit.mesh.faces, mesh.faces)


def test_every_kind_of_target_and_mesh_gives_the_same_fit():
    mesh = octahedron(0.5)

    def distance(points):
        return points.abs().sum(1) - 0.52

    expected = register(mesh, diamond(0.52, sharpness=100), method="paper", steps=8).offsets
    array_mesh = trimesh.Trimesh(mesh.vertices, mesh.faces, process=False)
    for target in (SignedDistance(distance), lambda p: torch.sigmoid(-100 * distance(p))[:, None]):
        found = register(array_mesh, target, method="paper", steps=8).offsets
        torch.testing.assert_close(found, expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, torch.enable_grad])
@pytest.mark.parametrize("as_function", [False, True])
def test_the_autograd_mode_makes_no_difference(mode, as_function):
    def fit(field):
        target = field.__call__ if as_function else field
        return register(octahedron(0.5), target, method="paper", steps=5)

    field = diamond(0.52)
    field.mlp.requires_grad_()
    expected = fit(field)
    with mode():
        found = fit(field if as_function else diamond(0.52))
    assert torch.equal(found.offsets, expected.offsets)
    assert not found.mesh.vertices.requires_grad
    assert all(parameter.grad is None for parameter in field.mlp.parameters())


def test_subdivision_keeps_the_given_vertices_first(body):
    fit = register(body(), diamond(0.5), fixed=body.pinned, method="paper", subdivide=True, steps=2)
    assert fit.mesh.vertices.shape == (53386, 3)
    assert torch.equal(fit.mesh.vertices[:13348][body.pinned], body().vertices[body.pinned])


@pytest.mark.parametrize("radius", [-50, 50])
def test_a_constant_field_leaves_the_mesh_and_says_so(radius):
    fit = register(octahedron(0.5), diamond(radius), method="paper", steps=5)
    assert not fit.offsets.any()
    assert not fit.converged


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"fixed": torch.zeros(5, dtype=torch.bool)}, "642 vertices"),
        ({"fixed": torch.zeros(642)}, "bool"),
        ({"method": "fast"}, "'fast'"),
        ({"mesh": torch.zeros(4, 3)}, "Mesh or a Trimesh"),
        ({"target": lambda p: p[:, 0] > 0}, "no gradient"),
        ({"target": lambda p: p.numpy()[:, 0] > 0}, "numpy"),
        ({"target": lambda p: 9 * p[:, 0]}, "sigmoid"),
        ({"target": diamond(float("nan"))}, "NaN"),
    ],
)
def test_bad_input_names_its_cause(options, cause):
    with pytest.raises(InputError, match=cause):
        register(**{"mesh": octahedron(0.5), "target": diamond(0.5), "method": "paper", **options})


def test_every_way_to_import_register_gives_something_to_call_and_loads_nothing_heavy():
    script = """
import sys, topofast
assert "torch" not in sys.modules
import topofast.register
from topofast import register
from topofast.register import register as function
mesh = topofast.Mesh([[0, 0, 0], [1, 0, 0], [0, 1, 0]], [[0, 1, 2]])
for call in (topofast.register, register, function):
    assert call(mesh, topofast.SignedDistance(lambda p: p[:, 2]), method="paper", steps=1).converged
heavy = {"trimesh", "igl", "transformers", "skimage", "PIL", "smplx", "torch._dynamo"}
assert not heavy & set(sys.modules), heavy & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
