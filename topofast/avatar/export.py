"""An avatar, in the formats that other programs read."""

import math
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from scipy.spatial.transform import Rotation
from torch import Tensor

from topofast.avatar.model import Avatar
from topofast.avatar.motion import Motion
from topofast.avatar.views import Stage, png
from topofast.body.skeleton import JOINTS, PARENTS
from topofast.geometry.mesh import vertex_normals
from topofast.io import gltf, meshes, obj
from topofast.io.files import PathLike, check_suffix, writing

STILL, MOVING = (".glb", ".obj", ".ply", ".npz"), (".glb", ".gif")
#: A GIF has at most this many frames, at this rate. A longer motion plays at a lower one.
GIF_FRAMES, GIF_RATE, GIF_SIZE = 300, 12.5, 360


def export(path: PathLike, avatar: Avatar, motion: Motion | None) -> None:
    suffix = check_suffix(path, STILL if motion is None else MOVING)
    picture = None
    if avatar.texture is not None and suffix in (".glb", ".obj"):
        picture = png(Image.fromarray(avatar.texture.numpy()))
    if suffix == ".glb":
        gltf.write_glb(
            path,
            _skinned(avatar, picture),
            _skeleton(avatar),
            _clip(avatar, motion) if motion else None,
        )
    elif motion:
        _write_gif(path, avatar, motion)
    elif suffix == ".obj":
        obj.write_obj(path, avatar.pose(), avatar.uv, avatar.uv_faces, picture, avatar.colours)
    else:
        meshes.write_mesh(path, avatar.pose(), avatar.colours)


def top_four(weights: Tensor) -> tuple[Tensor, Tensor]:
    """Each vertex's four largest weights (V, 4), adding up to 1, and their joints."""
    kept, joints = weights.clamp(min=0).topk(4)
    return kept / kept.sum(1, keepdim=True), joints * (kept > 0)


def _skinned(avatar: Avatar, picture: bytes | None) -> gltf.Skinned:
    """The template's vertices come first, in order. Copies for the UV seams follow them."""
    rest = (avatar.bare + avatar.offsets) / avatar.unit
    origins, faces, uv = torch.arange(len(rest)), avatar.faces, None
    if avatar.uv is not None and avatar.uv_faces is not None:
        pairs, corners = (faces * len(avatar.uv) + avatar.uv_faces).unique(return_inverse=True)
        vertex = pairs // len(avatar.uv)
        copies = vertex.diff(prepend=torch.tensor([-1])) == 0
        places = torch.where(copies, len(rest) - 1 + copies.cumsum(0), vertex)
        origins, faces = torch.cat([origins, vertex[copies]]), places[corners]
        uv = torch.zeros(len(origins), 2).index_copy_(0, places, avatar.uv[pairs % len(avatar.uv)])
    normals = vertex_normals(rest, avatar.faces)
    normals[normals.norm(dim=1) < 0.5] = torch.tensor([0.0, 1.0, 0.0])
    weights, joints = top_four(avatar.weights)
    colours = None if picture or avatar.colours is None else avatar.colours[origins]
    rest, normals, joints, weights = (x[origins] for x in (rest, normals, joints, weights))
    return gltf.Skinned(rest, normals, joints, weights, origins, faces, uv, colours, picture)


def _skeleton(avatar: Avatar) -> gltf.Skeleton:
    joints = avatar.rest_joints / avatar.unit
    root = (avatar.rest_joints[0] + avatar.translation) / avatar.unit
    return gltf.Skeleton(JOINTS, PARENTS, joints, _quaternions(avatar.fitted_pose), root)


def _clip(avatar: Avatar, motion: Motion) -> gltf.Clip:
    rotations, translation = motion.play(avatar)
    turns = _quaternions(rotations)
    # q and -q are one rotation, but a player would go the long way round between them.
    flips = torch.where((turns[1:] * turns[:-1]).sum(-1, keepdim=True) < 0, -1.0, 1.0)
    turns[1:] *= flips.cumprod(0)
    root = (avatar.rest_joints[0] + translation) / avatar.unit
    return gltf.Clip(motion.name, torch.arange(len(turns)) / motion.rate, turns, root)


def _quaternions(angles: Tensor) -> Tensor:
    turns = Rotation.from_rotvec(angles.reshape(-1, 3).numpy(force=True))
    return angles.new_tensor(turns.as_quat()).view(*angles.shape[:-1], 4)


def _write_gif(path: PathLike, avatar: Avatar, motion: Motion) -> None:
    """The camera follows the pelvis over the ground."""
    rotations, translation = motion.play(avatar)
    stride = max(round(motion.rate / GIF_RATE), math.ceil(len(rotations) / GIF_FRAMES))
    rotations, translation = rotations[::stride], translation[::stride] * torch.tensor([0, 1, 0])
    joints = avatar.pose_joints(rotations, translation).flatten(0, 1)
    margin = 0.16 * avatar.scale
    stage, paint = Stage(torch.cat([joints - margin, joints + margin]), GIF_SIZE), avatar.paint
    frames = [
        next(stage.views(avatar.pose(*frame), paint, 0))
        for frame in zip(rotations, translation, strict=True)
    ]
    # One palette for all frames, or colours would flicker.
    palette = Image.fromarray(np.hstack(frames[:: math.ceil(len(frames) / 8)])).quantize(255)
    first, *rest = (
        Image.fromarray(x).quantize(palette=palette, dither=Image.Dither.NONE) for x in frames
    )
    with writing(Path(path)) as scratch:
        duration = min(max(round(1000 * stride / motion.rate), 20), 60_000)
        first.save(scratch, "GIF", save_all=True, append_images=rest, duration=duration, loop=0)
