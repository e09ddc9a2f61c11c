import sys
from functools import partial

import pytest
import torch

import topofast
from tests.ops.cases import Query
from tests.oracles import assert_as_accurate, with_gradients
from topofast import ops
from topofast.ops import native

PAPER = (257, 1024, 512, 256, 128, 1), (2, 3, 4)
CASES = {
    "paper": (*PAPER, 35),
    "pifu": ((33, 96, 64, 48, 16, 1), (1, 2, 3, 4), 129),
    "ragged": ((6, 37, 19, 70, 3), (2,), 127, 2),
    "perspective": ((18, 40, 24, 1), (1,), 50, 3, True),
    "linear": ((2, 2), (), 1),
    "wide_later": ((17, 16, 530, 20, 1), (3,), 40),
    "beyond_shared_memory": ((5, 3800, 1), (), 70),
}


def check(query, device, occupancy=False, precision=None, floor=1e-6):
    def oracle(*tensors):
        logits, seen, _ = query.oracle(*tensors)
        return logits.sigmoid() * seen[..., None] if occupancy else logits

    logits, _, margin = query.oracle()
    # Within rounding of a kink, either side's gradient is right: those points get none.
    upstream = torch.randn(logits.shape) * (margin > 1e-5)[..., None]
    exact = with_gradients(oracle, query.tensors, upstream, torch.float64)
    with torch.autocast("cpu", precision, enabled=precision is not None):
        by_torch = with_gradients(oracle, query.tensors, upstream)
    run = partial(query.run, occupancy=occupancy, precision=precision)
    assert_as_accurate(
        with_gradients(run, query.tensors, upstream, device=device), exact, by_torch, floor
    )


@pytest.mark.parametrize("case", CASES)
def test_values_and_gradients_match_float64(device, case):
    check(Query.draw(*CASES[case]), device)


def test_occupancy_is_the_sigmoid_inside_the_image_and_zero_outside(device):
    query = Query.draw(*CASES["perspective"])
    assert 0 < query.oracle()[1].float().mean() < 1
    check(query, device, occupancy=True)


