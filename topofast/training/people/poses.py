"""Poses: motion capture where there is some, and everyday postures within joint limits."""

import math
import warnings
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from topofast.avatar.motion import SUFFIXES, Motion
from topofast.body.model import as_body
from topofast.body.skeleton import FINGERS, JOINT, JOINTS, OTHER_SIDE
from topofast.errors import InputError
from topofast.io.files import read_arrays, reading

Range = tuple[float, float]

# Degrees, for the left arm: swing forward, lowering from the T-pose, inward twist, elbow.
_ARMS: dict[str, tuple[float, tuple[Range, ...]]] = {
    "hanging": (6, ((-15, 18), (68, 86), (-10, 45), (0, 35))),
    "spread": (2, ((-15, 15), (-10, 65), (-20, 20), (0, 25))),
    "on hip": (1, ((-30, -5), (40, 60), (55, 85), (75, 110))),
    "folded": (1.2, ((15, 40), (70, 85), (60, 85), (90, 125))),
    "holding": (2.5, ((-15, 45), (60, 85), (-10, 55), (50, 120))),
    "to the head": (1.2, ((25, 90), (50, 85), (0, 40), (125, 150))),
    "raised": (1.5, ((-10, 25), (-75, 15), (-90, -20), (0, 110))),
    "reaching": (1.5, ((40, 165), (50, 90), (-20, 50), (0, 80))),
    "behind": (0.6, ((-40, -15), (70, 85), (50, 90), (15, 70))),
}
# Degrees, for the left leg: hip flexion, spread, outward twist, knee.
_LEGS: dict[str, tuple[float, tuple[Range, ...]]] = {
    "straight": (7, ((-8, 10), (-7, 5), (-5, 25), (0, 12))),
    "eased": (2.5, ((0, 30), (-13, 10), (0, 35), (5, 45))),
    "wide": (1.2, ((0, 30), (8, 28), (0, 35), (0, 45))),
    "ahead": (1, ((20, 60), (-6, 10), (-5, 20), (0, 60))),
    "trailing": (1, ((-30, -5), (-5, 10), (-5, 20), (0, 80))),
    "seated": (0.8, ((60, 105), (-5, 25), (-5, 25), (50, 125))),
}
MIRROR = np.array([1.0, -1.0, -1.0])
_ARM_JOINTS = ("collar", "shoulder", "elbow", "wrist")
_UPRIGHT = slice(JOINT["spine3"] + 1)  # The pelvis, the legs down to the ankles, and the spine.


class Poses:
    """Draws (55, 3) axis-angle poses that face +Z.

    Args:
        mocap: a folder of AMASS or BVH files, each folder in it a category; or an .npz file with
            `poses` (N, 22, 3), `clip` (N,) and `clip_names` such as "walking/01", whose categories
            come before the slash. All categories are drawn about equally.
        held_out: draw from every tenth clip, which is otherwise never used.
    """

    def __init__(self, mocap: Path | None = None, held_out: bool = False) -> None:
        self._captured = np.zeros((0, 22, 3))
        if mocap is None:
            return
        read = _read_folder(mocap) if mocap.is_dir() else None
        arrays = read or read_arrays(mocap, "poses", "poses", "clip", "clip_names")
        with reading(mocap, "poses"):
            chosen = (arrays["clip"] % 10 == 9) == held_out
            if not chosen.any():
                raise ValueError("every tenth clip is held out, and it has too few")
            self._captured = arrays["poses"][chosen].astype(np.float64).reshape(-1, 22, 3)
            categories = np.array([name.split("/")[0] for name in arrays["clip_names"]])
            _, category, sizes = np.unique(
                categories[arrays["clip"][chosen]], return_inverse=True, return_counts=True
            )
        # Not quite equal: a category of a hundred frames would be learned by heart.
        self._odds = np.cumsum(sizes[category] ** -0.6)
        root = Rotation.from_rotvec(self._captured[:, 0])
        x, _, z = root.apply([0, 0, 1]).T
        heading = Rotation.from_rotvec(np.outer(np.arctan2(x, z), [0, 1, 0]))
        self._captured[:, 0] = (heading.inv() * root).as_rotvec()

    def draw(self, rng: np.random.Generator, studio: bool = False) -> np.ndarray:
        """In a `studio`, more people stand still, and those who do are told to stand straight."""
        pose, (still, captured) = _posture(rng), (0.3, 0.8) if studio else (0.1, 0.62)
        if rng.random() < still:
            pose = _posture(rng, still=True)
            if studio:
                pose[_UPRIGHT, 0] *= 0.35
                pose[0, 0] -= 0.015
            return (pose + pose[OTHER_SIDE] * MIRROR) / 2 + rng.normal(0, 0.01, pose.shape)
        if len(self._captured) and rng.random() < captured:
            arms = {side: pose[_arm(side)] for side in ("left", "right")}
            pose[:22] = self._captured[np.searchsorted(self._odds, rng.random() * self._odds[-1])]
            for side, joints in arms.items():
                if rng.random() < 0.25:
                    pose[_arm(side)] = joints
        pose[:22] += rng.normal(0, 0.035, (22, 3))
        return pose[OTHER_SIDE] * MIRROR if rng.random() < 0.5 else pose


