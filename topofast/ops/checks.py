"""What the ops demand of their arguments. Native code relies on all of it."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from topofast.errors import InputError
from topofast.reference.sparse import Sparse

HALVES = (torch.bfloat16, torch.float16)
_FLOATS = (torch.float32, torch.float64, *HALVES)


def check_tensors(tensors: dict[str, Any]) -> None:
    """All must be floating-point and on one device, and either all or none float64."""
    first_name, first = next(iter(tensors.items()))
    for name, tensor in tensors.items():
        if not isinstance(tensor, Tensor):
            raise InputError(f"{name} must be a tensor, not a {type(tensor).__name__}")
        if tensor.dtype not in _FLOATS or tensor.layout != torch.strided:
            raise InputError(
                f"{name} must be dense and floating-point, not {tensor.layout} {tensor.dtype}"
            )
        if tensor.device != first.device:
            raise InputError(
                f"{name} is on {tensor.device} and {first_name} on {first.device}; "
                "move them to one device"
            )
        if (tensor.dtype == torch.float64) != (first.dtype == torch.float64):
            raise InputError(
                f"{name} is {tensor.dtype} and {first_name} is {first.dtype}; "
                "give them one dtype, with .float() or .double()"
            )


def check_shape(name: str, tensor: Tensor, *expected: int | str) -> None:
    """A string among the expected sizes stands for any size."""
    if tensor.ndim != len(expected) or any(
        not isinstance(want, str) and want != size
        for want, size in zip(expected, tensor.shape, strict=True)
    ):
        wanted = ", ".join(map(str, expected))
        raise InputError(f"{name} must have shape ({wanted}), not {tuple(tensor.shape)}")


def check_vertices(name: str, x: Tensor, matrix: Sparse, square: bool = True) -> None:
    if not isinstance(matrix, Sparse):
        raise InputError(f"the operator must be an ops.Sparse, not a {type(matrix).__name__}")
    if square and matrix.shape[0] != matrix.shape[1]:
        raise InputError(f"the operator must be square, not {matrix.shape}")
    if x.ndim < 2:
        raise InputError(f"{name} must have shape (..., vertices, channels), not {tuple(x.shape)}")
    if x.shape[-2] != matrix.shape[1]:
        raise InputError(
            f"{name} of shape {tuple(x.shape)} has {x.shape[-2]} vertices, but the topology has "
            f"{matrix.shape[1]}; for vertices in no face, give Topology a vertex_count"
        )


def check_skips(skips: Sequence[int], layers: int) -> None:
    if any(skip not in range(1, layers) for skip in skips):
        raise InputError(f"skips must be layers from 1 to {layers - 1}, not {tuple(skips)}")


def check_slope(slope: float) -> None:
    if not slope >= 0:  # Backward reads the sign of the input from that of the output.
        raise InputError(f"the leaky ReLU's slope must not be negative, and is {slope}")


def widened(tensor: Tensor) -> Tensor:
    """Half-precision tensors in float32, and others as they are."""
    return tensor.float() if tensor.dtype in HALVES else tensor


def as_device(name: torch.device | str) -> torch.device:
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError) as error:  # The latter from a torch without CUDA.
        cause = str(error).splitlines()[0].split(". ")[0]
        raise InputError(f"cannot use the device {str(name)!r}: {cause}") from error
