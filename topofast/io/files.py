"""How every file is read and written: one clear error, and no half-written output."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from topofast.errors import InputError

PathLike = str | os.PathLike[str]


@contextmanager
def reading(path: PathLike, kind: str) -> Iterator[None]:
    """Turns whatever a parser raises for a bad file into one `InputError` that names it."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
        if isinstance(error, KeyError):
            cause = f"it lacks {cause}"
        raise InputError(f"cannot read {os.fspath(path)} as {kind}: {cause}") from error


@contextmanager
def writing(path: PathLike) -> Iterator[Path]:
    """Yields a scratch path beside `path`, which takes its place only if all goes well."""
    path = Path(path)
    scratch = path.with_name(f".{secrets.token_hex(6)}.partial{path.suffix}")
    try:
        yield scratch
        scratch.replace(path)
    except OSError as error:
        raise OSError(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        scratch.unlink(missing_ok=True)


def read_arrays(path: PathLike, kind: str, *names: str) -> dict[str, np.ndarray]:
    """Those of the named arrays that an .npz file holds. Pickled objects are refused."""
    with reading(path, kind), open(path, "rb") as file, np.lib.npyio.NpzFile(file) as archive:
        return {name: archive[name] for name in names if name in archive}


def require_version(path: PathLike, found: object, supported: int) -> None:
    if str(found) != str(supported):
        raise InputError(
            f"{os.fspath(path)} has format version {found}, and this topofast reads version "
            f"{supported}; upgrade topofast"
        )
