import pytest
import torch
import torch.nn.functional as F

from tests import oracles
from topofast import InputError, Topology, ops


@pytest.mark.parametrize(("stiffness", "grip"), [(0.05, 1.0), (2.0, 0.3)])
def test_it_reaches_the_dense_solution_in_float64(device, stiffness, grip):
    topology = Topology(oracles.awkward_faces())
    free = torch.rand(topology.vertex_count) < 0.8
    free[3] = True  # The isolated vertex.
    matrix, count = topology.laplacian.scipy[:, free.numpy()], int(free.sum())
    start, targets = torch.randn(2, count, 3)
    weights, normals = 1 + torch.rand(count), F.normalize(torch.randn(count, 3), dim=1)
    weights[5::9], normals[7] = 0, 0

    blocks = grip * torch.eye(3) + (1 - grip) * normals[:, :, None] * normals[:, None]
    data = torch.block_diag(*(weights[:, None, None] * blocks)).double()
    bending = torch.kron(torch.tensor((matrix.T @ matrix).toarray()).contiguous(), torch.eye(3))
    expected = torch.linalg.solve(data + stiffness * bending, data @ targets.double().flatten())

    arguments = [t.to(device) for t in (start, targets, weights, normals)]
    found = ops.Smoother(ops.Sparse(matrix))(*arguments, stiffness, grip, reduction=1e-12)
    torch.testing.assert_close(found.cpu().double().flatten(), expected, atol=2e-5, rtol=0)
    assert torch.equal(arguments[0].cpu(), start)


def test_the_error_falls_by_the_reduction_asked(device):
    vertices, faces = oracles.sphere(3)
    smoother, ones = (
        ops.Smoother(Topology(faces).laplacian),
        torch.ones_like(vertices, device=device),
    )
    found = smoother(0 * ones, ones, ones[:, 0], vertices.to(device), stiffness=50, reduction=0.05)
    assert 0.01 < (found - 1).abs().max() < 0.055


def test_bad_arguments_are_refused():
    smoother, x = ops.Smoother(Topology([[0, 1, 2]]).laplacian), torch.zeros(3, 3)
    with pytest.raises(InputError, match=r"weights must have shape \(3\)"):
        smoother(x, x, x, x, 1.0)
    with pytest.raises(InputError, match="stiffness"):
        smoother(x, x, x[0], x, -1.0)
