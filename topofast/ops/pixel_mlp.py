"""The pixel-aligned implicit function, fused."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from topofast.ops import native
from topofast.ops.checks import widened
from topofast.ops.dispatch import runs_natively
from topofast.ops.network import (
    Network,
    autocast_to,
    check_query,
    native_precision,
    wanted_precision,
)
from topofast.reference import pixel_mlp as reference

#: Forward keeps its activations for backward up to this size. Past it, backward makes them again.
TAPE_BYTES = 160 << 20
#: Backward works through the points in chunks with about this much in deltas.
CHUNK_BYTES = {"cpu": 16 << 20, "cuda": 96 << 20}


def pixel_mlp(
    points: Tensor,
    features: Tensor,
    camera: Tensor,
    weights: Sequence[Tensor],
    biases: Sequence[Tensor],
    skips: Sequence[int] = (),
    depth_scale: float = 1.0,
    slope: float = 0.01,
    *,
    occupancy: bool = False,
    precision: torch.dtype | None = None,
) -> Tensor:
    """Eq. 3: projects points, samples features there, and runs an MLP on [features, depth].

    Sampling is bilinear, with `align_corners=True` and zero padding. Every tensor argument has a
    gradient.

    Args:
        points: (B, N, 3).
        features: (B, C, H, W), fastest when channels-last.
        camera: (4, 4) or (B, 4, 4), orthographic or perspective; see `Camera`.
        weights, biases: each layer's, as `nn.Linear` holds them. The first takes C + 1 inputs.
        skips: the layers, counted from 0, that take [hidden, input].
        depth_scale: multiplies depth on its way into the MLP.
        slope: of the leaky ReLU after every layer but the last.
        occupancy: return sigmoid(logit), and 0 outside the image, instead of the logit.
        precision: of the products. By default autocast's, or else that of the weights.

    Returns:
        (B, N, out), in the dtype of the points.
    """
    beyond = check_query(points, features, camera, weights, biases, skips, slope)
    precision, dtype = wanted_precision(precision, weights[0]), points.dtype
    points, features = widened(points), widened(features)
    camera = camera.to(points.dtype).expand(len(points), 4, 4)
    weights, biases = [widened(w) for w in weights], [widened(b) for b in biases]
    # A sample of a channels-first map touches a cache line for every number.
    if features.stride(1) != 1 and 16 * points.shape[1] > features.shape[2] * features.shape[3]:
        features = features.contiguous(memory_format=torch.channels_last)

    if not runs_natively(points, beyond):
        with autocast_to(precision, points.device):
            return reference.pixel_mlp(
                points, features, camera, weights, biases, skips, depth_scale, slope, occupancy
            ).to(dtype)

    precision = native_precision(precision, points.device)
    tensors = points, features, camera, *weights, *biases
    tape_bytes = points.shape[0] * points.shape[1] * sum(_tape_widths(weights)) * precision.itemsize
    keep = (
        torch.is_grad_enabled()
        and any(t.requires_grad for t in tensors)
        and tape_bytes <= TAPE_BYTES
    )
    settings = depth_scale, slope, precision, occupancy, bool(keep)
    return _forward_op(points, features, camera, weights, biases, *settings)[0].to(dtype)


def _tape_widths(weights: Sequence[Tensor]) -> list[int]:
    return [native.padded(n) for n in (weights[0].shape[1], *(w.shape[0] for w in weights[:-1]))]


def _matrices(flat: Tensor, rows: int, widths: list[int]) -> list[Tensor]:
    parts = flat.split([rows * width for width in widths])
    return [part.view(rows, width) for part, width in zip(parts, widths, strict=True)]


def _new_matrices(rows: int, widths: list[int], like: Tensor, dtype: torch.dtype) -> list[Tensor]:
    return _matrices(native.empty((rows * sum(widths),), like.device, dtype), rows, widths)


def _query(points: Tensor, features: Tensor, camera: Tensor) -> tuple[int, ...]:
    """The members of csrc's Query, but for its range of points."""
    addresses = points.data_ptr(), camera.data_ptr(), features.data_ptr()
    return *addresses, *features.stride(), *features.shape[2:], points.shape[1]


def _forward(
    points: Tensor,
    features: Tensor,
    camera: Tensor,
    weights: list[Tensor],
    biases: list[Tensor],
    depth_scale: float,
    slope: float,
    precision: torch.dtype,
    occupancy: bool,
    keep_tape: bool,
) -> tuple[Tensor, Tensor]:
    network, device = Network(weights, biases, depth_scale, slope, precision), points.device
    points, camera = points.contiguous(), camera.contiguous()
    count, widths = points.numel() // 3, _tape_widths(weights)
    outputs = native.empty((*points.shape[:2], network.widths[-1]), device)
    tape = native.empty((count * sum(widths) if keep_tape else 0,), device, precision)
    taped = _matrices(tape, count, widths) if keep_tape else []
    query = _query(points, features, camera)
    for first, size in network.spans(count):
        mlp = network.describe([matrix[first:] for matrix in taped])
        address = outputs.data_ptr() + first * outputs.stride(1) * outputs.element_size()
        native.call(
            "pixel_mlp_forward", device, mlp, (*query, first, size), occupancy, address, 0, 0
        )
    return outputs, tape


def _forward_fake(
    points: Tensor, features: Tensor, camera: Tensor, weights: list[Tensor], *rest: Any
) -> tuple[Tensor, Tensor]:
    *_, precision, _, keep_tape = rest
    size = points.shape[0] * points.shape[1] * sum(_tape_widths(weights)) if keep_tape else 0
    outputs = points.new_empty(*points.shape[:2], weights[-1].shape[0])
    return outputs, points.new_empty(size, dtype=precision)


