from functools import partial

import pytest
import torch

from tests import oracles
from tests.oracles import assert_as_accurate, with_gradients
from topofast import Topology, losses, ops

FACES = oracles.awkward_faces()
TOPOLOGY = Topology(FACES)
COUNT = TOPOLOGY.vertex_count
oracle = partial(oracles.laplacian, faces=FACES)


@pytest.mark.parametrize(
    "shape", [(COUNT, 1), (COUNT, 3), (40, COUNT, 3), (2, 3, COUNT, 2), (COUNT, 21)]
)
def test_energy_and_gradient_match_float64(device, shape):
    offsets = [torch.randn(shape)]
    exact, by_torch = (
        with_gradients(oracle, offsets, dtype=torch.float64),
        with_gradients(oracle, offsets),
    )
    found = with_gradients(lambda d: losses.laplacian(d, TOPOLOGY), offsets, device=device)
    assert_as_accurate(found, exact, by_torch)
    both = ops.laplacian(offsets[0].to(device), TOPOLOGY.laplacian)
    assert_as_accurate([t.cpu() for t in both], exact, by_torch)


def test_a_shift_costs_nothing_even_for_an_isolated_vertex(device):
    offsets = torch.ones(COUNT, 3, device=device)
    offsets[3] = 100
    assert losses.laplacian(offsets, TOPOLOGY) < 1e-12


def test_second_derivative(device):
    def penalty(energy):
        def of(offsets):
            (gradient,) = torch.autograd.grad(energy(offsets).square(), offsets, create_graph=True)
            return gradient.square().sum()

        return of

    offsets = [torch.randn(COUNT, 3)]
    found = with_gradients(penalty(lambda d: losses.laplacian(d, TOPOLOGY)), offsets, device=device)
    expected = with_gradients(penalty(oracle), offsets, dtype=torch.float64)
    torch.testing.assert_close(found, expected, atol=1e-6, rtol=1e-5)
