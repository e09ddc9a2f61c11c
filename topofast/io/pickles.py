"""The arrays in an SMPL .pkl file, without running any of it.

Every name that such a file may call is replaced by an inert record of the call. Arrays are then
built from the recorded bytes, so neither chumpy nor numpy's own unpickling is involved.
"""

import pickle
from typing import Any

import numpy as np
import scipy.sparse

from topofast.io.files import MOST_EXPANDED, PathLike, reading, require_at_most

_ALLOWED = {
    "numpy": {"_reconstruct", "_frombuffer", "ndarray", "dtype", "scalar"},
    "scipy": {"csc_matrix", "csr_matrix", "csc_array", "csr_array"},
    "chumpy": {"Ch"},
    "_codecs": {"encode"},
    **{module: {"_reconstructor"} for module in ("copy_reg", "copyreg")},
    **{module: {"object", "set", "bytes"} for module in ("__builtin__", "builtins")},
}


class _Record:
    name: str
    arguments: tuple[Any, ...] = ()
    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


# The unpickler written in Python allocates only what the file really holds.
class _Reader(pickle._Unpickler):
    def find_class(self, module: str, name: str) -> type:
        if name not in _ALLOWED.get(module.partition(".")[0], ()):
            raise ValueError(f"it asks to run {module}.{name}, which no body model needs")
        return type(name, (_Record,), {"name": name})


def read_pickled_arrays(path: PathLike, kind: str, *names: str) -> dict[str, np.ndarray]:
    """Those of the named arrays that a pickled dictionary holds."""
    with reading(path, kind, MOST_EXPANDED), open(path, "rb") as file:
        found = _Reader(file, encoding="latin1").load()
        return {name: _array(found[name]) for name in names if name in found}


def _array(record: _Record) -> np.ndarray:
    name = record.arguments[0].name if record.name == "_reconstructor" else record.name
    if name == "Ch":
        return _array(record.state["x"])
    if name.startswith("cs"):
        shape = record.state["_shape"]
        require_at_most(8 * int(shape[0]) * int(shape[1]), MOST_EXPANDED, "bytes in a matrix")
        parts = tuple(_array(record.state[key]) for key in ("data", "indices", "indptr"))
        matrix = getattr(scipy.sparse, f"{name[:3]}_array")(parts, shape)
        matrix.check_format()
        return matrix.toarray()
    if name == "_frombuffer":
        data, dtype, shape, order = record.arguments[:4]
    else:
        _, shape, dtype, fortran, data = record.state
        order = "F" if fortran else "C"
    data = data.arguments[0] if isinstance(data, _Record) else data
    data = data.encode("latin1") if isinstance(data, str) else data
    dtype = np.dtype(dtype.arguments[0]).newbyteorder(dtype.state[1])
    return np.frombuffer(data, dtype).reshape(shape, order=order).astype(dtype.newbyteorder("="))
