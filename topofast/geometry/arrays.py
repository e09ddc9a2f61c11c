"""From whatever holds a user's numbers to tensors."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from topofast.errors import InputError


def as_tensor(values: Any, name: str) -> Tensor:
    """A tensor as it is; a copy of an array or of nested lists."""
    if isinstance(values, Tensor):
        return values
    try:
        array = np.asarray(values)
        return torch.from_numpy(array.astype(array.dtype.newbyteorder("="), order="C"))
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of numbers: {error}") from error


def as_floats(values: Any, name: str) -> Tensor:
    """A float32 or float64 tensor as it is; anything else in float32."""
    tensor = as_tensor(values, name)
    return tensor if tensor is values and tensor.dtype == torch.float64 else tensor.float()


def as_faces(faces: Any, vertex_count: int | None = None) -> Tensor:
    """Triangles as an int64 (F, 3) tensor whose indices lie in [0, vertex_count)."""
    faces = as_tensor(faces, "faces")
    if faces.ndim != 2 or faces.shape[1] != 3:
        raise InputError(f"faces must be triangles, of shape (F, 3), not {tuple(faces.shape)}")
    if faces.is_floating_point() or faces.is_complex() or faces.dtype == torch.bool:
        raise InputError(f"faces must hold integer vertex indices, not {faces.dtype}")
    faces = faces.long()
    if len(faces):
        low, high = map(int, faces.aminmax())
        if low < 0:
            raise InputError(f"faces hold the negative vertex index {low}")
        if vertex_count is not None and high >= vertex_count:
            raise InputError(
                f"faces hold the vertex index {high}, so they are for a mesh of at least "
                f"{high + 1} vertices, but there are {vertex_count}"
            )
    return faces
