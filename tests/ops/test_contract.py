"""What every op promises on every backend, whatever its tensors look like."""

import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import topofast
from tests.ops.cases import Query
from topofast import BackendError, InputError, Topology, ops
from topofast.ops import dispatch, native


@dataclass
class Case:
    run: Callable
    tensors: list

    def results(self, tensors=None, upstream=lambda grad: grad, run=None):
        """The value and the gradients, leaving the tensors' strides as they are."""
        leaves = [t.detach().requires_grad_() for t in tensors or self.tensors]
        value = (run or self.run)(*leaves)
        grad = torch.linspace(-1, 2, value.numel()).view(value.shape).to(value)
        return [value.detach(), *torch.autograd.grad(value, leaves, upstream(grad))]


def draw(op, device, count=37):
    if op == "pixel_mlp":
        query = Query.draw((9, 24, 20, 2), (2,), count, batch=2).to(device)
        return Case(query.run, query.tensors)
    topology = Topology(torch.randint(max(count, 1), (2 * count, 3)), count)
    x = torch.randn(2, count, 8, device=device)
    if op == "cheb_conv":
        rest = [torch.randn(shape, device=device) for shape in ((3, 8, 12), (12,), (2, count, 12))]
        return Case(
            lambda x, w, b, s: ops.cheb_conv(x, w, topology.chebyshev, b, s, 0.2), [x, *rest]
        )
    if op == "resample":
        return Case(lambda x: ops.resample(x, topology.laplacian), [x])
    return Case(lambda x: ops.laplacian(x, topology.laplacian)[0], [x])


@pytest.fixture(params=["pixel_mlp", "cheb_conv", "resample", "laplacian"])
def op(request):
    return request.param


def assert_same(found, expected):
    torch.testing.assert_close(found, expected, atol=3e-5, rtol=2e-5, check_dtype=False)


def strided(tensor):
    return torch.stack([tensor, tensor * torch.nan], -1)[..., 0]


def transposed(tensor):
    order = list(range(tensor.ndim))[::-1]
    return tensor.permute(order).contiguous().permute(order)


def unaligned(tensor):
    return torch.cat([tensor.new_zeros(1), tensor.flatten()])[1:].view(tensor.shape)


def expanded(tensor):
    return tensor[:1].expand_as(tensor) if tensor.ndim else tensor


@pytest.mark.parametrize("count", [0, 1, 127, 129])
def test_any_count(op, device, count):
    case = draw(op, device, count)
    with topofast.backend("reference"):
        expected = case.results([t.double() for t in case.tensors])
    assert_same(case.results(), expected)


@pytest.mark.parametrize("layout", [strided, transposed, unaligned, expanded])
def test_any_layout_of_tensors_and_gradients(op, device, layout):
    case = draw(op, device)
    tensors = [layout(t) for t in case.tensors]
    expected = case.results(
        [t.contiguous().clone() for t in tensors], lambda g: layout(g).contiguous().clone()
    )
    assert_same(case.results(tensors, layout), expected)


def test_changes_in_place_are_never_missed(op, device):
    case = draw(op, device)
    for tensor in case.tensors:
        before = case.run(*case.tensors)
        tensor.data.mul_(0.9)
        after = case.run(*case.tensors)
        assert not torch.equal(after, before)
        assert torch.equal(after, case.run(*(t.clone() for t in case.tensors)))


def test_inputs_are_left_alone(op, device):
    case = draw(op, device)
    before = [t.clone() for t in case.tensors]
    case.results()
    assert all(map(torch.equal, case.tensors, before))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast(op, device, dtype):
    case = draw(op, device)
    expected = case.results()
    with torch.autocast(device.type, dtype):
        found = case.results()
    for ours, theirs in zip(found, expected, strict=True):
        assert ours.dtype == torch.float32
        assert (ours - theirs).norm() <= 0.15 * theirs.norm()


def test_half_precision_tensors(op, device):
    case = draw(op, device)
    halves = [t.bfloat16() for t in case.tensors]
    expected = case.run(*(t.float() for t in halves))
    assert (case.run(*halves) - expected).norm() <= 0.02 * expected.norm()


def test_float64_takes_the_reference_unless_native_is_demanded(op, kernels):
    case = draw(op, kernels)
    doubles = [t.double() for t in case.tensors]
    with pytest.raises(BackendError, match="float64"):
        case.run(*doubles)
    with topofast.backend("auto"):
        assert case.run(*doubles).dtype == torch.float64
        assert_same(case.results(doubles), case.results())


def test_a_plan_made_in_inference_mode_serves_training(op, device):
    with torch.inference_mode():
        case = draw(op, device)
        expected = case.run(*case.tensors)
    assert_same(case.results([t.clone() for t in case.tensors])[0], expected)


