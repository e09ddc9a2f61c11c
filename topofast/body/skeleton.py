"""SMPL-X's 55 joints: their names, their tree, and the regions that they span."""

FINGERS = ("index", "middle", "pinky", "ring", "thumb")
SIDES = ("left", "right")


def _tree() -> dict[str, str | None]:
    """Each joint with its parent, in SMPL-X's order."""

    def pair(joint: str, parent: str) -> dict[str, str | None]:
        return {f"{side}_{joint}": parent.format(side) for side in SIDES}

    return {
        "pelvis": None,
        **pair("hip", "pelvis"),
        "spine1": "pelvis",
        **pair("knee", "{}_hip"),
        "spine2": "spine1",
        **pair("ankle", "{}_knee"),
        "spine3": "spine2",
        **pair("foot", "{}_ankle"),
        "neck": "spine3",
        **pair("collar", "spine3"),
        "head": "neck",
        **pair("shoulder", "{}_collar"),
        **pair("elbow", "{}_shoulder"),
        **pair("wrist", "{}_elbow"),
        "jaw": "head",
        **pair("eye_smplhf", "head"),
        **{
            f"{side}_{finger}{n}": f"{side}_{finger}{n - 1}" if n > 1 else f"{side}_wrist"
            for side in SIDES
            for finger in FINGERS
            for n in (1, 2, 3)
        },
    }


JOINTS = tuple(_tree())
JOINT = {name: index for index, name in enumerate(JOINTS)}
PARENTS = tuple(JOINT[parent] if parent else -1 for parent in _tree().values())
OTHER_SIDE = [
    JOINT[name.replace("left", "right") if "left" in name else name.replace("right", "left")]
    for name in JOINTS
]

_LIMBS = (("shoulder", "elbow"), ("elbow", "middle1"), ("hip", "knee"), ("knee", "ankle"))
#: A stick figure: the two ends of each of its 13 bones.
STICKS = (
    *(
        (JOINT[a], JOINT[b])
        for a, b in (("pelvis", "spine2"), ("spine2", "neck"), ("neck", "head"))
    ),
    *(
        (JOINT[f"{s}_{a}"], JOINT[f"{s}_{b}"])
        for a, b in (*_LIMBS, ("ankle", "foot"))
        for s in SIDES
    ),
)


def below(*names: str) -> list[int]:
    """The indices of the named joints and of all that hang from them."""
    found = {JOINT[name] for name in names}
    for joint, parent in enumerate(PARENTS):  # Parents come before their children.
        if parent in found:
            found.add(joint)
    return sorted(found)