def _read_folder(folder: Path) -> dict[str, np.ndarray]:
    """About five frames a second of every motion below a folder."""
    poses, names, joints = [], [], as_body(None).joint_template
    for path in sorted(p for p in folder.rglob("[!.]*") if p.suffix.lower() in SUFFIXES):
        try:
            motion = Motion.load(path)
        except InputError as error:
            warnings.warn(f"skipped: {error}", stacklevel=2)
            continue
        poses.append(
            motion.for_joints(joints)[0][:: math.ceil(motion.rate / 5), :22].astype(np.float32)
        )
        names.append(path.relative_to(folder).as_posix())
    if not poses:
        raise InputError(f"{folder} holds no motion in an AMASS .npz or a .bvh file")
    clips = np.repeat(np.arange(len(poses)), [len(some) for some in poses])
    return {"poses": np.concatenate(poses), "clip": clips, "clip_names": np.array(names)}


def _arm(side: str) -> list[int]:
    return [JOINT[f"{side}_{joint}"] for joint in _ARM_JOINTS]


def _limbs(
    rng: np.random.Generator, table: dict[str, tuple[float, tuple[Range, ...]]]
) -> np.ndarray:
    """The angles (2, 4) of a left and a right limb, in radians. Often both do the same."""
    odds = np.array([weight for weight, _ in table.values()])
    kinds = rng.choice(len(odds), 2, p=odds / odds.sum())
    if rng.random() < 0.5:
        kinds[1] = kinds[0]
    ranges = np.array([limits for _, limits in table.values()])[kinds]
    return np.radians(rng.uniform(ranges[..., 0], ranges[..., 1]))


def _posture(rng: np.random.Generator, still: bool = False) -> np.ndarray:
    arms = {kind: _ARMS[kind] for kind in ("hanging", "spread")} if still else _ARMS
    swing, lowering, twist, elbow = _limbs(rng, arms).T
    flexion, spread, turnout, knee = _limbs(rng, {"": _LEGS["straight"]} if still else _LEGS).T
    sway = 0.4 if still else 1.0
    shrug = 0.2 * np.maximum(0.5 - lowering, 0)
    bow = (
        abs(rng.normal(0, 0.5)) if rng.random() < 0.15 * (not still) else rng.normal(0, 0.07 * sway)
    )
    flexion = flexion + 0.6 * bow + rng.normal(0, 0.08 * sway)
    zero = np.zeros(2)
    shoulder = np.column_stack([-swing, -lowering - shrug, twist])
    hip = np.column_stack([-flexion, spread, turnout])
    limbs = {
        "collar": np.column_stack([zero, zero, shrug]),
        "shoulder": Rotation.from_euler("XZX", shoulder).as_rotvec(),
        "elbow": np.column_stack([zero, -elbow, zero]),
        "wrist": rng.normal(0, (0.5, 0.15, 0.25), (2, 3)),
        "hip": Rotation.from_euler("XZY", hip).as_rotvec(),
        "knee": np.column_stack([knee, zero, zero]),
        "ankle": rng.normal(0, (0.17, 0.1, 0.05), (2, 3)),
    }
    curl = np.outer(rng.uniform(0, 0.7, 2), [0, 0, -1])
    limbs |= {f"{finger}{n}": curl for finger in FINGERS[:4] for n in (1, 2, 3)}

    pose = np.zeros((len(JOINTS), 3))
    for joint, (left, right) in limbs.items():
        pose[JOINT[f"left_{joint}"]], pose[JOINT[f"right_{joint}"]] = left, right * MIRROR
    pose[0] = rng.normal((0.6 * bow, 0, 0), (0.09 * sway, 0, 0.05))
    pose[[JOINT[f"spine{n}"] for n in (1, 2, 3)]] = rng.normal(
        (bow / 5, 0, 0), (0.07 * sway, 0.08, 0.04)
    )
    pose[[JOINT["neck"], JOINT["head"]]] = rng.normal(0, (0.12 * sway, 0.26, 0.06))
    return pose
