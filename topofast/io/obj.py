"""OBJ files whose vertices keep their numbers. Mesh libraries split them at UV seams."""

import codecs
import re
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from topofast.geometry.mesh import Mesh
from topofast.io.files import PathLike, companions, writing


def plain(path: PathLike) -> bytes:
    """The file without what parsers trip over, or skip in silence.

    That is a byte order mark, tabs, indents, comments after numbers, and relative indices.
    """
    data = b"\n" + Path(path).read_bytes().removeprefix(codecs.BOM_UTF8)
    data = data.replace(b"\t", b" ").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    data = re.sub(rb"\n +", b"\n", re.sub(rb"#(?<=[\d ] #).*", b"", data))
    if not re.search(rb"\nf [ \d/]*-", data):
        return data
    lines, counts = [], Counter[bytes]()
    for keyword, *words in filter(None, map(bytes.split, data.splitlines())):
        counts[keyword] += 1
        for place, word in enumerate(words if keyword == b"f" else ()):
            indices = zip(word.split(b"/"), (b"v", b"vt", b"vn"), strict=False)
            words[place] = b"/".join(
                b"%d" % (int(i) + counts[kind] + 1) if i.startswith(b"-") else i
                for i, kind in indices
            )
        lines.append(b" ".join([keyword, *words]))
    return b"\n".join(lines)


def read_layout(path: PathLike) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The triangles (F, 3), the texture coordinates (T, 2), and any triangles (F, 3) of those."""
    uv, triangles = [], []
    lines = (line.partition(b"#")[0].split() for line in plain(path).splitlines())
    for keyword, *words in filter(None, lines):
        if keyword == b"vt":
            uv.append((float(words[0]), float(words[1])))
        elif keyword == b"f":
            ring = [[int(i or 0) - 1 for i in (word + b"/").split(b"/")[:2]] for word in words]
            triangles += [(ring[0], ring[i], ring[i + 1]) for i in range(1, len(ring) - 1)]
    faces, uv_faces = np.array(triangles, np.int64).reshape(-1, 3, 2).transpose(2, 0, 1)
    return faces, np.array(uv, np.float32).reshape(-1, 2), uv_faces[(uv_faces >= 0).all(1)]


def write_obj(
    path: PathLike,
    mesh: Mesh,
    uv: Tensor | None = None,
    uv_faces: Tensor | None = None,
    png: bytes | None = None,
    colours: Tensor | None = None,
) -> None:
    """With a texture, also writes its `companions`. Without one, vertices carry their colours."""

    def lines(pattern: str, rows: Tensor) -> str:
        return (pattern * len(rows)) % tuple(rows.flatten().tolist())

    vertices, vertex = mesh.vertices, "v %.10g %.10g %.10g"
    if colours is not None and not png:
        vertices, vertex = torch.cat([vertices, colours / 255], 1), vertex + " %.4f %.4f %.4f"
    parts, files = [lines(vertex + "\n", vertices)], {}
    if png:
        material, texture = companions(path)
        parts = [f"mtllib {material.name}\n", *parts, "usemtl avatar\n"]
        files = {
            texture: png,
            material: f"newmtl avatar\nKd 1 1 1\nKs 0 0 0\nmap_Kd {texture.name}\n".encode(),
        }
    if uv is None or uv_faces is None:
        parts.append(lines("f %d %d %d\n", mesh.faces + 1))
    else:
        parts.append(lines("vt %.6f %.6f\n", uv))
        parts.append(lines("f %d/%d %d/%d %d/%d\n", torch.stack([mesh.faces, uv_faces], 2) + 1))
    with ExitStack() as stack:  # None appears before all are whole, and the OBJ comes last.
        for place, data in {Path(path): "".join(parts).encode(), **files}.items():
            stack.enter_context(writing(place)).write_bytes(data)