@pytest.mark.parametrize("precision", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("case", ["ragged", "pifu", "wide_later"])
def test_half_precision_is_as_good_as_autocast(kernels, case, precision):
    check(Query.draw(*CASES[case]), kernels, precision=precision, floor=torch.finfo(precision).eps)


def test_half_precision_is_really_used_and_keeps_depth_exact(kernels):
    if not native.KERNELS[kernels.type].bfloat16:
        pytest.skip("float32 stands in")
    query = Query.draw((9, 1), (), 100).to(kernels)
    assert not torch.equal(query.run(precision=torch.bfloat16), query.run())
    query.tensors[1].zero_()
    torch.testing.assert_close(query.run(precision=torch.bfloat16), query.run())


@pytest.mark.parametrize("sm", ["80", "86", "90"])
@pytest.mark.parametrize("kernels", ["emulated"], indirect=True)
def test_the_paper_network_fits_every_gpu(kernels, sm, monkeypatch):
    monkeypatch.setenv("TOPOFAST_EMULATOR_SM", sm)
    query = Query.draw(*PAPER, 33)
    exact = query.oracle()[0].float()
    torch.testing.assert_close(query.run(), exact)
    torch.testing.assert_close(query.run(precision=torch.bfloat16), exact, atol=0.04, rtol=0)


@pytest.mark.parametrize("keep_tape", [True, False])
def test_backward_in_chunks(kernels, keep_tape, monkeypatch):
    module = sys.modules["topofast.ops.pixel_mlp"]
    monkeypatch.setattr(module, "CHUNK_BYTES", {"cpu": 1, "cuda": 1})
    monkeypatch.setattr(module, "TAPE_BYTES", 1 << 30 if keep_tape else 0)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    check(Query.draw((6, 20, 9, 2), (1,), 170, batch=3), kernels)


@pytest.mark.parametrize("wanted", range(7))
def test_each_gradient_alone(kernels, wanted):
    query = Query.draw((6, 20, 1), (1,), 20).to(kernels)
    expected = with_gradients(query.run, query.tensors, device=kernels)[1 + wanted]
    query.tensors[wanted].requires_grad_()
    query.run().sum().backward()
    torch.testing.assert_close(query.tensors[wanted].grad.cpu(), expected.float())


def test_points_that_share_pixels(device):
    query = Query.draw((20, 70, 33, 1), (1, 2), 60, batch=2)
    query.tensors[2] = torch.eye(4)
    columns = query.tensors[0][:1].repeat_interleave(torch.randint(1, 6, (60,)), 1).repeat(2, 1, 1)
    columns[:, -1] = columns[:, 0]  # The same pixel, but in the next image.
    columns[..., 2].normal_()
    query.tensors[0] = columns
    torch.testing.assert_close(query.to(device).run().cpu(), query.oracle()[0].float())


@pytest.mark.parametrize("size", [(1, 1), (1, 5), (2, 2), (60, 50)])
def test_maps_of_any_size_up_to_their_corners(device, size):
    query = Query.draw((5, 8, 1), (), 12, size=size)
    query.tensors[2] = torch.eye(4)
    query.tensors[0][0, :4, :2] = torch.tensor([[-1, -1], [1, -1], [-1, 1], [1, 1]])
    logits, seen, _ = query.oracle()
    expected = (logits.sigmoid() * seen[..., None]).float()
    torch.testing.assert_close(query.to(device).run(occupancy=True).cpu(), expected)


def test_points_behind_a_pinhole_are_empty(device):
    query = Query.draw((5, 8, 1), (), 20, perspective=True)
    ahead = query.tensors[2][0, 3, :3]
    query.tensors[0] = 0.1 * query.tensors[0] - 8 * ahead
    assert query.oracle()[1].all(), "dividing by a negative w would land in the image"
    assert not query.to(device).run(occupancy=True).any()


def test_wild_points_leave_the_others_alone(device):
    query = Query.draw(*CASES["perspective"]).to(device)
    before = with_gradients(partial(query.run, occupancy=True), query.tensors, device=device)
    wild = torch.tensor([torch.nan, torch.inf, -torch.inf, 1e30, -3e38, 1e10])
    query.tensors[0][0, :6, 0] = query.tensors[0][1, :6, 1] = query.tensors[0][2, :6, 2] = wild
    after = with_gradients(partial(query.run, occupancy=True), query.tensors, device=device)
    assert after[0].isfinite().all()
    assert not after[0][:, :3].any()
    for found, expected in zip(after[:2], before[:2], strict=True):
        torch.testing.assert_close(found[:, 6:].float(), expected[:, 6:].float())


@pytest.mark.parametrize("case", ["ragged", "pifu", "linear", "wide_later"])
@pytest.mark.parametrize("precision", [torch.float32, torch.bfloat16])
def test_rays_give_the_logit_and_its_derivative_in_depth(device, case, precision):
    query = Query.draw(*CASES[case][:3])
    query.tensors[2] = query.tensors[2][0]
    points, features, camera, *network = query.to(device).arguments()
    rays = ops.Rays(points[0], features[0], camera, *network, precision=precision)
    shift = torch.randn(points.shape[1])
    logits, slopes = (t.cpu().double() for t in rays(rays.depths + shift.to(device)))

    def moved(by):
        start, *rest = (t.double() for t in query.tensors)
        return query.oracle(start + (shift.double() + by)[:, None] * rest[1][2, :3], *rest)

    exact, seen, margin = moved(0)
    differences = (moved(1e-7)[0] - moved(-1e-7)[0])[0] / 2e-7
    assert torch.equal(rays.seen.cpu(), seen[0])
    if precision == torch.float32:
        torch.testing.assert_close(logits, exact[0], atol=1e-5, rtol=1e-5)
        smooth = margin[0] > 1e-5
        torch.testing.assert_close(slopes[smooth], differences[smooth], atol=1e-5, rtol=1e-5)
    else:  # Rounding moves some units across their kinks, so single slopes may jump.
        assert (logits - exact[0]).abs().max() < 0.03 * exact.abs().max()
        assert (slopes - differences).abs().median() < 0.02 * differences.abs().max()


def test_a_long_query_is_split_and_so_can_be_interrupted(monkeypatch):
    mlp = topofast.nn.OccupancyMLP((5, 16, 1), (1,))
    field = topofast.PixelAlignedField(torch.randn(3, 4, 8, 8), mlp, topofast.Camera(torch.eye(4)))
    points = torch.randn(3, 1024 * torch.get_num_threads() + 7, 3, requires_grad=True)

    def answer():
        logits = field.logits(points)
        return logits, *torch.autograd.grad(logits.square().sum(), (points, *mlp.parameters()))

    whole, calls, call = answer(), [], native.call
    monkeypatch.setattr("topofast.ops.network.MULTIPLIES_PER_CALL", 1)
    monkeypatch.setattr(native, "call", lambda name, *rest: (calls.append(name), call(name, *rest)))
    torch.testing.assert_close(answer(), whole)
    assert calls.count("pixel_mlp_forward") == 4
