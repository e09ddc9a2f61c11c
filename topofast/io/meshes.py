"""Mesh files."""

from pathlib import Path

from topofast.errors import InputError
from topofast.geometry.mesh import Mesh, as_mesh
from topofast.io.files import PathLike, writing

SUFFIXES = (".ply", ".obj", ".glb")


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
