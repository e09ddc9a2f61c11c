"""Mesh files."""

from pathlib import Path

import torch

from topofast.errors import InputError
from topofast.geometry.mesh import Mesh, as_mesh
from topofast.io.files import PathLike, reading, writing

SUFFIXES = (".ply", ".obj", ".glb")


def read_mesh(path: PathLike) -> Mesh:
    """The triangles, in float64, of any file that trimesh reads. A scene becomes one mesh."""
    import trimesh

    with reading(path, "a mesh"), open(path, "rb") as file:
        kind = Path(path).suffix[1:].lower()
        surface = trimesh.load_mesh(file, kind, process=False, skip_materials=True)
        if len(surface.faces) == 0:
            raise ValueError("it has no faces; a point cloud must be meshed first")
        try:
            return Mesh(torch.tensor(surface.vertices), surface.faces)
        except InputError as error:
            raise ValueError(error) from error


def check_suffix(path: PathLike) -> str:
    suffix = Path(path).suffix.lower()
    if suffix not in SUFFIXES:
        raise InputError(
            f"cannot write a mesh to {path}: the name must end in {', '.join(SUFFIXES)}"
        )
    return suffix


def write_mesh(path: PathLike, mesh: Mesh) -> None:
    """Writes exactly the mesh's vertices and faces, in their order."""
    import trimesh

    suffix, mesh = check_suffix(path), as_mesh(mesh).to("cpu")
    surface = trimesh.Trimesh(mesh.vertices.detach().numpy(), mesh.faces.numpy(), process=False)
    with writing(path) as scratch, scratch.open("wb") as file:
        surface.export(file, suffix[1:])