def test_second_derivatives_are_right_or_refused(op, kernels):
    case = draw(op, kernels)

    def second(tensors):
        leaves = [t.detach().requires_grad_() for t in tensors]
        (first,) = torch.autograd.grad(
            case.run(*leaves).square().sum(), leaves[0], create_graph=True
        )
        return torch.autograd.grad(first.square().sum(), leaves[0])[0]

    if op in ("pixel_mlp", "cheb_conv"):
        with pytest.raises(BackendError, match="second derivatives"):
            second(case.tensors)
    else:
        with topofast.backend("reference"):
            expected = second([t.double() for t in case.tensors])
        assert_same(second(case.tensors), expected)


def test_repeats_bit_for_bit_when_asked(op, kernels, monkeypatch):
    case = draw(op, kernels, 150)
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.use_deterministic_algorithms(True)  # This also fills torch.empty with NaN.
    try:
        runs = []
        for order in "013":
            monkeypatch.setenv("TOPOFAST_EMULATOR_ORDER", order)
            runs.append(case.results())
    finally:
        torch.use_deterministic_algorithms(False)
    assert all(torch.equal(a, b) and torch.equal(a, c) for a, b, c in zip(*runs, strict=True))


def test_python_threads(op, device):
    cases = [draw(op, device) for _ in range(4)]
    expected = [case.results() for case in cases]
    with ThreadPoolExecutor(4) as pool:
        assert_same(list(pool.map(Case.results, 3 * cases)), 3 * expected)


def test_opcheck(op, kernels):
    calls = []

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, arguments=(), options=None):
            if function.namespace == "topofast":
                calls.append((function, arguments))
            return function(*arguments, **(options or {}))

    with Recorder():
        draw(op, kernels, 9).results()
    assert calls
    for function, arguments in calls:
        forward = "backward" not in function.name()

        def fresh(tensor, forward=forward):
            return tensor.detach().clone().requires_grad_(forward and tensor.is_floating_point())

        torch.library.opcheck(
            function, torch.utils._pytree.tree_map_only(torch.Tensor, fresh, arguments)
        )


@pytest.mark.parametrize("kernels", ["baseline", "emulated", "cuda"], indirect=True)
def test_compiles_to_one_graph(op, kernels):
    torch.compiler.reset()
    case = draw(op, kernels)
    expected = case.results()
    assert_same(case.results(run=torch.compile(case.run, fullgraph=True)), expected)


@pytest.mark.parametrize("kernels", ["cuda"], indirect=True)
def test_side_streams_and_graph_capture(op, kernels):
    case = draw(op, kernels)
    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        on_side = case.results()
    torch.cuda.synchronize()
    assert_same(on_side, case.results())
    with torch.cuda.graph(graph):
        captured = case.run(*case.tensors)
    case.tensors[0].mul_(0.5)
    graph.replay()
    assert_same(captured, case.run(*case.tensors))


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_a_second_gpu(op):
    case = draw(op, "cuda:1")
    with topofast.backend("native"):
        found = [t.cpu() for t in case.results()]
    assert_same(found, case.results([t.cpu() for t in case.tensors]))


def test_without_kernels_the_reference_runs_and_warns_once(op, monkeypatch):
    case = draw(op, "cpu")
    expected = case.results()
    monkeypatch.delitem(native.KERNELS, "cpu")
    dispatch._warn_once.cache_clear()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert_same([case.results(), case.results()], [expected, expected])
    assert ["no kernels for cpu" in str(warning.message) for warning in caught] == [True]
    with topofast.backend("native"), pytest.raises(BackendError, match="no kernels for cpu"):
        case.results()


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda t: t.long(), "floating-point.*int64"),
        (lambda t: t.numpy(), "must be a tensor"),
        (lambda t: t[..., 1:, 1:] if t.ndim > 1 else t[1:], "shape"),
    ],
)
def test_bad_tensors_are_named(op, spoil, cause):
    case = draw(op, "cpu")
    for index, tensor in enumerate(case.tensors):
        tensors = list(case.tensors)
        tensors[index] = spoil(tensor[:, 1:] if tensor.ndim == 4 else tensor)
        with pytest.raises(InputError, match=cause):
            case.run(*tensors)


@pytest.mark.parametrize(
    ("op", "names"),
    [("pixel_mlp", "features is .* and points"), ("cheb_conv", "weight is .* and x")],
)
@pytest.mark.parametrize("other", ["meta", torch.float64])
def test_mixed_devices_and_dtypes_are_named(op, names, other):
    case = draw(op, "cpu")
    case.tensors[1] = case.tensors[1].to(other)
    with pytest.raises(InputError, match=names):
        case.run(*case.tensors)


def test_more_layers_than_the_kernels_take():
    query = Query.draw((4,) * 18, (), 5)
    assert_same(query.run(), query.oracle()[0])
    with topofast.backend("native"), pytest.raises(BackendError, match="16 layers"):
        query.run()


def test_an_unknown_backend_is_refused():
    with pytest.raises(InputError, match="'cuda'"), topofast.backend("cuda"):
        pass
