"""Chooses between the kernels and the reference."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Literal

import torch
from torch import Tensor

from topofast.errors import BackendError, InputError
from topofast.ops import native

Backend = Literal["auto", "native", "reference"]


class _Choice(threading.local):
    def __init__(self) -> None:
        self.name: Backend = "auto"


_choice = _Choice()


@contextmanager
def backend(name: Backend) -> Iterator[None]:
    """Sets the backend of every op that this thread calls within a `with` block.

    "auto", the default, runs the kernels where they can run and otherwise the PyTorch reference.
    "native" raises `BackendError` instead of falling back. "reference" runs no kernel.
    """
    if name not in ("auto", "native", "reference"):
        raise InputError(f"the backend must be 'auto', 'native' or 'reference', not {name!r}")
    before, _choice.name = _choice.name, name
    try:
        yield
    finally:
        _choice.name = before


def runs_natively(like: Tensor, beyond: str | None = None) -> bool:
    """Whether a kernel will take tensors like this one. `beyond` says why none could."""
    if _choice.name == "reference":
        return False
    if like.dtype == torch.float64:
        beyond = "the kernels do not compute in float64"
    why = beyond or native.obstacle(like.device)
    if why is None:
        return True
    if _choice.name == "native":
        raise BackendError(f"the native backend cannot run this: {why}")
    if beyond is None:
        _warn_once(why)
    return False


@cache
def _warn_once(why: str) -> None:
    warnings.warn(f"running the slower PyTorch reference, because {why}", stacklevel=4)


def describe_backend(device: torch.device) -> str:
    """What "auto" runs on a device."""
    return (
        "reference" if native.obstacle(device) else f"native ({native.KERNELS[device.type].name})"
    )


def quick_dtype(device: torch.device) -> torch.dtype:
    """For networks that need few digits: bfloat16 on a CPU that multiplies it natively."""
    return torch.bfloat16 if "bf16" in describe_backend(device) else torch.float32
