"""AMASS motions: SMPL, SMPL-H or SMPL-X poses in an .npz file."""

import numpy as np

from topofast.io.bvh import MOST_FRAMES
from topofast.io.files import PathLike, read_arrays, reading, require_at_most

_KIND = "an AMASS motion"
_RATES = "mocap_framerate", "mocap_frame_rate"
#: By the width of a pose: which of SMPL-X's joints its first joints are. SMPL's hands have none.
_JOINTS = {72: [*range(22)], 156: [*range(22), *range(25, 55)], 165: [*range(55)]}


def read_amass(path: PathLike) -> tuple[np.ndarray, np.ndarray, float]:
    """Axis-angles (T, 55, 3) in SMPL-X's order, translations (T, 3), and frames a second."""
    arrays = read_arrays(path, _KIND, "poses", "trans", *_RATES)
    with reading(path, _KIND):
        if "poses" not in arrays:
            raise ValueError("it has no poses, as a file that only gives a shape has none")
        poses = arrays["poses"]
        require_at_most(len(poses), MOST_FRAMES, "frames")
        width = poses[:1].size
        if width not in _JOINTS or poses.ndim == 1:
            raise ValueError(f"poses must be (frames, 72, 156 or 165), not {poses.shape}")
        rotations = np.zeros((len(poses), 55, 3))
        rotations[:, _JOINTS[width]] = poses.reshape(len(poses), -1, 3)[:, : len(_JOINTS[width])]
        translations = np.array(np.broadcast_to(arrays.get("trans", 0), (len(poses), 3)), float)
        rate = next((arrays[name].item() for name in _RATES if name in arrays), None)
        if rate is None or not 1e-3 < rate < 1e5:
            raise ValueError(f"it needs a positive {' or '.join(_RATES)}")
        if not ((abs(rotations) < 1e6).all() and (abs(translations) < 1e9).all()):
            raise ValueError("its poses and translations must be finite")
    return rotations, translations, float(rate)
