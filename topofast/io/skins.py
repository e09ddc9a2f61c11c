"""Rigged meshes in glTF files. trimesh reads their bind positions, which may be anywhere."""

from functools import cached_property

import numpy as np
import pygltflib
from scipy.spatial.transform import Rotation

from topofast.io.files import PathLike

_DTYPES = {5120: "i1", 5121: "u1", 5122: "<i2", 5123: "<u2", 5125: "<u4", 5126: "<f4"}
_WIDTHS = {"SCALAR": 1, "VEC2": 2, "VEC3": 3, "VEC4": 4, "MAT4": 16}


class Rig:
    def __init__(self, path: PathLike) -> None:
        self.gltf = pygltflib.GLTF2.load(path)
        nodes = enumerate(self.gltf.nodes)
        self.parents = {child: index for index, node in nodes for child in node.children}

    @cached_property
    def worlds(self) -> np.ndarray:
        """Each node's transform (N, 4, 4) in the scene, as the file leaves it."""
        return np.array([self._world(index) for index in range(len(self.gltf.nodes))])

    def skinned(self, worlds: np.ndarray) -> dict[tuple[int, int], np.ndarray]:
        """The vertices of each rigged (mesh, primitive), given the nodes' transforms."""
        found = {}
        for node in self.gltf.nodes:
            if node.skin is None or node.mesh is None:
                continue
            skin = self.gltf.skins[node.skin]
            bones = worlds[skin.joints]
            if skin.inverseBindMatrices is not None:
                bones = bones @ self.read(skin.inverseBindMatrices).reshape(-1, 4, 4).mT
            for index, part in enumerate(self.gltf.meshes[node.mesh].primitives):
                weights = self.read(part.attributes.WEIGHTS_0).astype(float)
                weights /= weights.sum(1, keepdims=True)
                joints = bones[:, :3][self.read(part.attributes.JOINTS_0)]
                blends = np.einsum("vk,vkab->vab", weights, joints)
                points = self.read(part.attributes.POSITION)
                found[node.mesh, index] = (
                    np.einsum("vab,vb->va", blends[..., :3], points) + blends[..., 3]
                )
        return found

    def read(self, index: int) -> np.ndarray:
        """An accessor's values, (count, width)."""
        accessor = self.gltf.accessors[index]
        view = self.gltf.bufferViews[accessor.bufferView]
        data = self.gltf.get_data_from_buffer_uri(self.gltf.buffers[view.buffer].uri)
        dtype, width = np.dtype(_DTYPES[accessor.componentType]), _WIDTHS[accessor.type]
        strides = view.byteStride or width * dtype.itemsize, dtype.itemsize
        offset = (view.byteOffset or 0) + (accessor.byteOffset or 0)
        values = np.ndarray((accessor.count, width), dtype, data, offset, strides)
        return values / np.iinfo(dtype).max if accessor.normalized else values

    def _world(self, index: int) -> np.ndarray:
        node = self.gltf.nodes[index]
        local = np.reshape(node.matrix, (4, 4)).T if node.matrix else np.eye(4)
        if not node.matrix:
            turn = Rotation.from_quat(node.rotation or (0, 0, 0, 1)).as_matrix()
            local[:3, :3], local[:3, 3] = turn * (node.scale or 1), node.translation or 0
        return self._world(self.parents[index]) @ local if index in self.parents else local
