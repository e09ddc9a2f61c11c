"""VALID's rigged avatars, posed by motion capture, as scans with known joints."""

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from topofast import Mesh
from topofast.body.skeleton import JOINT, PARENTS
from topofast.io.meshes import read_painted
from topofast.io.skins import Rig

HELD_OUT = ("MENA_F_1_Busi", "MENA_M_2_Casual", "White_F_2_Medi", "White_M_1_Casual")
_TRUNK = {
    "Hips": "pelvis",
    "Spine": "spine1",
    "Spine1": "spine2",
    "Spine2": "spine3",
    "Neck": "neck",
    "Head": "head",
}
_LIMBS = {
    "UpLeg": "hip",
    "Leg": "knee",
    "Foot": "ankle",
    "Shoulder": "collar",
    "Arm": "shoulder",
    "ForeArm": "elbow",
    "Hand": "wrist",
}
NAMES = _TRUNK | {
    side + bone: f"{side.lower()}_{joint}"
    for side in ("Left", "Right")
    for bone, joint in _LIMBS.items()
}
#: For the bones that must first be brought to a T-pose: the next bone, and where it then lies.
_AIMS = {
    "UpLeg": ("Leg", (0, -1, 0)),
    "Leg": ("Foot", (0, -1, 0)),
    "Arm": ("ForeArm", (1, 0, 0)),
    "ForeArm": ("Hand", (1, 0, 0)),
    "Hand": ("HandMiddle1", (1, 0, 0)),
}


class Avatar:
    def __init__(self, path):
        self.rig = Rig(path)
        self.gltf, self.parents, self.rest = self.rig.gltf, self.rig.parents, self.rig.worlds
        self.index = {node.name: i for i, node in enumerate(self.gltf.nodes)}
        self.mesh, self.paint = read_painted(path, 1024)

        # Which of the file's skinned vertices each of the mesh's is.
        vertices = np.vstack([*self.rig.skinned(self.rest).values()])
        self.order = KDTree(vertices).query(self.mesh.vertices)[1]

    def posed(self, pose):
        """The mesh in an SMPL-X pose, and where its joints then are, by SMPL-X's names."""
        turns = list(Rotation.from_rotvec(pose[:22]).as_matrix())
        for joint in range(1, 22):
            turns[joint] = turns[PARENTS[joint]] @ turns[joint]
        moves = {}

        def move(node):
            """From the node's place at rest to its posed one, in the world's frame."""
            if node not in moves:
                moves[node] = move(self.parents[node]).copy() if node in self.parents else np.eye(4)
                if (name := self.gltf.nodes[node].name) in NAMES:
                    at = self.rest[node, :, 3]
                    there = moves[node] @ at
                    moves[node][:3, :3] = turns[JOINT[NAMES[name]]] @ self._to_t_pose(name)
                    moves[node][:, 3] += there - moves[node] @ at
            return moves[node]

        worlds = np.array([move(node) @ rest for node, rest in enumerate(self.rest)])
        vertices = np.vstack([*self.rig.skinned(worlds).values()])[self.order]
        joints = {ours: worlds[self.index[name], :3, 3] for name, ours in NAMES.items()}
        return Mesh(vertices, self.mesh.faces), joints

    def _to_t_pose(self, name):
        side = "Left" if name.startswith("Left") else "Right"
        if name.removeprefix(side) not in _AIMS:
            return np.eye(3)
        end, aim = _AIMS[name.removeprefix(side)]
        bone = (self.rest[self.index[side + end]] - self.rest[self.index[name]])[:3, 3]
        return Rotation.align_vectors(np.multiply(aim, (1 if side == "Left" else -1, 1, 1)), bone)[
            0
        ].as_matrix()


def captured_poses(data, count, held_out, seed=0):
    """Poses (count, 55, 3) with random headings, spread over the clips of one side of the split."""
    arrays, rng = np.load(data / "cmu-mocap/cmu_poses_22j.npz"), np.random.default_rng(seed)
    clips = rng.permutation(
        [clip for clip in np.unique(arrays["clip"]) if (clip % 10 == 9) == held_out]
    )
    frames = [
        rng.choice(np.flatnonzero(arrays["clip"] == clip)) for clip in np.resize(clips, count)
    ]
    poses = np.pad(arrays["poses"][frames].astype(float), ((0, 0), (0, 33), (0, 0)))
    headings = Rotation.from_rotvec(np.outer(rng.uniform(0, 2 * np.pi, count), (0, 1, 0)))
    poses[:, 0] = (headings * Rotation.from_rotvec(poses[:, 0])).as_rotvec()
    return poses
