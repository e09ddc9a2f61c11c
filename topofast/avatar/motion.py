"""A motion, from AMASS or from BVH, that any avatar can play."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from scipy.spatial.transform import Rotation

from topofast.avatar.retarget import Retargeter
from topofast.errors import InputError
from topofast.io.amass import read_amass
from topofast.io.bvh import read_bvh
from topofast.io.files import PathLike

if TYPE_CHECKING:  # The command line refuses a bad motion before it has waited for torch.
    from torch import Tensor

    from topofast.avatar.model import Avatar

SUFFIXES = (".npz", ".bvh")


@dataclass(frozen=True)
class _Poses:
    """Poses of the body's own skeleton, which need only be stood upright."""

    rotations: np.ndarray
    translations: np.ndarray

    def __call__(self, joints: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        root = Rotation.from_rotvec(self.rotations[:, 0])
        _, y, z = root.apply([0, 1, 0]).T
        # AMASS has Z up. Files in its format often have Y up; then no frame stands along Z.
        turn = Rotation.from_euler(
            "x", 0 if y.mean() > 0.7 and z.max() < 0.7 else -90, degrees=True
        )
        rotations = np.concatenate([(turn * root).as_rotvec()[:, None], self.rotations[:, 1:]], 1)
        # A body turns about its pelvis, which is not at the origin.
        return rotations, turn.apply(self.translations + joints[0]) - joints[0]


@dataclass(frozen=True)
class Motion:
    """
    Attributes:
        rate: frames a second.
    """

    name: str
    rate: float
    frames: int
    _source: _Poses | Retargeter

    @classmethod
    def load(cls, path: PathLike) -> "Motion":
        """An AMASS .npz or a .bvh file."""
        name, suffix = Path(path).stem, Path(path).suffix.lower()
        if suffix == ".npz":
            rotations, translations, rate = read_amass(path)
            return cls(name, rate, len(rotations), _Poses(rotations, translations))
        if suffix != ".bvh":
            raise InputError(f"cannot read {path} as a motion: its name must end in .npz or .bvh")
        bvh = read_bvh(path)
        return cls(name, bvh.rate, len(bvh.values), Retargeter(bvh, str(path)))

    def for_joints(self, joints: "Tensor") -> tuple[np.ndarray, np.ndarray]:
        """Rotations (T, 55, 3) and translations (T, 3) for resting joints (55, 3), in metres."""
        return self._source(joints.cpu().double().numpy())

    def play(self, avatar: "Avatar") -> tuple["Tensor", "Tensor"]:
        """The arguments of `avatar.pose` for every frame."""
        rotations, translations = self.for_joints(avatar.rest_joints / avatar.unit)
        translations = translations * avatar.unit
        return avatar.bare.new_tensor(rotations), avatar.translation.new_tensor(translations)
