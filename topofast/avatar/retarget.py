"""From a BVH file's skeleton to the body's.

Limbs and the head are found by name, and the spine by what lies between them. Each of our joints
then turns in the world as its counterpart does, after one fixed turn that takes our T-pose to the
file's own rest pose. So limbs point where the file's do, whatever that pose and their lengths are.
"""

import re
from collections.abc import Callable

import numpy as np
from scipy.spatial.transform import Rotation

from topofast.body.skeleton import FINGERS, JOINT, JOINTS, PARENTS, SIDES
from topofast.errors import InputError
from topofast.io.bvh import Bvh

#: What each joint is called, without its side. The first name that a file has is taken.
_LIMBS = {
    "hip": ("upleg", "upperleg", "thigh", "femur", "hip"),
    "knee": ("lowerleg", "lowleg", "shin", "calf", "tibia", "knee", "leg"),
    "ankle": ("ankle", "foot"),
    "shoulder": ("upperarm", "uparm", "arm", "shldr", "humerus", "shoulder"),
    "elbow": ("forearm", "lowerarm", "lowarm", "radius", "elbow"),
    "wrist": ("wrist", "hand"),
}
_AIMS = {"hip": "knee", "knee": "ankle", "shoulder": "elbow", "elbow": "wrist"}
_T_POSE = np.array([(0, -1, 0)] * 4 + [(1, 0, 0), (-1, 0, 0)] * 2)
#: How high an ankle is when its foot is on the ground, as a share of the leg's length.
_ANKLE = 0.09


