"""People from a folder of scans."""

import os
import zlib
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch

from topofast.avatar.views import upright
from topofast.body.fitting import BodyFit
from topofast.body.model import Body, unskin
from topofast.errors import InputError, ReconstructionError
from topofast.geometry.mesh import Mesh, closest_places
from topofast.geometry.raycast import Scene
from topofast.io.files import MESH_SUFFIXES, read_arrays, reading, require_version, write_arrays
from topofast.io.meshes import read_painted
from topofast.pipelines.body import fit_body
from topofast.register.source import weld
from topofast.training.people.layers import Layer

FORMAT_VERSION = 1
_FIT = ("shape", "pose", "scale", "translation")


@dataclass(frozen=True)
class Scan:
    """A scan, taken back to the rest pose of the body under it.

    Attributes:
        pose: the one that it was scanned in, stood upright and facing +Z.
        anchors: (N,), the body's nearest vertex to each of the layer's.
        colours: (V, 3), the scan's at each of the body's vertices, if it has any.
    """

    layer: Layer
    shape: np.ndarray
    pose: np.ndarray
    anchors: np.ndarray
    colours: np.ndarray | None


class Scans:
    """
    Args:
        paths: mesh files, below `root`. NAME.npz beside one may give its `shape` and `pose`.
        fits: a folder that keeps each body fit, so that it is made once.
        texture_size: textures are reduced to this, since a pixel takes one sample of them.
    """

    def __init__(
        self, root: Path, paths: list[Path], body: Body, fits: Path, texture_size: int
    ) -> None:
        self.root, self.paths, self.body = root, paths, body
        self.fits, self.texture_size = fits, texture_size
        self.get = lru_cache(16)(self._load)

    def __len__(self) -> int:
        return len(self.paths)

    def key(self, index: int) -> str:
        """A name that tells scans apart, and stays as others are added to their folder."""
        path = self.paths[index]
        return f"{path.stem}-{zlib.crc32(os.fsencode(path.relative_to(self.root))):08x}"

    def _load(self, index: int) -> Scan:
        body, (mesh, paint) = self.body, read_painted(self.paths[index], self.texture_size)
        fit = self._fit(index, mesh)
        points = ((mesh.vertices - fit.translation) / fit.scale).float()
        bare = body(fit.shape, fit.pose)
        # Where two trouser legs touch, the way in tells which leg each belongs to.
        same = weld(points[None])
        welded = Scene(Mesh(points, same[mesh.faces]))
        sunk = welded.vertices - 0.015 * welded.winding * welded.vertex_normals
        face, shares = closest_places(sunk[same], bare)
        corners = body.faces.numpy()[face]
        weights = np.einsum("nc,ncj->nj", shares, body.weights.numpy()[corners])
        rest = unskin(points, torch.from_numpy(weights), body.transforms(fit.shape, fit.pose))
        colours = None
        if paint:
            colours = paint.colours(
                *closest_places(bare.vertices.numpy(), Mesh(points, mesh.faces))
            )
        layer = Layer(rest.numpy(), mesh.faces.numpy(), weights, [], paint)
        anchors = np.take_along_axis(corners, shares.argmax(1)[:, None], 1)[:, 0]
        stood = fit.moved(body, torch.from_numpy(upright(fit.pose[0])), 1, torch.zeros(3))
        return Scan(
            layer, body.checked(fit.shape, None)[0].numpy(), stood.pose.numpy(), anchors, colours
        )

    def _fit(self, index: int, mesh: Mesh) -> BodyFit:
        path = self.paths[index]
        kept, given = self.fits / f"{self.key(index)}.npz", path.with_suffix(".npz")
        if not kept.exists():
            init = (
                read_arrays(given, "a body's parameters", "shape", "pose")
                if given.exists()
                else None
            )
            try:
                fit = fit_body(self.body, mesh, init)
            except (InputError, ReconstructionError) as error:
                raise type(error)(f"{path}: {error}") from error
            self.fits.mkdir(parents=True, exist_ok=True)
            write_arrays(kept, FORMAT_VERSION, {name: getattr(fit, name) for name in _FIT})
        arrays = read_arrays(kept, "a body fit", "format_version", *_FIT)
        with reading(kept, "a body fit"):
            require_version(kept, arrays["format_version"], FORMAT_VERSION)
            shape, pose, scale, translation = (torch.from_numpy(arrays[name]) for name in _FIT)
        return BodyFit(shape, pose, float(scale), translation)


def scans_in(folder: Path) -> list[Path]:
    paths = sorted(path for path in folder.rglob("[!.]*") if path.suffix.lower() in MESH_SUFFIXES)
    if not paths:
        raise InputError(f"{folder} holds no scans: no file ends in {', '.join(MESH_SUFFIXES)}")
    return paths
