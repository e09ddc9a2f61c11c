"""Mesh files."""

import io
import math
import os
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from topofast.geometry.mesh import Mesh, as_mesh
from topofast.geometry.paint import Material, Paint
from topofast.io import obj
from topofast.io.files import (
    MOST_FACES,
    PathLike,
    check_mesh_header,
    reading,
    require_at_most,
    writing,
)


def read_mesh(path: PathLike) -> Mesh:
    """The triangles, in float64, of any file that trimesh reads. A scene becomes one mesh."""
    with reading(path, "a mesh"):
        return _joined(_parts(path, skip_materials=True, maintain_order=True, group_material=False))


def read_painted(path: PathLike, texture_size: int = 4096) -> tuple[Mesh, Paint | None]:
    """A mesh file's surface with its colours, if it has any. Vertices may be split at seams."""
    with reading(path, "a mesh"):
        return painted(_parts(path), texture_size)


def _parts(path: PathLike, **options: Any) -> list[Any]:
    """A file's Trimeshes, each where its scene and its skeleton put it."""
    declared = check_mesh_header(path)
    import trimesh

    kind, posed = Path(path).suffix[1:].lower(), {}
    cleaned = {"obj": obj.plain, "ply": _plain_ply}.get(kind)
    with io.BytesIO(cleaned(path)) if cleaned else open(path, "rb") as file:
        beside = trimesh.resolvers.FilePathResolver(os.fspath(path))
        scene = trimesh.load_scene(file, kind, beside, process=False, **options)
    if kind in ("glb", "gltf"):
        from topofast.io.skins import Rig

        rig = Rig(path)
        skinned = rig.skinned(rig.worlds)
        meshes = enumerate(rig.gltf.meshes)
        places = [(index, k) for index, mesh in meshes for k in range(len(mesh.primitives))]
        names = zip(scene.geometry, places, strict=True) if skinned else ()
        posed = {name: skinned[place] for name, place in names if place in skinned}
    parts, nodes = [], [scene.graph[node] for node in scene.graph.nodes_geometry]
    faces = sum(len(getattr(scene.geometry[name], "faces", ())) for _, name in nodes)
    require_at_most(faces, MOST_FACES, "faces")
    for transform, name in nodes:
        if isinstance(part := scene.geometry[name], trimesh.Trimesh) and len(part.faces):
            vertices = posed.get(name, part.vertices)
            if not np.isfinite(vertices).all():
                raise ValueError("some of its vertices are NaN or infinite")
            if not 0 <= part.faces.min() <= part.faces.max() < len(vertices):
                raise ValueError(
                    f"a face has an index that is none of its {len(vertices)} vertices"
                )
            placed = trimesh.Trimesh(vertices, part.faces, process=False)
            placed.visual = part.visual
            parts.append(placed if name in posed else placed.apply_transform(transform))
    if not parts:
        raise ValueError("it has no faces; a point cloud must be meshed first")
    if faces < declared:
        raise ValueError(f"it is cut off after {faces} of its {declared} faces")
    return parts


def _plain_ply(path: PathLike) -> bytes:
    """The file with a header in UTF-8. Scanners write comments in their own code page."""
    head, *rest = Path(path).read_bytes().partition(b"end_header")
    return b"".join([head.decode(errors="replace").encode(), *rest])


def painted(parts: list[Any], texture_size: int = 4096) -> tuple[Mesh, Paint | None]:
    """Trimeshes as one mesh, with textures reduced to `texture_size` pixels."""
    mesh = _joined(parts)
    if not any(_has_colour(part.visual) for part in parts):
        return mesh, None

    @cache  # Parts often share one picture.
    def pixels(key: int) -> np.ndarray:
        picture = pictures[key].convert("RGB")
        return np.asarray(picture.reduce(math.ceil(max(picture.size) / texture_size)))

    pictures: dict[int, Any] = {}
    materials = []
    for part in parts:
        visual, maps, uv = part.visual, [], None
        if visual.kind == "texture":
            material = visual.material
            material = material if hasattr(material, "normalTexture") else material.to_pbr()
            found = material.baseColorTexture, material.normalTexture
            pictures |= {id(picture): picture for picture in found}
            maps = [picture and pixels(id(picture)) for picture in found]
            uv = None if visual.uv is None else visual.uv[part.faces].astype(np.float32)
            textured = uv is not None and maps[0] is not None
            tint = np.full(4, 255) if textured else material.main_color
        elif visual.kind == "face":
            tint = visual.face_colors[:, None]
        else:
            tint = visual.vertex_colors[part.faces]
        tint = np.broadcast_to(tint[..., :3] / np.float32(255), (len(part.faces), 3, 3))
        materials.append(Material(tint, uv, *maps))
    return mesh, Paint(tuple(materials))


def _has_colour(visual: Any) -> bool:
    """trimesh stands a tiny grey picture in for a material that it cannot find."""
    picture = getattr(getattr(visual, "material", None), "image", None)
    return visual.defined and (picture is None or picture.size != (2, 2))


def _joined(parts: list[Any]) -> Mesh:
    starts = np.cumsum([0] + [len(part.vertices) for part in parts])
    faces = [p.faces + at for p, at in zip(parts, starts, strict=False)]
    return Mesh(torch.from_numpy(np.vstack([part.vertices for part in parts])), np.vstack(faces))


def write_mesh(path: PathLike, mesh: Mesh, colours: Tensor | None = None) -> None:
    """Writes a PLY file with exactly the mesh's vertices and faces, and any colours (V, 3)."""
    import trimesh

    mesh = as_mesh(mesh).to("cpu")
    surface = trimesh.Trimesh(mesh.vertices.detach().numpy(), mesh.faces.numpy(), process=False)
    if colours is not None:
        surface.visual = trimesh.visual.ColorVisuals(surface, vertex_colors=colours.cpu().numpy())
    with writing(path) as scratch, scratch.open("wb") as file:
        surface.export(file, "ply")
