"""The constant sparse matrices that the mesh ops take."""

import warnings

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from topofast.errors import InputError

MAX_ENTRIES = 2**31 - 1


class Sparse:
    """A constant matrix in compressed rows, with its transpose as `.T`.

    Kernels trust these indices, so this constructor is the one place that checks them.

    Attributes:
        starts: (rows + 1,) int32, where each row begins in `columns` and `values`.
        columns: (entries,) int32.
        values: (entries,) float32.
        symmetric: whether the matrix is its own transpose.
    """

    def __init__(
        self,
        matrix: scipy.sparse.sparray,
        device: torch.device | str = "cpu",
        _transpose: "Sparse | None" = None,
    ) -> None:
        self.scipy = scipy.sparse.csr_array(matrix, dtype=np.float64, copy=True)
        try:
            self.scipy.check_format(full_check=True)
        except ValueError as error:
            raise InputError(f"the sparse matrix is malformed: {error}") from error
        self.shape: tuple[int, int] = self.scipy.shape
        if max(*self.shape, self.scipy.nnz) > MAX_ENTRIES:
            raise InputError(f"a sparse matrix may hold {MAX_ENTRIES} rows, columns or entries")
        self.scipy.sum_duplicates()
        # A plan outlives the call that made it, and autograd refuses inference tensors.
        with torch.inference_mode(False):
            self.starts = torch.tensor(self.scipy.indptr, dtype=torch.int32, device=device)
            self.columns = torch.tensor(self.scipy.indices, dtype=torch.int32, device=device)
            self.values = torch.tensor(self.scipy.data, dtype=torch.float32, device=device)
        self.device = self.values.device
        self._copies = {self.device: self}
        self._torch: dict[torch.dtype, Tensor] = {}
        square = self.shape[0] == self.shape[1]
        self.symmetric: bool = square and (self.scipy != self.scipy.T).nnz == 0
        self.T: Sparse = _transpose or (
            self if self.symmetric else Sparse(self.scipy.T, device, self)
        )

    def __reduce__(self) -> tuple[type, tuple[scipy.sparse.sparray, torch.device]]:
        return Sparse, (self.scipy, self.device)

    def to(self, device: torch.device) -> "Sparse":
        """This matrix on `device`. Each copy is made once."""
        if device == self.device:
            return self
        if device not in self._copies:
            self._copies[device] = Sparse(self.scipy, device)
        return self._copies[device]

    def as_torch(self, dtype: torch.dtype) -> Tensor:
        """This matrix as a `torch.sparse_csr` tensor, rounded once from float64."""
        if dtype not in self._torch:
            with warnings.catch_warnings(), torch.inference_mode(False):
                warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
                values = torch.tensor(self.scipy.data, dtype=dtype, device=self.device)
                self._torch[dtype] = torch.sparse_csr_tensor(
                    self.starts, self.columns, values, self.shape, check_invariants=False
                )
        return self._torch[dtype]


class _Product(torch.autograd.Function):
    """Left alone, torch would transpose the matrix anew in every backward pass."""

    @staticmethod
    def forward(ctx: torch.autograd.function.FunctionCtx, matrix: Sparse, x: Tensor) -> Tensor:
        ctx.matrix = matrix  # type: ignore[attr-defined]
        with torch.autocast(x.device.type, enabled=False):
            return matrix.as_torch(x.dtype) @ x.contiguous()

    @staticmethod
    def backward(ctx: torch.autograd.function.FunctionCtx, grad: Tensor) -> tuple[None, Tensor]:
        return None, _Product.apply(ctx.matrix.T, grad)  # type: ignore[attr-defined]


def product(matrix: Sparse, x: Tensor) -> Tensor:
    """`matrix` (M, V) times `x` (V, ...), giving (M, ...)."""
    flat = x.reshape(len(x), x.shape[1:].numel())
    if x.device.type == "mps":  # It has no compressed sparse tensors.
        rows = torch.repeat_interleave(matrix.starts.diff())
        terms = flat[matrix.columns] * matrix.values[:, None]
        result = flat.new_zeros(matrix.shape[0], flat.shape[1]).index_add(0, rows, terms)
    else:
        result = _Product.apply(matrix, flat)
    return result.view(matrix.shape[0], *x.shape[1:])
