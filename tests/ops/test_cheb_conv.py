import numpy as np
import pytest
import scipy.sparse
import torch

from tests import oracles
from tests.oracles import assert_as_accurate, with_gradients
from topofast import Topology, nn, ops

FACES = oracles.awkward_faces()
TOPOLOGY = Topology(FACES)
COUNT = TOPOLOGY.vertex_count


@pytest.mark.parametrize(
    ("batch", "terms", "channels", "out", "slope"),
    [
        ((), 1, 5, 7, 1.0),
        ((2,), 2, 3, 64, 0.2),
        ((2, 2), 2, 16, 3, 0.0),
        ((3,), 3, 36, 17, 0.2),
        ((), 6, 1, 2, 1.0),
        ((1,), 2, 150, 70, 0.2),
        ((), 2, 8, 300, 0.2),
    ],
)
def test_values_and_gradients_match_float64(device, batch, terms, channels, out, slope):
    shapes = (*batch, COUNT, channels), (terms, channels, out), (out,), (*batch, COUNT, out)
    tensors = [torch.randn(shape) for shape in shapes]

    def oracle(*tensors, slope=slope):
        return oracles.cheb_conv(*tensors, FACES, slope)

    def conv(x, weight, bias, shortcut):
        return ops.cheb_conv(x, weight, TOPOLOGY.chebyshev, bias, shortcut, slope)

    # Within rounding of the kink, either side's gradient is right: those outputs get none.
    upstream = torch.randn(shapes[3]) * (oracle(*tensors, slope=1).abs() > 1e-4)
    assert_as_accurate(
        with_gradients(conv, tensors, upstream, device=device),
        with_gradients(oracle, tensors, upstream, torch.float64),
        with_gradients(oracle, tensors, upstream),
    )


@pytest.mark.parametrize("terms", [1, 2, 4])
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_module_matches_pyg(device, terms):
    import torch_geometric.nn

    theirs = torch_geometric.nn.ChebConv(6, 10, terms).double()
    ours = nn.ChebConv(6, 10, terms, bias=True).to(device)
    with torch.no_grad():
        ours.weight.copy_(torch.stack([linear.weight.T for linear in theirs.lins]))
        ours.bias.copy_(theirs.bias.normal_())
    x, edges = torch.randn(2, COUNT, 6), oracles.adjacency(FACES).nonzero().T
    found = with_gradients(lambda x: ours(x, TOPOLOGY), [x], device=device)
    expected = with_gradients(lambda x: theirs(x, edges, lambda_max=2.0), [x], dtype=torch.float64)
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=1e-5)


def test_an_operator_need_not_be_symmetric(device):
    matrix = torch.tensor(TOPOLOGY.laplacian.scipy.toarray())
    tensors = torch.randn(COUNT, 4), torch.randn(2, 4, 5)
    found = with_gradients(
        lambda x, w: ops.cheb_conv(x, w, TOPOLOGY.laplacian), tensors, device=device
    )
    expected = with_gradients(
        lambda x, w: x @ w[0] + matrix @ x @ w[1], tensors, dtype=torch.float64
    )
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-5)


@pytest.mark.parametrize("channels", [1, 2, 3, 4, 9, 16, 243])
@pytest.mark.parametrize("shape", [(30, 70), (70, 30)])
def test_resampling_matches_float64(device, channels, shape):
    matrix = scipy.sparse.random_array(shape, density=0.05, rng=np.random.default_rng(0))
    dense, sparse = torch.tensor(matrix.toarray()), ops.Sparse(matrix)
    x, upstream = torch.randn(3, shape[1], channels), torch.randn(3, shape[0], channels)
    assert_as_accurate(
        with_gradients(lambda x: ops.resample(x, sparse), [x], upstream, device=device),
        with_gradients(lambda x: dense @ x, [x], upstream, torch.float64),
        with_gradients(lambda x: dense.float() @ x, [x], upstream),
    )


@pytest.mark.parametrize("threads", [1, 2, 3, 8])
@pytest.mark.parametrize(("channels", "out"), [(20, 24), (40, 600)])
@pytest.mark.parametrize("kernels", ["baseline", "avx2", "avx512"], indirect=True)
def test_any_number_of_threads(kernels, threads, channels, out, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    tensors = torch.randn(60, COUNT, channels), torch.randn(2, channels, out)
    upstream = torch.randn(60, COUNT, out)

    def oracle(x, weight):
        return oracles.cheb_conv(x, weight, 0, 0, FACES, 1)

    assert_as_accurate(
        with_gradients(lambda x, w: ops.cheb_conv(x, w, TOPOLOGY.chebyshev), tensors, upstream),
        with_gradients(oracle, tensors, upstream, torch.float64),
        with_gradients(oracle, tensors, upstream),
    )
