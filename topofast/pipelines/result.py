"""What a reconstruction and a registered scan have in common."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import Tensor

from topofast.avatar.colouring import Colouring
from topofast.avatar.model import Avatar
from topofast.avatar.template import template_of
from topofast.avatar.texture import bake
from topofast.avatar.views import Stage, png
from topofast.body.fitting import BodyFit
from topofast.body.model import Body
from topofast.body.skeleton import JOINTS
from topofast.errors import InputError
from topofast.geometry.mesh import Mesh
from topofast.geometry.paint import Paint
from topofast.io.files import PathLike, check_suffix, writing
from topofast.register.api import Registration

SUFFIXES = (".glb", ".obj", ".ply", ".npz", ".png")
TEXTURE_SIZE, LARGEST_TEXTURE = 1024, 4096
#: The residual that the preview shows in full red, in metres.
_RED = 0.02


@dataclass(frozen=True, eq=False)
class Result:
    """
    Attributes:
        fit: the shape, pose, scale and translation of the body under the clothes.
        body: that body's mesh.
        registration: of that mesh, subdivided unless that was turned off.
        unit: how many of the result's units make a metre.
    """

    fit: BodyFit
    body: Mesh
    registration: Registration
    unit: float
    _model: Body = field(repr=False)

    @property
    def mesh(self) -> Mesh:
        """The clothed mesh. Its faces are the same for every photo and scan."""
        return self.registration.mesh

    @cached_property
    def joints(self) -> dict[str, Tensor]:
        """(3,) each, by SMPL-X's names."""
        return dict(zip(JOINTS, self.fit.joints(self._model), strict=True))

    @cached_property
    def avatar(self) -> Avatar:
        """Rigged, and textured at 1024 pixels. It is made when first asked for."""
        return self.make_avatar()

    @torch.no_grad()
    @torch.autocast("cpu", enabled=False)
    def make_avatar(self, texture_size: int = TEXTURE_SIZE) -> Avatar:
        """With a `texture_size` of 0, or a body without UVs, it has vertex colours alone."""
        if texture_size and not 16 <= texture_size <= LARGEST_TEXTURE:
            raise InputError(
                f"texture_size must be 0, or from 16 to {LARGEST_TEXTURE}, not {texture_size}"
            )
        avatar = Avatar.rig(self.mesh, self.fit, self._model, self.unit)
        if colouring := self._colouring():
            template = template_of(self._model, len(avatar.edges) > 0)
            avatar = replace(avatar, **vars(bake(template, colouring, texture_size)))
        return avatar.to(self.mesh.vertices.device)

    def save(self, path: PathLike) -> None:
        """Writes the avatar as .glb or .npz, the mesh as .obj or .ply, or the preview as .png."""
        suffix = check_suffix(path, SUFFIXES)
        if suffix == ".png":
            picture = png(self.preview())
            with writing(Path(path)) as scratch:
                scratch.write_bytes(picture)
        else:
            (self.make_avatar(0) if suffix == ".ply" else self.avatar).save(path)

    @torch.no_grad()
    def preview(self, size: int = 448) -> Image.Image:
        """A sheet: the input, the body, any field, the result from front and side, and more."""
        mesh = self.mesh.to("cpu")
        stage = Stage(mesh.vertices, size, self._upright())
        heat = (self.registration.residual.cpu().float() / (_RED * self.unit)).clamp(max=1).numpy()
        heat = 0.9 + heat[:, None] * np.array([0.1, -0.8, -0.8], np.float32)
        panels = self._panels(stage)
        panels |= zip(("result", "side"), stage.views(mesh, None, 0, 90), strict=True)
        (panels[f"residual, to {1000 * _RED:.0f} mm"],) = stage.views(
            mesh, Paint.of_vertices(heat, mesh.faces.numpy()), 0
        )
        if paint := self.avatar.paint:
            panels |= zip(("textured", "back"), stage.views(mesh, paint, 0, 180), strict=True)
        sheet = Image.fromarray(
            np.pad(np.hstack([*panels.values()]), ((0, 22), (0, 0), (0, 0)), constant_values=255)
        )
        draw, left = ImageDraw.Draw(sheet), 0
        for label, panel in panels.items():
            draw.text(
                (left + panel.shape[1] / 2, size + 10), label, "dimgray", anchor="mm", font_size=13
            )
            left += panel.shape[1]
        return sheet

    def _repr_png_(self) -> bytes:
        return png(self.preview())

    def _colouring(self) -> Colouring | None:
        raise NotImplementedError

    def _panels(self, stage: Stage) -> dict[str, np.ndarray]:
        """The first pictures of the preview, by their labels."""
        raise NotImplementedError

    def _upright(self) -> np.ndarray | None:
        return None
