"""The skip MLP of `pixel_mlp` and `Rays`: its checks, and its description for a kernel."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from topofast.errors import InputError
from topofast.ops import native
from topofast.ops.checks import HALVES, check_shape, check_skips, check_slope, check_tensors

MAX_LAYERS = 16  # kMaxLayers in csrc/pixel_mlp/pixel_mlp.h
MAX_MAP_SIDE = 1 << 20
#: What one thread does in about a quarter of a second.
MULTIPLIES_PER_CALL = 1 << 35
_PRECISIONS = (torch.float32, torch.bfloat16, torch.float16)  # As in csrc/common/context.h


def check_query(
    points: Tensor,
    features: Tensor,
    camera: Tensor,
    weights: Sequence[Tensor],
    biases: Sequence[Tensor],
    skips: Sequence[int],
    slope: float,
) -> str | None:
    """Raises for a query that makes no sense. Returns why it is beyond the kernels, if it is."""
    if len(weights) == 0 or len(weights) != len(biases):
        raise InputError(
            f"each layer needs a weight and a bias; there are {len(weights)} and {len(biases)}"
        )
    # A camera often comes from numpy in float64, and is cast without complaint.
    cast = isinstance(camera, Tensor) and camera.is_floating_point() and isinstance(points, Tensor)
    tensors = {
        "points": points,
        "features": features,
        "camera": camera.to(points.dtype) if cast else camera,
    }
    for layer, (weight, bias) in enumerate(zip(weights, biases, strict=True)):
        tensors[f"weights[{layer}]"], tensors[f"biases[{layer}]"] = weight, bias
    check_tensors(tensors)

    check_shape("features", features, "B", "C", "H", "W")
    batch, channels, height, width = features.shape
    if channels == 0 or not (0 < height <= MAX_MAP_SIDE and 0 < width <= MAX_MAP_SIDE):
        raise InputError(
            f"features must have channels, and sides of 1 to {MAX_MAP_SIDE} pixels, "
            f"not shape {tuple(features.shape)}"
        )
    check_shape("points", points, batch, "N", 3)
    check_shape("camera", camera, *([batch] if camera.ndim > 2 else []), 4, 4)
    check_skips(skips, len(weights))
    check_slope(slope)
    hidden = 0
    for layer, (weight, bias) in enumerate(zip(weights, biases, strict=True)):
        inputs = channels + 1 if layer == 0 or layer in skips else 0
        check_shape(f"weights[{layer}]", weight, "width", hidden + inputs)
        hidden = weight.shape[0]
        check_shape(f"biases[{layer}]", bias, hidden)
        if hidden == 0:
            raise InputError(f"weights[{layer}] has no rows")
    return f"the kernels take at most {MAX_LAYERS} layers" if len(weights) > MAX_LAYERS else None


def wanted_precision(precision: torch.dtype | None, weight: Tensor) -> torch.dtype:
    """The argument if given, else autocast's dtype, else that of the weights."""
    if precision is not None and precision not in _PRECISIONS:
        raise InputError(f"precision must be float32, bfloat16 or float16, not {precision}")
    if weight.dtype == torch.float64:
        return torch.float64
    if precision is None and torch.is_autocast_enabled(weight.device.type):
        return torch.get_autocast_dtype(weight.device.type)
    return precision or weight.dtype


def native_precision(precision: torch.dtype, device: torch.device) -> torch.dtype:
    """Float32 stands in for a half precision that the processor would only emulate."""
    kernels = native.KERNELS[device.type]
    has = {torch.bfloat16: kernels.bfloat16, torch.float16: kernels.float16}
    return precision if has.get(precision) else torch.float32


def autocast_to(precision: torch.dtype, device: torch.device) -> torch.autocast:
    half = precision in HALVES
    return torch.autocast(device.type, precision if half else None, enabled=half)


class Network:
    """Float32 weights and biases, held dense for as long as a kernel may read them."""

    def __init__(
        self,
        weights: Sequence[Tensor],
        biases: Sequence[Tensor],
        depth_scale: float,
        slope: float,
        precision: torch.dtype,
    ) -> None:
        self.weights, self.biases = (
            [w.contiguous() for w in weights],
            [b.contiguous() for b in biases],
        )
        self.precision = precision
        self.widths = [weight.shape[0] for weight in weights]
        self.hidden = [0, *self.widths[:-1]]
        self.inputs = [w.shape[1] - hidden for w, hidden in zip(weights, self.hidden, strict=True)]
        self._settings = self.inputs[0] - 1, slope, depth_scale, _PRECISIONS.index(precision)

    def spans(self, count: int) -> list[tuple[int, int]]:
        """The first and the count of the points of each call. Ctrl-C acts only between calls."""
        size = max(count, 1)
        if self.weights[0].is_cpu:
            each = MULTIPLIES_PER_CALL // max(sum(map(Tensor.numel, self.weights)), 1 << 14)
            size = max(each, 1024) * torch.get_num_threads()
        return [(first, min(size, count - first)) for first in range(0, count, size)]

    def describe(
        self,
        tape: Sequence[Tensor] = (),
        deltas: Sequence[Tensor] = (),
        shares: Sequence[Tensor | None] = (),
    ) -> tuple[Any, ...]:
        """The members of csrc's Mlp. `tape` is the input, followed by each hidden layer."""

        def address(tensors: Sequence[Tensor | None], index: int) -> int:
            return native.address(tensors[index]) if index < len(tensors) else 0

        layers = [
            (
                *(self.weights[i].data_ptr(), self.biases[i].data_ptr()),
                *(self.widths[i], self.hidden[i], self.inputs[i]),
                *(address(shares, i), address(tape, i + 1), address(deltas, i)),
            )
            for i in range(len(self.widths))
        ]
        return layers, *self._settings, address(tape, 0)
