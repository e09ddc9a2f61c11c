"""The regulariser's energy and gradient."""

from typing import Any

from torch import Tensor

from topofast.errors import InputError
from topofast.ops import native
from topofast.ops.checks import check_tensors, check_vertices, widened
from topofast.ops.dispatch import runs_natively
from topofast.reference import laplacian as reference
from topofast.reference.laplacian import MeshLaplacian


def laplacian(offsets: Tensor, operator: MeshLaplacian) -> tuple[Tensor, Tensor]:
    """The mean over vertices and batch of |L offsets|^2, and its gradient.

    Both can be differentiated, any number of times.

    Args:
        offsets: (..., V, D).
        operator: L, which is a `Topology`'s `laplacian`.

    Returns:
        The energy (), and its gradient (..., V, D); in float32 unless the offsets are float64.
    """
    check_tensors({"offsets": offsets})
    if not isinstance(operator, MeshLaplacian):
        raise InputError(
            f"operator must be a Topology's laplacian, not a {type(operator).__name__}"
        )
    check_vertices("offsets", offsets, operator)
    offsets = widened(offsets)
    if not runs_natively(offsets):
        return reference.laplacian(offsets, operator)
    return _op(offsets, operator.neighbours.words(offsets.device))


def _kernel(offsets: Tensor, neighbours: Tensor) -> tuple[Tensor, Tensor]:
    offsets, device = native.dense(offsets), offsets.device
    energy, gradient = offsets.new_empty(()), native.empty(offsets.shape, device)
    if offsets.numel() == 0:
        return energy.zero_(), gradient
    vertices, channels = offsets.shape[-2:]
    native.call(
        "laplacian",
        device,
        native.csr(neighbours, vertices, vertices),
        offsets.data_ptr(),
        energy.data_ptr(),
        gradient.data_ptr(),
        offsets.numel() // (vertices * channels),
        channels,
    )
    return energy, gradient


def _setup(ctx: Any, inputs: tuple[Tensor, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(output[1], inputs[1])


def _backward(ctx: Any, of_energy: Tensor | None, of_gradient: Tensor | None) -> tuple[Any, ...]:
    gradient, neighbours = ctx.saved_tensors
    total = None if of_energy is None else of_energy * gradient
    if of_gradient is not None:  # The gradient is a symmetric linear map of the offsets.
        second = _op(of_gradient, neighbours)[1]
        total = second if total is None else total + second
    return total, None


_op = native.define(
    "laplacian(Tensor offsets, Tensor neighbours) -> (Tensor, Tensor)",
    _kernel,
    lambda offsets, *_: (offsets.new_empty(()), offsets.new_empty(offsets.shape)),
)
native.differentiate(_op, _backward, _setup)
