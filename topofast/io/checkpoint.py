"""Checkpoints: a safetensors file, with a format version and a JSON description in its header."""

import json
from collections.abc import Mapping
from typing import Any

from safetensors import safe_open
from safetensors.torch import save
from torch import Tensor

from topofast.io.files import PathLike, reading, require_version, writing

FORMAT_VERSION = 1
KIND = "a topofast checkpoint"


def write_checkpoint(path: PathLike, tensors: Mapping[str, Tensor], about: dict[str, Any]) -> None:
    header = {"format_version": str(FORMAT_VERSION), "about": json.dumps(about)}
    data = save({name: t.detach().cpu().contiguous() for name, t in tensors.items()}, header)
    with writing(path) as scratch:
        scratch.write_bytes(data)


def is_checkpoint(path: PathLike) -> bool:
    """Whether a file begins as safetensors do: with a length, and then JSON."""
    with reading(path, KIND), open(path, "rb") as file:
        return file.read(9)[8:] == b"{"


def read_checkpoint(path: PathLike) -> tuple[dict[str, Tensor], dict[str, Any]]:
    with reading(path, KIND), safe_open(path, "pt") as file:
        header = file.metadata() or {}
        require_version(path, header["format_version"], FORMAT_VERSION)
        return {name: file.get_tensor(name) for name in file.keys()}, json.loads(header["about"])  # noqa: SIM118
