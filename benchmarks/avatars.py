"""VALID's rigged avatars, posed by motion capture, as scans with known joints."""

import numpy as np
import pygltflib
from scipy.spatial.transform import Rotation

from topofast import Mesh
from topofast.body.skeleton import JOINT, PARENTS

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
        self.gltf = gltf = pygltflib.GLTF2().load(str(path))
        self.parents = {child: i for i, node in enumerate(gltf.nodes) for child in node.children}
        self.rest = np.array([self._world(i) for i in range(len(gltf.nodes))])
        self.index = {node.name: i for i, node in enumerate(gltf.nodes)}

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

        vertices, faces = [], []
        for node in (node for node in self.gltf.nodes if node.skin is not None):
            skin = self.gltf.skins[node.skin]
            unbind = self._read(skin.inverseBindMatrices).reshape(-1, 4, 4).transpose(0, 2, 1)
            bones = np.array([move(joint) @ self.rest[joint] for joint in skin.joints]) @ unbind
            for part in self.gltf.meshes[node.mesh].primitives:
                weights = self._read(part.attributes.WEIGHTS_0).astype(float)
                blends = np.einsum(
                    "vk,vkab->vab",
                    weights / weights.sum(1, keepdims=True),
                    bones[self._read(part.attributes.JOINTS_0)],
                )
                faces.append(
                    self._read(part.indices).reshape(-1, 3).astype(int) + sum(map(len, vertices))
                )
                vertices.append(
                    np.einsum("vab,vb->va", blends[:, :3, :3], self._read(part.attributes.POSITION))
                    + blends[:, :3, 3]
                )
        joints = {
            ours: (move(i := self.index[name]) @ self.rest[i])[:3, 3]
            for name, ours in NAMES.items()
        }
        return Mesh(np.vstack(vertices), np.vstack(faces)), joints

    def _to_t_pose(self, name):
        side = "Left" if name.startswith("Left") else "Right"
        if name.removeprefix(side) not in _AIMS:
            return np.eye(3)
        end, aim = _AIMS[name.removeprefix(side)]
        bone = (self.rest[self.index[side + end]] - self.rest[self.index[name]])[:3, 3]
        return Rotation.align_vectors(np.multiply(aim, (1 if side == "Left" else -1, 1, 1)), bone)[
            0
        ].as_matrix()

    def _world(self, index):
        node, local = self.gltf.nodes[index], np.eye(4)
        local[:3, :3] = Rotation.from_quat(node.rotation or (0, 0, 0, 1)).as_matrix() * (
            node.scale or 1
        )
        local[:3, 3] = node.translation or 0
        return self._world(self.parents[index]) @ local if index in self.parents else local

    def _read(self, index):
        accessor = self.gltf.accessors[index]
        view = self.gltf.bufferViews[accessor.bufferView]
        dtype = np.dtype({5121: "u1", 5123: "u2", 5125: "u4", 5126: "f4"}[accessor.componentType])
        width = {"SCALAR": 1, "VEC3": 3, "VEC4": 4, "MAT4": 16}[accessor.type]
        strides = view.byteStride or width * dtype.itemsize, dtype.itemsize
        offset = (view.byteOffset or 0) + (accessor.byteOffset or 0)
        return np.ndarray((accessor.count, width), dtype, self.gltf.binary_blob(), offset, strides)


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
