"""MakeHuman's clothes and hair: an .mhclo file and the .obj that it names."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from topofast.io.files import reading
from topofast.io.obj import read_layout

BASE_VERTICES = 19158


@dataclass(frozen=True)
class Proxy:
    """A surface tied to MakeHuman's base mesh. All indices are in MakeHuman's numbering.

    Vertex i lies at sum_k weights[i, k] * base[anchors[i, k]] + offsets[i] * scale, where the
    scale along each axis is the distance between that axis' two `gauges` over its `gauge_lengths`.
    """

    name: str
    faces: np.ndarray  # (F, 3)
    anchors: np.ndarray  # (V, 3)
    weights: np.ndarray  # (V, 3)
    offsets: np.ndarray  # (V, 3)
    gauges: np.ndarray  # (3, 2)
    gauge_lengths: np.ndarray  # (3,)
    hidden: np.ndarray  # the base vertices that it covers


def read_proxy(path: Path) -> Proxy:
    with reading(path, "MakeHuman clothes"):
        header: dict[str, list[str]] = {}
        rows: list[list[str]] = []
        hidden: list[int] = []
        for line in path.read_text(encoding="utf-8-sig").splitlines():
            words = line.split()
            if not words or words[0].startswith("#"):
                continue
            if not words[0].isdigit():
                header[words[0]] = words[1:]
            elif "delete_verts" in header:
                for first, last in re.findall(r"(\d+)(?:\s*-\s*(\d+))?", line):
                    hidden.extend(range(int(first), min(int(last or first) + 1, BASE_VERTICES)))
            else:  # A lone index puts the vertex on that base vertex.
                rows.append(words * 3 + list("100000") if len(words) == 1 else words)
        table = np.array(rows, np.float64).reshape(len(rows), 9)
        scales = np.array([header[f"{axis}_scale"] for axis in "xyz"], np.float64)
        faces = read_layout(path.with_name(" ".join(header["obj_file"])))[0]
        anchors, gauges = table[:, :3].astype(np.int64), scales[:, :2].astype(np.int64)
        if max(anchors.max(), gauges.max()) >= BASE_VERTICES or faces.max() >= len(table):
            raise ValueError("it refers to vertices that do not exist")
        weights, offsets = table[:, 3:6].astype(np.float32), table[:, 6:].astype(np.float32)
        covered = np.array(hidden, np.int64)
        return Proxy(path.stem, faces, anchors, weights, offsets, gauges, scales[:, 2], covered)
