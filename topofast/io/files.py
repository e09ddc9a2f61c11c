"""How every file is read and written: one clear error, and no half-written output."""

import json
import math
import os
import re
import secrets
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from topofast.errors import InputError

PathLike = str | os.PathLike[str]


#: The most bytes that one archive may expand to.
MOST_EXPANDED = 2 << 30
MOST_FACES, MOST_MESH_BYTES = 20_000_000, 2 << 30
MESH_SUFFIXES = (".ply", ".obj", ".glb", ".gltf", ".stl", ".off")


@contextmanager
def reading(path: PathLike, kind: str, most_bytes: float = math.inf) -> Iterator[None]:
    """Turns whatever a parser raises for a bad file into one `InputError` that names it."""
    try:
        require_at_most(os.stat(path).st_size, most_bytes, "bytes")
        yield
    except InputError:
        raise
    except Exception as error:
        cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
        if isinstance(error, KeyError):
            cause = f"it lacks {cause}"
        raise InputError(
            f"cannot read {os.fspath(path)} as {kind}: {_impostor(path) or cause}"
        ) from error


def _impostor(path: PathLike) -> str | None:
    """What a failed download leaves under the name of the file that was wanted."""
    with suppress(OSError), open(path, "rb") as file:
        head = file.read(200).lstrip().lower()
        if file.tell() == 0:
            return "it is empty"
        if head.startswith((b"<!doctype html", b"<html")):
            return "it is an HTML page, perhaps a login; download the file itself in a browser"
        if head.startswith(b"version https://git-lfs"):
            return "it is a Git LFS pointer; fetch the file itself with `git lfs pull`"
    return None


def require_at_most(count: float, limit: float, what: str) -> None:
    """For use while `reading`."""
    if count > limit:
        raise ValueError(f"it has {count:,} {what}, and the limit is {limit:,}")


def require_modest_archive(path: PathLike) -> None:
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            expanded = sum(member.file_size for member in archive.infolist())
        require_at_most(expanded, MOST_EXPANDED, "bytes once expanded")


def check_mesh_header(path: PathLike) -> int:
    """Refuses a mesh that says it is too large. Returns the faces that a PLY or OFF promises."""
    with reading(path, "a mesh", MOST_MESH_BYTES), open(path, "rb") as file:
        head = file.read(1 << 16)
        declared = re.findall(
            rb"^element (?:vertex|face) +(\d+)", head.partition(b"end_header")[0], re.M
        )
        for count in declared if head.startswith(b"ply") else ():
            require_at_most(int(count), MOST_FACES, "vertices or faces")
        if head.startswith((b"glTF", b"{")):
            binary = head.startswith(b"glTF")
            file.seek(20 * binary)
            layout = json.loads(file.read(int.from_bytes(head[12:16], "little") if binary else -1))
            counts = sum(accessor["count"] for accessor in layout.get("accessors", ()))
            require_at_most(counts, 8 * MOST_FACES, "elements")
        if os.stat(path).st_size == 84 + 50 * (count := int.from_bytes(head[80:84], "little")):
            require_at_most(count, MOST_FACES, "faces")  # A binary STL.
        faces = re.match(rb"(?s)ply.*?\nelement face +(\d+)|C?OFF\s+\d+\s+(\d+)", head)
        return int(faces[1] or faces[2]) if faces else 0


def check_suffix(path: PathLike, suffixes: Sequence[str]) -> str:
    suffix = Path(path).suffix.lower()
    if suffix not in suffixes:
        raise InputError(f"cannot write {path}: the name must end in {', '.join(suffixes)}")
    return suffix


def companions(path: PathLike) -> tuple[Path, Path]:
    """Where an OBJ's material and texture go. Their names are safe to write on a line of it."""
    name = re.sub(r"[^\w.-]|^-", lambda odd: "%" + os.fsencode(odd[0]).hex("%"), Path(path).name)
    return Path(path).with_name(f"{name}.mtl"), Path(path).with_name(f"{name}.png")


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
        require_modest_archive(path)
        return {name: archive[name] for name in names if name in archive}


def write_arrays(path: PathLike, version: int, arrays: Mapping[str, Any]) -> None:
    """A compressed .npz file, with its format version."""
    plain = {name: np.asarray(array) for name, array in arrays.items()}
    with writing(path) as scratch, scratch.open("wb") as file:
        np.savez_compressed(file, allow_pickle=False, format_version=version, **plain)


def require_version(path: PathLike, found: object, supported: int) -> None:
    if str(found) != str(supported):
        raise InputError(
            f"{os.fspath(path)} has format version {found}, and this topofast reads version "
            f"{supported}; upgrade topofast"
        )
