"""The constant sparse matrices that the mesh ops take."""

import warnings
from typing import Any

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from topofast.errors import InputError

MAX_ENTRIES = 2**31 - 1


class Sparse:
    """A constant matrix in compressed rows, ready for any device.

    Kernels trust its indices, so this constructor is the one place that checks them.

    Args:
        symmetric: the caller's word that it is, which saves making the transpose.

    Attributes:
        scipy: the matrix itself, in float64.
        T: its transpose.
    """

    def __init__(
        self, matrix: scipy.sparse.sparray, symmetric: bool = False, _of: "Sparse | None" = None
    ) -> None:
        try:
            self.scipy = scipy.sparse.csr_array(matrix, dtype=np.float64, copy=True)
            self.scipy.check_format(full_check=True)
        except ValueError as error:
            raise InputError(f"the sparse matrix is malformed: {error}") from error
        self.shape: tuple[int, int] = (int(self.scipy.shape[0]), int(self.scipy.shape[1]))
        if max(*self.shape, self.scipy.nnz) > MAX_ENTRIES:
            raise InputError(f"a sparse matrix may hold {MAX_ENTRIES} rows, columns or entries")
        self.scipy.sum_duplicates()
        values = self.scipy.data.astype(np.float32).view(np.int32)
        words = np.concatenate([self.scipy.indptr, self.scipy.indices, values], dtype=np.int32)
        # A plan outlives the call that made it, and autograd refuses inference tensors.
        with torch.inference_mode(False):
            self._words = {"cpu": torch.from_numpy(words)}
        self._torch: dict[tuple[torch.device, torch.dtype], Tensor] = {}
        self.T: Sparse = self if symmetric else _of or Sparse(self.scipy.T, _of=self)

    def __reduce__(self) -> tuple[type, tuple[scipy.sparse.sparray]]:
        return Sparse, (self.scipy,)

    def words(self, device: torch.device) -> Tensor:
        """What a kernel takes: row starts, columns and the bits of float32 values, in int32."""
        name = str(device)
        if name not in self._words:
            with torch.inference_mode(False):
                self._words[name] = self._words["cpu"].to(device)
        return self._words[name]

    def as_torch(self, device: torch.device, dtype: torch.dtype) -> Tensor:
        """This matrix as a `torch.sparse_csr` tensor, rounded once from float64."""
        if (device, dtype) not in self._torch:
            with warnings.catch_warnings(), torch.inference_mode(False):
                warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
                entries = self.scipy.nnz
                starts, columns, _ = self.words(device).split([self.shape[0] + 1, entries, entries])
                values = torch.tensor(self.scipy.data, dtype=dtype, device=device)
                self._torch[device, dtype] = torch.sparse_csr_tensor(
                    starts, columns, values, self.shape, device=device, check_invariants=False
                )
        return self._torch[device, dtype]


class _Product(torch.autograd.Function):
    """Left alone, torch would transpose the matrix anew in every backward pass."""

    @staticmethod
    def forward(ctx: Any, matrix: Sparse, x: Tensor) -> Tensor:
        ctx.matrix = matrix
        if x.device.type == "mps":  # It has no compressed sparse tensors.
            return (matrix.as_torch(torch.device("cpu"), x.dtype) @ x.cpu()).to(x.device)
        with torch.autocast(x.device.type, enabled=False):
            return matrix.as_torch(x.device, x.dtype) @ x.contiguous()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor]:
        return None, _Product.apply(ctx.matrix.T, grad)


def product(matrix: Sparse, x: Tensor) -> Tensor:
    """`matrix` (M, V) times `x` (V, ...), giving (M, ...)."""
    flat = x.reshape(len(x), x.shape[1:].numel())
    return _Product.apply(matrix, flat).view(matrix.shape[0], *x.shape[1:])
