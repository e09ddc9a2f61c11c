"""Chebyshev graph convolution, pooling and unpooling."""

from typing import Any

import torch
from torch import Tensor

from topofast.errors import InputError
from topofast.ops import native
from topofast.ops.checks import check_shape, check_slope, check_tensors, check_vertices, widened
from topofast.ops.dispatch import runs_natively
from topofast.reference import cheb_conv as reference
from topofast.reference.sparse import Sparse


def cheb_conv(
    x: Tensor,
    weight: Tensor,
    operator: Sparse,
    bias: Tensor | None = None,
    shortcut: Tensor | None = None,
    slope: float = 1.0,
) -> Tensor:
    """leaky_relu(sum_k T_k(L) x weight[k] + bias + shortcut), for Chebyshev polynomials T_k.

    It computes in float32 or float64, also under autocast.

    Args:
        x: (..., V, in).
        weight: (terms, in, out).
        operator: L, usually `Topology.chebyshev`.
        bias: (out,).
        shortcut: (..., V, out).
        slope: of the leaky ReLU; 1 is no activation.

    Returns:
        (..., V, out), in the dtype of x.
    """
    given = {"x": x, "weight": weight, "bias": bias, "shortcut": shortcut}
    check_tensors(
        {name: t for name, t in given.items() if t is not None or name in ("x", "weight")}
    )
    check_vertices("x", x, operator)
    check_shape("weight", weight, "terms", x.shape[-1], "out")
    check_slope(slope)
    if weight.numel() == 0:
        raise InputError(f"weight must not be empty, but has shape {tuple(weight.shape)}")
    if bias is not None:
        check_shape("bias", bias, weight.shape[2])
        bias = widened(bias)
    if shortcut is not None:
        check_shape("shortcut", shortcut, *x.shape[:-1], weight.shape[2])
        shortcut = widened(shortcut)
    if runs_natively(x):
        matrices = operator.words(x.device), operator.T.words(x.device)
        y = _conv(widened(x), widened(weight), bias, shortcut, *matrices, slope)
    else:
        with torch.autocast(x.device.type, enabled=False):
            y = reference.cheb_conv(widened(x), widened(weight), operator, bias, shortcut, slope)
    return y.to(x.dtype)


def resample(x: Tensor, matrix: Sparse) -> Tensor:
    """Pools or unpools: `matrix` (M, V) applied to x (..., V, C), giving (..., M, C)."""
    check_tensors({"x": x})
    check_vertices("x", x, matrix, square=False)
    if not runs_natively(x):
        return reference.resample(widened(x), matrix).to(x.dtype)
    matrices = matrix.words(x.device), matrix.T.words(x.device)
    return _resample(widened(x), *matrices, matrix.shape[0]).to(x.dtype)


def _convolve(
    x: Tensor,
    weight: Tensor,
    matrix: Tensor,
    bias: Tensor | None = None,
    shortcut: Tensor | None = None,
    slope: float = 1.0,
    keep_last: bool = False,
    forward_x: Tensor | None = None,
    grad_weight: Tensor | None = None,
) -> tuple[Tensor, Tensor | None]:
    """The result for a dense x, and the terms from T_1 on that were written out."""
    terms, _, out = weight.shape
    bias, shortcut = (None if t is None else native.dense(t) for t in (bias, shortcut))
    y = native.empty((*x.shape[:-1], out), x.device)
    stored = terms - 2 + keep_last
    later_terms = native.empty((stored, *x.shape), x.device) if stored > 0 else None
    native.call(
        "cheb_conv",
        x.device,
        native.csr(matrix, x.shape[-2], x.shape[-2]),
        x.data_ptr(),
        weight.data_ptr(),
        weight.stride(),
        native.address(bias),
        native.address(shortcut),
        y.data_ptr(),
        native.address(later_terms),
        keep_last,
        native.address(forward_x),
        native.address(grad_weight),
        x.shape[:-2].numel(),
        weight.shape,
        slope,
    )
    return y, later_terms


