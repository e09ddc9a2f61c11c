"""Biovision's BVH: a skeleton, and a row of channels for each frame."""

import re
from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from topofast.io.files import PathLike, reading, require_at_most

MOST_FRAMES, MOST_JOINTS, MOST_BYTES = 200_000, 1000, 1 << 30
_NODE = re.compile(
    r"\s*(?:(?:ROOT|JOINT)[ \t]+(?P<name>[^{}\n]+?)|End[ \t]+Site[^{}\n]*?)\s*\{"
    r"\s*OFFSET(?P<offset>(?:\s+[^\s}]+){3})"
    r"(?:\s*CHANNELS\s+(?P<count>\d+)(?P<channels>(?:\s+[XYZ](?:position|rotation))*))?"
    r"|\s*(?P<close>\})",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Bvh:
    """J joints, parents first, over T frames. End sites are left out.

    Attributes:
        offsets: (J, 3), from each parent, at rest.
        values: (T, C), of all channels.
        channels: for each joint, the names of its own, with their columns.
    """

    names: list[str]
    parents: list[int]
    offsets: np.ndarray
    channels: list[dict[str, int]]
    values: np.ndarray
    rate: float

    def local(self, joint: int) -> tuple[np.ndarray, np.ndarray]:
        """A joint's rotations (T, 3, 3) and positions (T, 3), in its parent's frame."""
        turns = np.tile(np.eye(3), (len(self.values), 1, 1))
        positions = np.tile(self.offsets[joint], (len(self.values), 1))
        for name, column in self.channels[joint].items():
            if name.endswith("position"):
                positions[:, "xyz".index(name[0])] = self.values[:, column]
            else:
                turns = (
                    turns @ Rotation.from_euler(name[0], self.values[:, [column]], True).as_matrix()
                )
        return turns, positions


def read_bvh(path: PathLike) -> Bvh:
    with (
        reading(path, "a BVH motion", MOST_BYTES),
        open(path, encoding="utf-8-sig", errors="replace") as file,
    ):
        head: list[str] = []
        for line in file:
            if re.match(r"\s*Frame\s+Time", line, re.IGNORECASE) or len(head) > 20 * MOST_JOINTS:
                break
            head.append(line.strip()[:1000])
        found = re.fullmatch(
            r"\s*HIERARCHY(.*)\nMOTION\n+Frames: *\t*(\d+)\s*", "\n".join(head), re.I | re.S
        )
        if not found:
            raise ValueError("it lacks HIERARCHY, MOTION, Frames or Frame Time")
        frames, seconds = int(found[2]), float(line.partition(":")[2])
        require_at_most(frames, MOST_FRAMES, "frames")
        if frames == 0 or not 1e-5 < seconds < 1e3:
            raise ValueError(f"it has {frames} frames of {seconds} s")
        names, parents, offsets, channels, width = _skeleton(found[1])
        values = np.loadtxt(file, max_rows=frames, ndmin=2)
        if values.shape != (frames, width) or not (abs(values) < 1e9).all():
            raise ValueError(
                f"it should have {frames} rows of {width} finite numbers, not {values.shape}"
            )
    return Bvh(names, parents, offsets, channels, values, 1 / seconds)


def _skeleton(text: str) -> tuple[list[str], list[int], np.ndarray, list[dict[str, int]], int]:
    names: list[str] = []
    parents, offsets, channels, width, inside, at = [], [], [], 0, [-1], 0
    while inside and (node := _NODE.match(text, at)):
        at = node.end()
        if node["close"]:
            inside.pop()
        elif node["name"] is None:
            inside.append(inside[-1])
        else:
            own = (node["channels"] or "").lower().split()
            if len(set(own)) != int(node["count"] or 0):
                raise ValueError(
                    f"the channels of the joint {node['name']!r} are not as many as it says"
                )
            parents.append(inside[-1])
            inside.append(len(names))
            names.append(node["name"])
            offsets.append(np.array(node["offset"].split(), float))
            channels.append({name: width + index for index, name in enumerate(own)})
            width += len(own)
    if len(inside) != 1 or text[at:].strip() or not names or not (np.abs(offsets) < 1e9).all():
        raise ValueError(f"its hierarchy breaks off at {text[at:].strip()[:40]!r}")
    require_at_most(len(names), MOST_JOINTS, "joints")
    return names, parents, np.array(offsets), channels, width
