"""The compiled extension: loading it, and calling it with tensors that have been checked."""

import importlib
import os
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor

from topofast._sources import CSRC, source_digest
from topofast.errors import BackendError

PAD = 16  # kPad in csrc/common/context.h
_HUGE = 4 << 20

LIBRARY = torch.library.Library("topofast", "DEF")


def _load() -> tuple[Any, dict[str, Any], dict[str, str]]:
    """The module, the kernels for each type of device, and why the others have none."""
    try:
        module = importlib.import_module("_topofast")
    except ImportError as error:
        why = f"the extension cannot be imported ({error}); run `pip install .`"
        return None, {}, {"cpu": why, "cuda": why}
    if (CSRC / "pixel_mlp").is_dir() and module.source_digest != source_digest():
        why = f"the extension was built from other sources than {CSRC}; run `pip install .` again"
        return None, {}, {"cpu": why, "cuda": why}
    by_name = {kernels.name: kernels for kernels in module.cpu}
    wanted = os.environ.get("TOPOFAST_ISA") or module.cpu[0].name
    if wanted not in by_name:
        raise BackendError(f"TOPOFAST_ISA is {wanted!r}; this processor runs {', '.join(by_name)}")
    if module.cuda is None:
        why = "topofast was built without CUDA; install it again with nvcc on the PATH"
        return module, {"cpu": by_name[wanted]}, {"cuda": why}
    return module, {"cpu": by_name[wanted], "cuda": module.cuda}, {}


MODULE, KERNELS, _MISSING = _load()


def obstacle(device: torch.device) -> str | None:
    """Why there are no kernels for a device, if there are none."""
    if device.type not in KERNELS:
        return _MISSING.get(device.type, f"topofast has no kernels for {device.type} devices")
    if device.type == "cuda" and not torch.compiler.is_compiling():
        return _launch_failure(device)
    return None


@cache
def _launch_failure(device: torch.device) -> str | None:
    """One trial launch finds a GPU that is too old, and a driver older than the build's CUDA."""
    words, y = torch.zeros(2, dtype=torch.int32, device=device), torch.empty(1, device=device)
    try:
        call("resample", device, csr(words, 1, 1), y.data_ptr(), y.data_ptr(), 1, 1)
    except RuntimeError as error:
        return f"the kernels need an sm_80 or later GPU and a driver as new as nvcc ({error})"
    return None


def call(name: str, device: torch.device, *arguments: Any) -> None:
    """Runs a kernel on the device's current stream. Its workspace comes from torch."""
    workspace = []

    def allocate(size: int) -> int:
        workspace.append(empty((size,), device, torch.uint8))
        return workspace[-1].data_ptr()

    kernel = getattr(KERNELS[device.type], name)
    deterministic = torch.are_deterministic_algorithms_enabled()
    if device.type == "cpu":
        kernel((torch.get_num_threads(), 0, 0, deterministic, allocate), *arguments)
        return
    with torch.cuda.device(device):
        stream = torch.cuda.current_stream().cuda_stream
        kernel((0, device.index, stream, deterministic, allocate), *arguments)


def empty(
    shape: tuple[int, ...], device: torch.device, dtype: torch.dtype = torch.float32
) -> Tensor:
    tensor = torch.empty(shape, dtype=dtype, device=device)
    if tensor.nbytes >= _HUGE and tensor.is_cpu:
        MODULE.prefer_huge_pages(tensor.data_ptr(), tensor.nbytes)
    return tensor


def dense(tensor: Tensor) -> Tensor:
    """The tensor, or a copy, contiguous and aligned. Keep it until the kernel has been called."""
    if tensor.is_contiguous() and tensor.data_ptr() % 16 == 0:
        return tensor
    return empty(tuple(tensor.shape), tensor.device, tensor.dtype).copy_(tensor)


def address(tensor: Tensor | None) -> int:
    return 0 if tensor is None else tensor.data_ptr()


def padded(width: int) -> int:
    return (width + PAD - 1) // PAD * PAD


def csr(words: Tensor, rows: int, width: int) -> tuple[int, ...]:
    """A kernel's view of `Sparse.words`."""
    starts, entries = words.data_ptr(), (words.numel() - rows - 1) // 2
    columns = starts + 4 * (rows + 1)
    return starts, columns, columns + 4 * entries, rows, width


def add_gram(total: Tensor, a: Tensor, b: Tensor) -> None:
    """total (m, n) += a' b, for a (rows, m) and b (rows, n) whose rows are contiguous."""
    if a.dtype != torch.float32:
        total += a.T @ b
    elif KERNELS[a.device.type].has_gram:
        strides = a.stride(0), b.stride(0), total.stride(0)
        addresses = a.data_ptr(), b.data_ptr(), total.data_ptr()
        call("gram", a.device, (*addresses, *strides, len(a), *total.shape))
    else:
        total.addmm_(a.T, b)


def define(schema: str, kernel: Callable[..., Any], fake: Callable[..., Any]) -> Any:
    """Registers an op with torch. `torch.library.custom_op` would take seconds at first use."""
    name = LIBRARY.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
    for key in ("CPU", "CUDA"):
        LIBRARY.impl(name, kernel, key)
    torch.library.register_fake(f"topofast::{name}", fake, lib=LIBRARY)
    return getattr(torch.ops.topofast, name).default


def differentiate(op: Any, backward: Callable[..., Any], setup: Callable[..., None]) -> None:
    torch.library.register_autograd(op, backward, setup_context=setup, lib=LIBRARY)


def refuse_to_differentiate(op: Any) -> None:
    """For a backward op, whose gradient would otherwise quietly be zero."""

    def backward(ctx: Any, *grads: Any) -> None:
        raise BackendError(
            f"{op.name()} has no derivative; compute second derivatives "
            "under `with topofast.backend('reference')`"
        )

    differentiate(op, backward, lambda ctx, inputs, output: None)