def _conv_kernel(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    shortcut: Tensor | None,
    matrix: Tensor,
    transpose: Tensor,
    slope: float,
) -> Tensor:
    return _convolve(native.dense(x), weight, matrix, bias, shortcut, slope)[0]


def _conv_backward_kernel(
    grad: Tensor, x: Tensor, weight: Tensor, transpose: Tensor, for_weight: bool
) -> tuple[Tensor, Tensor]:
    """Both gradients come from the terms of `grad`, so forward need keep none of its own."""
    grad, grad_weight = native.dense(grad), weight.new_zeros(weight.shape)
    if not for_weight or native.KERNELS[x.device.type].has_gram:
        forward_x = native.dense(x) if for_weight else None
        grad_x, _ = _convolve(
            grad, weight.mT, transpose, forward_x=forward_x, grad_weight=grad_weight
        )
        return grad_x, grad_weight
    grad_x, later_terms = _convolve(grad, weight.mT, transpose, keep_last=True)
    terms = (grad,) if later_terms is None else (grad, *later_terms)
    for total, term in zip(grad_weight, terms, strict=True):
        native.add_gram(total, x.flatten(0, -2), term.flatten(0, -2))
    return grad_x, grad_weight


def _conv_setup(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, weight, _, _, _, transpose, ctx.slope = inputs
    ctx.save_for_backward(x, weight, transpose, None if ctx.slope == 1 else output)


def _conv_backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    x, weight, transpose, y = ctx.saved_tensors
    _, for_weight, for_bias, for_shortcut = ctx.needs_input_grad[:4]
    if y is not None:
        grad = torch.ops.aten.leaky_relu_backward(grad, y, ctx.slope, True)
    grad_x, grad_weight = _conv_backward_op(grad, x, weight, transpose, for_weight)
    grad_bias = grad.flatten(0, -2).sum(0) if for_bias else None
    return grad_x, grad_weight, grad_bias, grad if for_shortcut else None, None, None, None


def _resample_kernel(x: Tensor, matrix: Tensor, transpose: Tensor, rows: int) -> Tensor:
    x = native.dense(x)
    y = native.empty((*x.shape[:-2], rows, x.shape[-1]), x.device)
    csr, batch = native.csr(matrix, rows, x.shape[-2]), x.shape[:-2].numel()
    native.call("resample", x.device, csr, x.data_ptr(), y.data_ptr(), batch, x.shape[-1])
    return y


def _resample_setup(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, matrix, transpose, _ = inputs
    ctx.rows = x.shape[-2]
    ctx.save_for_backward(transpose, matrix)


_conv = native.define(
    "cheb_conv(Tensor x, Tensor weight, Tensor? bias, Tensor? shortcut, Tensor matrix, "
    "Tensor transpose, float slope) -> Tensor",
    _conv_kernel,
    lambda x, weight, *_: x.new_empty(*x.shape[:-1], weight.shape[2]),
)
_conv_backward_op = native.define(
    "cheb_conv_backward(Tensor grad, Tensor x, Tensor weight, Tensor transpose, bool for_weight) "
    "-> (Tensor, Tensor)",
    _conv_backward_kernel,
    lambda grad, x, weight, *_: (x.new_empty(x.shape), weight.new_empty(weight.shape)),
)
_resample = native.define(
    "resample(Tensor x, Tensor matrix, Tensor transpose, SymInt rows) -> Tensor",
    _resample_kernel,
    lambda x, matrix, transpose, rows: x.new_empty(*x.shape[:-2], rows, x.shape[-1]),
)
native.differentiate(_conv, _conv_backward, _conv_setup)
native.refuse_to_differentiate(_conv_backward_op)
native.differentiate(
    _resample,
    lambda ctx, grad: (_resample(grad, *ctx.saved_tensors, ctx.rows), None, None, None),
    _resample_setup,
)
