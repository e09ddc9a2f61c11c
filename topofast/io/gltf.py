"""Writes a skinned, textured and animated mesh as binary glTF 2.0. Lengths are in metres."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pygltflib as g
from torch import Tensor

from topofast.io.files import PathLike, writing

_COMPONENTS = {"u1": g.UNSIGNED_BYTE, "<u4": g.UNSIGNED_INT, "<f4": g.FLOAT}
_TYPES = {1: g.SCALAR, 2: g.VEC2, 3: g.VEC3, 4: g.VEC4, 16: g.MAT4}


@dataclass(frozen=True)
class Skinned:
    """N vertices at rest, each with four joints. `origins` are their numbers in the template."""

    positions: Tensor
    normals: Tensor
    joints: Tensor
    weights: Tensor
    origins: Tensor
    faces: Tensor
    uv: Tensor | None  # With v up.
    colours: Tensor | None  # sRGB bytes.
    png: bytes | None


@dataclass(frozen=True)
class Skeleton:
    """J joints, where they are at rest, and the pose that the file opens in."""

    names: Sequence[str]
    parents: Sequence[int]
    rest: Tensor  # (J, 3)
    turns: Tensor  # (J, 4), local quaternions as x, y, z, w
    root: Tensor  # (3,)


@dataclass(frozen=True)
class Clip:
    name: str
    times: Tensor  # (T,)
    turns: Tensor  # (T, J, 4)
    root: Tensor  # (T, 3)


class _Document:
    def __init__(self) -> None:
        self.gltf, self.size = g.GLTF2(asset=g.Asset(generator="topofast")), 0
        self.chunks: list[bytes] = []

    def view(self, data: bytes, target: int | None = None) -> int:
        self.gltf.bufferViews.append(
            g.BufferView(buffer=0, byteOffset=self.size, byteLength=len(data), target=target)
        )
        self.chunks.append(data + bytes(-len(data) % 4))
        self.size += len(self.chunks[-1])
        return len(self.gltf.bufferViews) - 1

    def accessor(
        self,
        values: Tensor | np.ndarray,
        dtype: str = "<f4",
        target: int | None = None,
        bounds: bool = False,
    ) -> int:
        array = np.asarray(values).astype(dtype).reshape(len(values), -1)
        accessor = g.Accessor(
            bufferView=self.view(array.tobytes(), target),
            componentType=_COMPONENTS[dtype],
            count=len(array),
            type=_TYPES[array.shape[1]],
        )
        if bounds:
            accessor.min, accessor.max = array.min(0).tolist(), array.max(0).tolist()
        self.gltf.accessors.append(accessor)
        return len(self.gltf.accessors) - 1


def write_glb(path: PathLike, mesh: Skinned, skeleton: Skeleton, clip: Clip | None) -> None:
    document = _Document()
    gltf, count = document.gltf, len(skeleton.names)
    steps = skeleton.rest - skeleton.rest[list(skeleton.parents)]
    steps[0] = skeleton.root
    for joint, name in enumerate(skeleton.names):
        children = [child for child, parent in enumerate(skeleton.parents) if parent == joint]
        place = {"translation": steps[joint].tolist(), "rotation": skeleton.turns[joint].tolist()}
        gltf.nodes.append(g.Node(name=name, children=children, **place))
    gltf.nodes.append(g.Node(name="avatar", mesh=0, skin=0))
    gltf.scenes, gltf.scene = [g.Scene(nodes=[0, count])], 0

    unbind = np.tile(np.eye(4), (count, 1, 1))
    unbind[:, 3, :3] = -skeleton.rest  # Matrices are stored by column.
    gltf.skins = [
        g.Skin(
            name="skeleton",
            joints=[*range(count)],
            skeleton=0,
            inverseBindMatrices=document.accessor(unbind),
        )
    ]
    gltf.meshes = [g.Mesh(name="avatar", primitives=[_primitive(document, mesh)])]
    if clip:
        gltf.animations = [_animation(document, clip)]
    gltf.buffers = [g.Buffer(byteLength=document.size)]
    gltf.set_binary_blob(b"".join(document.chunks))
    with writing(path) as scratch:
        scratch.write_bytes(b"".join(gltf.save_to_bytes()))


def _primitive(document: _Document, mesh: Skinned) -> g.Primitive:
    def attribute(values: Tensor | np.ndarray, dtype: str = "<f4", bounds: bool = False) -> int:
        return document.accessor(values, dtype, g.ARRAY_BUFFER, bounds)

    attributes = {
        "POSITION": attribute(mesh.positions, bounds=True),
        "NORMAL": attribute(mesh.normals),
        "JOINTS_0": attribute(mesh.joints, "u1"),
        "WEIGHTS_0": attribute(mesh.weights),
        "_TEMPLATE_INDEX": attribute(mesh.origins),  # glTF has no 32-bit integer attributes.
    }
    gltf, surface = document.gltf, g.PbrMetallicRoughness(metallicFactor=0, roughnessFactor=0.9)
    if mesh.uv is not None:
        attributes["TEXCOORD_0"] = attribute(mesh.uv.numpy() * (1, -1) + (0, 1))
    if mesh.png:
        gltf.images = [g.Image(bufferView=document.view(mesh.png), mimeType="image/png")]
        gltf.samplers = [g.Sampler(magFilter=g.LINEAR, minFilter=g.LINEAR_MIPMAP_LINEAR)]
        gltf.textures = [g.Texture(sampler=0, source=0)]
        surface.baseColorTexture = g.TextureInfo(index=0)
    if mesh.colours is not None:  # Unlike textures, these are linear.
        shade = mesh.colours.numpy() / 255
        attributes["COLOR_0"] = attribute(
            np.where(shade > 0.04045, ((shade + 0.055) / 1.055) ** 2.4, shade / 12.92)
        )
    gltf.materials = [g.Material(name="avatar", pbrMetallicRoughness=surface)]
    indices = document.accessor(mesh.faces.flatten(), "<u4", g.ELEMENT_ARRAY_BUFFER)
    return g.Primitive(attributes=g.Attributes(**attributes), indices=indices, material=0)


def _animation(document: _Document, clip: Clip) -> g.Animation:
    times, animation = document.accessor(clip.times, bounds=True), g.Animation(name=clip.name)
    tracks = [(joint, "rotation", turns) for joint, turns in enumerate(clip.turns.unbind(1))]
    for index, (node, kind, values) in enumerate([*tracks, (0, "translation", clip.root)]):
        animation.samplers.append(g.AnimationSampler(input=times, output=document.accessor(values)))
        target = g.AnimationChannelTarget(node=node, path=kind)
        animation.channels.append(g.AnimationChannel(sampler=index, target=target))
    return animation
