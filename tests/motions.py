"""BVH files, and where their joints go, worked out apart from topofast's reader."""

import numpy as np
from scipy.spatial.transform import Rotation

_TRUNK = [
    ("Hips", None, (0, 0, 0)),
    ("Spine", "Hips", (0, 12, 0)),
    ("Spine1", "Spine", (0, 20, 0)),
    ("Neck", "Spine1", (0, 20, 0)),
    ("Head", "Neck", (0, 10, 0)),
]


def skeleton(arm=(1, 0, 0), leg=(0, -1, 0)):
    """Rows of name, parent and offset, in centimetres, with limbs that rest along these ways."""
    rows = list(_TRUNK)
    for side, sign in (("Left", 1), ("Right", -1)):
        a, b = (np.multiply(way, (sign, 1, 1)) / np.linalg.norm(way) for way in (arm, leg))
        bones = {
            "Shoulder": ("", (4 * sign, 15, 0)),
            "Arm": ("Shoulder", (14 * sign, 0, 0)),
            "ForeArm": ("Arm", 30 * a),
            "Hand": ("ForeArm", 22 * a),
            "UpLeg": ("", (9 * sign, -6, 0)),
            "Leg": ("UpLeg", 38 * b),
            "Foot": ("Leg", 46 * b),
        }
        roots = {"Shoulder": "Spine1", "UpLeg": "Hips"}
        rows += [(side + n, side + p if p else roots[n], o) for n, (p, o) in bones.items()]
    return rows


def write_bvh(path, rows, order="ZYX", rename=str, turn=None, frames=5, seed=0):
    """Random angles. Returns each joint's positions (T, 3), before the file's axes are turned."""
    rng, lines, columns, places = np.random.default_rng(seed), ["HIERARCHY"], [], {}
    turn = turn or Rotation.identity()

    def visit(name, offset, above, place):
        local = Rotation.from_rotvec(rng.normal(0, 0.4, (frames, 3)))
        place = place + above.apply(offset)
        channels = [f"{axis}rotation" for axis in order]
        if name == "Hips":
            place = rng.normal((0, 90, 0), 5, (frames, 3))
            channels = ["Xposition", "Yposition", "Zposition", *channels]
            columns.append(turn.apply(place))
        columns.append((turn * local * turn.inv()).as_euler(order, degrees=True))
        places[name] = place
        lines.extend([f"{'ROOT' if name == 'Hips' else 'JOINT'} {rename(name)}", "{"])
        lines.append("\tOFFSET {} {} {}".format(*turn.apply(offset)))
        lines.append(f"\tCHANNELS {len(channels)} {' '.join(channels)}")
        children = [row for row in rows if row[1] == name]
        for child, _, child_offset in children:
            visit(child, child_offset, above * local, place)
        lines.extend(["}"] if children else ["End Site", "{", "OFFSET 0 1 0", "}", "}"])

    visit("Hips", (0, 0, 0), Rotation.identity(), np.zeros(3))
    lines += ["MOTION", f"Frames: {frames}", "Frame Time: 0.04"]
    lines += [" ".join(map(str, row)) for row in np.hstack(columns)]
    path.write_text("\n".join(lines), newline="\r\n")
    return places
