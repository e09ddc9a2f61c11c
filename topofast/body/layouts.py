"""Reads a body model in SMPL-X's, SMPL-H's or SMPL's layout, and gives it SMPL-X's 55 joints."""

from pathlib import Path

import numpy as np

from topofast.body.skeleton import JOINT, JOINTS, PARENTS
from topofast.io.files import PathLike, read_arrays, reading, require_version
from topofast.io.obj import read_layout
from topofast.io.pickles import read_pickled_arrays

FORMAT_VERSION = 1
KIND = "a body model (SMPL-X's and SMPL's come from smpl-x.is.tue.mpg.de and smpl.is.tue.mpg.de)"
#: By a file's count of joints: which of SMPL-X's each of them is. SMPL's last two are its hands.
LAYOUTS = {
    24: [*range(22), JOINT["left_middle1"], JOINT["right_middle1"]],
    52: [*range(22), *range(25, 55)],
    55: [*range(55)],
}
_ARRAYS = ("v_template", "f", "shapedirs", "posedirs", "J_regressor", "weights")
_OPTIONAL = ("format_version", "vt", "ft", "makehuman_index")


def read_body(path: PathLike, uv: PathLike | None) -> dict[str, np.ndarray]:
    """The file's arrays, and `joints`: where its own lie among the 55."""
    read = read_pickled_arrays if Path(path).suffix.lower() == ".pkl" else read_arrays
    arrays = read(path, KIND, *_ARRAYS, *_OPTIONAL)
    require_version(path, arrays.get("format_version", FORMAT_VERSION), FORMAT_VERSION)
    with reading(path, KIND):
        count, joints = len(arrays["v_template"]), arrays["weights"].shape[-1]
        if joints not in LAYOUTS:
            raise ValueError(
                f"it has {joints} joints, and not SMPL-X's 55, SMPL-H's 52 or SMPL's 24"
            )
        expected = {
            "v_template": (count, 3),
            "J_regressor": (joints, count),
            "weights": (count, joints),
            "shapedirs": (count, 3, arrays["shapedirs"].shape[-1]),
            "posedirs": (count, 3, 9 * (joints - 1)),
        }
        for name, shape in expected.items():
            if arrays[name].shape != shape:
                raise ValueError(f"{name} has shape {arrays[name].shape}, and should have {shape}")
        arrays["joints"] = np.array(LAYOUTS[joints])
        if joints < len(JOINTS):
            arrays |= _widened(arrays, arrays["joints"])
        else:  # Expressions follow the shapes: 10 of 20 directions, or 100 of 400.
            shapes = 10 if arrays["shapedirs"].shape[2] == 20 else 300
            arrays["shapedirs"] = arrays["shapedirs"][..., :shapes]
    if uv is not None:
        with reading(uv, "a template with texture coordinates"):
            faces, arrays["vt"], arrays["ft"] = read_layout(uv)
            if not np.array_equal(faces, arrays["f"]) or len(arrays["ft"]) != len(faces):
                raise ValueError(
                    f"it has {len(faces)} faces, {len(arrays['ft'])} of them textured, which are "
                    f"not the body's {len(arrays['f'])}"
                )
    return arrays


def _widened(arrays: dict[str, np.ndarray], own: np.ndarray) -> dict[str, np.ndarray]:
    """Joints that the file lacks move nothing, and lie on their parents."""
    template, count = arrays["v_template"], len(JOINTS)
    weights, regressor = np.zeros((len(template), count)), np.zeros((count, len(template)))
    directions = np.zeros((len(template), 3, count - 1, 9), np.float32)
    weights[:, own], regressor[own] = arrays["weights"], arrays["J_regressor"]
    directions[:, :, own[1:] - 1] = arrays["posedirs"].reshape(len(template), 3, -1, 9)
    for joint in np.setdiff1d(range(count), own):
        regressor[joint] = regressor[PARENTS[joint]]

    # The face is found from the eyes, which are about this far from the crown and the nose's tip.
    head = template[weights[:, JOINT["head"]] > 0.5]
    middle = (
        (regressor[JOINT["head"]] @ template)[0],
        head[:, 1].max() - 0.11,
        head[:, 2].max() - 0.04,
    )
    for name, x in (("left_eye_smplhf", 0.031), ("right_eye_smplhf", -0.031)):
        nearest = np.linalg.norm(template - middle - (x, 0, 0), axis=1).argmin()
        regressor[JOINT[name]] = np.arange(len(template)) == nearest
    return {
        "weights": weights,
        "J_regressor": regressor,
        "posedirs": directions.reshape(len(template), 3, -1),
    }