def _gradients(
    points: Tensor, features: Tensor, weights: list[Tensor], wanted: list[bool], empty: Any
) -> list[Tensor]:
    """Room for the gradients of projected points, features, weights and biases, where wanted."""
    batch, channels, height, width = features.shape
    shapes = [
        (*points.shape[:2], 4) if wanted[0] else (0,),
        (batch, height, width, channels) if wanted[1] else (0,),
        *(weight.shape if wanted[2] else (0,) for weight in weights),
        *(weight.shape[:1] if wanted[2] else (0,) for weight in weights),
    ]
    return [empty(shape) for shape in shapes]


def _backward(
    grad: Tensor,
    tape: Tensor,
    points: Tensor,
    features: Tensor,
    camera: Tensor,
    weights: list[Tensor],
    biases: list[Tensor],
    depth_scale: float,
    slope: float,
    wanted: list[bool],
) -> list[Tensor]:
    network, device = Network(weights, biases, depth_scale, slope, tape.dtype), points.device
    points, camera, grad = points.contiguous(), camera.contiguous(), grad.flatten(0, 1).contiguous()
    results = _gradients(
        points, features, weights, wanted, lambda s: native.empty(s, device).zero_()
    )
    projected, grad_features, *grad_parameters = results

    count, tape_widths = len(grad), _tape_widths(weights)
    delta_widths = [native.padded(width) for width in network.widths]
    chunk = CHUNK_BYTES[device.type] // (sum(delta_widths) * tape.element_size())
    chunk = max(min(max(chunk, 192 * torch.get_num_threads()), count), 1)
    deltas = _new_matrices(chunk, delta_widths, points, tape.dtype)
    grad_input = native.empty((chunk, tape_widths[0]), device) if wanted[0] or wanted[1] else None
    if tape.numel():
        activations = _matrices(tape, count, tape_widths)
    else:
        activations = _new_matrices(chunk, tape_widths, points, tape.dtype)
        logits = torch.empty_like(grad[:chunk])

    for first in range(0, count, chunk):
        size = min(chunk, count - first)
        rows = [matrix[first if tape.numel() else 0 :][:size] for matrix in activations]
        mlp = network.describe(rows, deltas)
        query = *_query(points, features, camera), first, size
        if not tape.numel():
            native.call("pixel_mlp_forward", device, mlp, query, False, logits.data_ptr(), 0, 0)
        native.call(
            "pixel_mlp_backward",
            device,
            mlp,
            query,
            grad[first].data_ptr(),
            native.address(grad_input),
            grad_features.data_ptr() if wanted[1] else 0,
            projected.view(-1, 4)[first].data_ptr() if wanted[0] else 0,
        )
        for layer, width in enumerate(network.widths if wanted[2] else ()):
            delta, total = deltas[layer][:size, :width], grad_parameters[layer]
            hidden, inputs = network.hidden[layer], network.inputs[layer]
            if hidden:
                native.add_gram(total[:, :hidden], delta, rows[layer][:, :hidden])
            if inputs:
                native.add_gram(total[:, hidden:], delta, rows[0][:, :inputs])
            grad_parameters[len(weights) + layer] += delta.sum(0, dtype=torch.float32)
    return results


def _setup(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    points, features, camera, weights, biases, ctx.depth_scale, ctx.slope, _, occupancy, _ = inputs
    outputs, tape = output
    ctx.mark_non_differentiable(tape)
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(
        outputs if occupancy else None, tape, points, features, camera, *weights, *biases
    )


def _differentiate(ctx: Any, grad: Tensor | None, _: Any) -> tuple[Any, ...]:
    occupancies, tape, points, features, camera, *parameters = ctx.saved_tensors
    for_points, for_features, for_camera, for_weights, for_biases = ctx.needs_input_grad[:5]
    layers = len(parameters) // 2
    if grad is None:
        return None, None, None, [None] * layers, [None] * layers, *[None] * 5
    if occupancies is not None:  # Zero outside the image, as it should be.
        grad = grad * occupancies * (1 - occupancies)
    wanted = [for_points or for_camera, for_features, any(for_weights) or any(for_biases)]
    network = parameters[:layers], parameters[layers:], ctx.depth_scale, ctx.slope
    projected, grad_features, *rest = _backward_op(
        grad, tape, points, features, camera, *network, wanted
    )
    rest = rest if wanted[2] else [None] * len(rest)
    with torch.autocast(points.device.type, enabled=False):
        return (
            projected @ camera[..., :3] if for_points else None,
            grad_features.movedim(-1, 1) if for_features else None,
            projected.mT @ torch.nn.functional.pad(points, (0, 1), value=1) if for_camera else None,
            rest[:layers],
            rest[layers:],
            *[None] * 5,
        )


_QUERY = (
    "Tensor points, Tensor features, Tensor camera, Tensor[] weights, Tensor[] biases, "
    "float depth_scale, float slope"
)
_forward_op = native.define(
    f"pixel_mlp({_QUERY}, ScalarType precision, bool occupancy, bool keep_tape) "
    "-> (Tensor, Tensor)",
    _forward,
    _forward_fake,
)
_backward_op = native.define(
    f"pixel_mlp_backward(Tensor grad, Tensor tape, {_QUERY}, bool[] wanted) -> Tensor[]",
    _backward,
    lambda grad, tape, points, features, camera, weights, *rest: _gradients(
        points, features, weights, rest[-1], points.new_empty
    ),
)
native.differentiate(_forward_op, _differentiate, _setup)
native.refuse_to_differentiate(_backward_op)