class Retargeter:
    """
    Raises:
        InputError: if a limb cannot be found. The message lists the joints.
    """

    def __init__(self, bvh: Bvh, source: str) -> None:
        self.bvh, self.found = bvh, _match(bvh, source)
        self.rest = bvh.offsets.copy()
        for joint, parent in enumerate(bvh.parents):
            self.rest[joint] += self.rest[parent] * (parent >= 0)
        self.frame = _frame(self._theirs)
        if not (np.isfinite(self.frame).all() and _bones(self._theirs).any(1).all()):
            raise InputError(f"the skeleton of {source} has limbs or a trunk of no length")

        # Files from CMU's data rest with the head thrown back, and open with the true T-pose.
        self.turns, self.places = self._worlds()
        first = _bones(lambda name: self.places[self.found[name]][0]) @ self.frame
        if ((first * _T_POSE).sum(1) > 0.97 * np.linalg.norm(first, axis=1)).all():
            for joint in set(self.found.values()):
                self.rest[joint] = self.places[joint][0]
                self.turns[joint] = self.turns[joint] @ self.turns[joint][0].T

    def __call__(self, joints: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        def ours(name: str) -> np.ndarray:
            return joints[JOINT[name]]

        turns, places = self.turns, self.places
        pelvis = self.found["pelvis"]
        to_rest = {-1: self.frame @ _frame(ours).T}
        _, y, z = (turns[pelvis] @ self.frame[:, 1]).T
        z_is_up = z.mean() > y.mean() if self.frame[2, 1] else z.mean() > 0.7 > y.max()
        stand = Rotation.from_euler("x", -90 * z_is_up, degrees=True).as_matrix()

        worlds, rotations = {-1: np.eye(3)}, np.zeros((len(y), len(JOINTS), 3))
        for joint, (name, parent) in enumerate(zip(JOINTS, PARENTS, strict=True)):
            to_rest[joint], worlds[joint] = to_rest[parent], worlds[parent]
            side, _, part = name.partition("_")
            if part in _AIMS:
                end = f"{side}_{_AIMS[part]}"
                bone = to_rest[parent] @ (ours(end) - ours(name))
                aim = Rotation.align_vectors(self._theirs(end) - self._theirs(name), bone)[0]
                to_rest[joint] = aim.as_matrix() @ to_rest[parent]
            if name in self.found:
                worlds[joint] = stand @ turns[self.found[name]] @ to_rest[joint]
                local = np.swapaxes(worlds[parent], -1, -2) @ worlds[joint]
                rotations[:, joint] = Rotation.from_matrix(local).as_rotvec()

        # The hips go where the file's do, scaled by the legs; and the feet stand on the ground.
        hips = sum(places[self.found[f"{side}_hip"]] for side in SIDES) / 2
        hips = hips @ stand.T * (_leg(ours) / _leg(self._theirs))
        origin = hips - worlds[0] @ ((ours("left_hip") + ours("right_hip")) / 2 - joints[0])
        lowest = np.full(len(origin), np.inf)
        for side in SIDES:
            chain = [0, *(JOINT[f"{side}_{part}"] for part in ("hip", "knee", "ankle"))]
            ankle = origin + sum(
                worlds[PARENTS[j]] @ (joints[j] - joints[PARENTS[j]]) for j in chain[1:]
            )
            lowest = np.minimum(lowest, ankle[:, 1])
        origin[:, 1] += _ANKLE * _leg(ours) - np.quantile(lowest, 0.1)
        return rotations, origin - joints[0]

    def _theirs(self, name: str) -> np.ndarray:
        return self.rest[self.found[name]]

    def _worlds(self) -> tuple[dict[int, np.ndarray], dict[int, np.ndarray]]:
        """The rotations (T, 3, 3) and positions (T, 3) of the joints that matter."""
        turns, places = {-1: np.eye(3)}, {-1: np.zeros(3)}
        for joint in sorted(
            {j for found in self.found.values() for j in _lineage(self.bvh, found)}
        ):
            parent, (turn, place) = self.bvh.parents[joint], self.bvh.local(joint)
            turns[joint] = turns[parent] @ turn
            places[joint] = places[parent] + (turns[parent] @ place[..., None])[..., 0]
        return turns, places


def _match(bvh: Bvh, source: str) -> dict[str, int]:
    """The file's joint for each of ours that it has."""
    plain = [re.sub(r"^.*[:|]|^(mixamorig|bip)\d*|[\W_]", "", name.lower()) for name in bvh.names]

    def find(side: str, *names: str) -> int | None:
        spellings = (s for n in names for t in (side, side[:1]) for s in (t + n, n + t))
        return next((plain.index(spelling) for spelling in spellings if spelling in plain), None)

    wanted = {
        f"{side}_{part}": find(side, *names) for part, names in _LIMBS.items() for side in SIDES
    }
    if missed := [name for name, joint in wanted.items() if joint is None]:
        raise InputError(
            f"cannot map the skeleton of {source}: found no {', '.join(missed)} among its joints "
            f"{', '.join(map(repr, bvh.names[:40]))}; name them as CMU, Mixamo or SMPL do"
        )
    found = {name: joint for name, joint in wanted.items() if joint is not None}

    def fork(part: str) -> int:
        left, right = (_lineage(bvh, found[f"{side}_{part}"])[1:] for side in SIDES)
        if not set(left) & set(right):
            raise InputError(f"cannot map the skeleton of {source}: its {part}s share no parent")
        return max(set(left) & set(right))

    found["pelvis"], chest = fork("hip"), fork("shoulder")
    spine = [j for j in _lineage(bvh, chest)[::-1] if j > found["pelvis"]] or [chest]
    optional: dict[str, int | None] = {
        f"spine{n}": spine[-(-n * len(spine) // 3) - 1] for n in (1, 2, 3)
    }
    optional |= {"neck": find("", "neck1", "neck", "neck01"), "head": find("", "head")}
    for side in SIDES:
        optional[f"{side}_collar"] = bvh.parents[found[f"{side}_shoulder"]]
        optional[f"{side}_foot"] = next(
            (j for j, p in enumerate(bvh.parents) if p == found[f"{side}_ankle"]), None
        )
        for finger in FINGERS:
            bones = [
                find(side, f"hand{finger}{n}", f"{finger}{n}", f"{finger}0{n}") for n in (1, 2, 3)
            ]
            if None not in bones:
                optional |= {f"{side}_{finger}{n + 1}": bone for n, bone in enumerate(bones)}
    return found | {name: joint for name, joint in optional.items() if joint is not None}


def _lineage(bvh: Bvh, joint: int) -> list[int]:
    """The joint, its parent, and so on to the root."""
    line = [joint]
    while bvh.parents[line[-1]] >= 0:
        line.append(bvh.parents[line[-1]])
    return line


def _frame(at: Callable[[str], np.ndarray]) -> np.ndarray:
    """The axes that are nearest to a resting skeleton's left, up and ahead, as columns."""
    left = at("left_hip") - at("right_hip") + at("left_shoulder") - at("right_shoulder")
    up = at("left_shoulder") + at("right_shoulder") - at("left_hip") - at("right_hip")
    x, y = (np.sign(v) * (np.arange(3) == abs(v).argmax()) for v in (left, up))
    frame = np.column_stack([x, y, np.cross(x, y)])
    return frame if np.linalg.det(frame) > 0.5 else frame * np.nan


def _bones(at: Callable[[str], np.ndarray]) -> np.ndarray:
    return np.array([at(f"{s}_{b}") - at(f"{s}_{a}") for a, b in _AIMS.items() for s in SIDES])


def _leg(at: Callable[[str], np.ndarray]) -> float:
    hip, knee, ankle = (at(f"left_{part}") for part in ("hip", "knee", "ankle"))
    return float(np.linalg.norm(knee - hip) + np.linalg.norm(ankle - knee))
