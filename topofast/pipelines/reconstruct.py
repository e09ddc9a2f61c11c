"""From one photo to a clothed mesh."""

import math
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from topofast.avatar.colouring import PhotoColouring
from topofast.avatar.views import Stage
from topofast.body.fitting import BodyFit, Fitter
from topofast.body.model import Body, as_body
from topofast.errors import InputError, ReconstructionError
from topofast.geometry.arrays import as_floats
from topofast.geometry.camera import Camera
from topofast.geometry.crop import Crop, network_input
from topofast.geometry.mesh import Mesh
from topofast.geometry.outline import Outline
from topofast.geometry.surface import extract_surface
from topofast.io.checkpoint import is_checkpoint
from topofast.io.files import PathLike
from topofast.io.images import Picture, read_person
from topofast.nn.field import PixelAlignedField
from topofast.ops.checks import as_device
from topofast.pipelines import pifu
from topofast.pipelines.finder import Box, Finder
from topofast.pipelines.models import SHIPPED, Model, Sight, load_model
from topofast.pipelines.result import TEXTURE_SIZE, Result
from topofast.register.api import register
from topofast.register.body import fit_to_field, fit_to_outline, match_depth
from topofast.register.dressing import dress
from topofast.register.target import Target
from topofast.register.transfer import Transfer

STAGES = ("reading", "finding", "networks", "fitting", "registration")
FEWEST_PIXELS = 32


@dataclass(frozen=True, eq=False)
class Reconstruction(Result):
    """A person in metres, as in the photo: +X to its right, +Y up, +Z toward the viewer.

    The pelvis is above the origin, and the body's lowest point is at Y = 0.

    Attributes:
        decoded: the graph decoder's bare mesh, which the body was fitted to.
        field: the clothed shape.
        crop: the part of the upright photo that the networks saw.
        picture: that part in RGBA, with the mask as alpha.
        timings: seconds for each of `STAGES`.
    """

    decoded: Mesh
    field: PixelAlignedField
    crop: Crop
    picture: Image.Image
    timings: dict[str, float]

    def to_pixels(self, points: Any) -> Tensor:
        """Points (..., 3) as (x, y) in the upright photo, whose first pixel's centre is (0, 0)."""
        points = as_floats(points, "points").to(self.body.vertices.device)
        if points.shape[-1:] != (3,):
            raise InputError(f"points must have shape (..., 3), not {tuple(points.shape)}")
        return self.crop.to_pixels(self.field.camera.project(points[..., None, :])[..., 0, :2])

    def surface(self, resolution: int = 256) -> Mesh:
        """The field's own surface, by marching cubes."""
        low, high = self.mesh.vertices.aminmax(dim=0)
        middle, reach = (low + high) / 2, 0.55 * (high - low).max()
        return extract_surface(self.field, (middle - reach, middle + reach), resolution)

    def _colouring(self) -> PhotoColouring:
        in_crop = self.field.camera.project(self.mesh.vertices).cpu() * torch.tensor([1, -1, 1])
        return PhotoColouring(in_crop, np.asarray(self.picture))

    def _panels(self, stage: Stage) -> dict[str, np.ndarray]:
        white = Image.new("RGBA", self.picture.size, "white")
        photo = (
            Image.alpha_composite(white, self.picture).crop(self.picture.getbbox()).convert("RGB")
        )
        size = 2 * stage.width, stage.size
        photo = ImageOps.contain(photo, (size[0], round(0.95 * size[1])))
        sheet = Image.new("RGB", size, "white")
        sheet.paste(photo, tuple((np.array(size) - photo.size) // 2))
        body, field = (next(stage.views(mesh, None, 0)) for mesh in (self.body, self.surface(192)))
        return {"input": np.asarray(sheet), "body": body, "field": field}


class Reconstructor:
    """A trained model, ready for photos. Make one with `load`."""

    def __init__(
        self, model: Model, body: Body | None = None, shape: pifu.Pifu | None = None
    ) -> None:
        """`body` is the one to answer in. `shape` gives the field, in place of the model's own."""
        self.model, self.pifu = model.eval().requires_grad_(False), shape
        self.device = model.body.template.device
        self.body = body or model.body
        self._transfer = Transfer(model.body, self.body) if self.body is not model.body else None
        self._fitter, self._finder = Fitter(self.body), Finder(model.pretrained, self.device)

    @classmethod
    def load(
        cls,
        path: PathLike | None = None,
        device: torch.device | str = "cpu",
        *,
        body: Body | PathLike | None = None,
        pretrained: PathLike | None = None,
    ) -> "Reconstructor":
        """
        Args:
            path: a checkpoint from `topofast train` or PIFu's `net_G`; by default the shipped one.
            body: an SMPL-X or SMPL model to answer in, instead of the free body.
            pretrained: a folder with the pretrained networks; see docs/cli.md. By default they come
                from the Hugging Face hub, once.
        """
        device, shape = as_device(device), None
        if path is not None and not is_checkpoint(path):
            shape, path = pifu.load_pifu(path, device), None
        body = as_body(body, device)
        model = load_model(path or SHIPPED, body).to(device)
        model.pretrained = pretrained
        model.preload()
        return cls(model, body, shape)

    @torch.no_grad()
    def __call__(
        self,
        photo: Picture,
        mask: Picture | None = None,
        height: float = 1.75,
        *,
        box: Box | None = None,
        method: Literal["search", "paper"] = "search",
        subdivide: bool = True,
        on_stage: Callable[[str], None] | None = None,
    ) -> Reconstruction:
        """
        Args:
            photo: one whole person. A path, a PIL image, or an array (H, W, 3 or 4).
            mask: white on the person, in any of those forms. By default the photo's alpha; and if
                it has none, the person is found and cut out.
            height: the person's stature when standing, in metres.
            box: left, top, right and bottom of the person to take, in the upright photo's pixels.
            method: "paper" registers the decoder's mesh by Eq. 8, and not the fitted body.
            subdivide: split the body's triangles in four before registering.
            on_stage: called with each of `STAGES` as it begins.
        """
        if not 0.3 <= height <= 3:
            raise InputError(f"height is in metres and must be from 0.3 to 3, not {height}")
        body, stage = self.body, _Stopwatch(self.device, on_stage)
        with stage("reading"):
            photo = read_person(photo, mask)
        with stage("finding"):
            crop, photo = self._find(photo, box)
            picture = crop.cut(photo, min(max(round(2 * crop.radius), 256), TEXTURE_SIZE))
            image, person = self._input(crop, photo, self.model.config.size)
        with stage("networks"):
            sight, outline = self.model(image, person), Outline(person)
            given = self.pifu.field(self._input(crop, photo, pifu.SIZE)[0]) if self.pifu else None
        with stage("fitting"):
            fit, decoded, shape = _in_metres(body, height, *self._fit(sight, outline, given))
            bare = fit.mesh(body)
        with stage("registration"):
            if method == "search":
                normals = None if self.pifu else sight.normals
                found = dress(body, fit, shape, outline, normals, subdivide)
            else:
                found = register(
                    decoded, shape, fixed=body.pinned, method=method, subdivide=subdivide
                )
        return Reconstruction(
            fit, bare, found, 1.0, body, decoded, shape, crop, picture, stage.timings
        )

    def _fit(
        self, sight: Sight, outline: Outline, given: PixelAlignedField | None
    ) -> tuple[BodyFit, Tensor, PixelAlignedField]:
        """The body, the decoder's vertices, and the model's field or a given one, in the crop."""
        body, fitter = self.body, self._fitter
        decoded = self._transfer(sight.vertices) if self._transfer else sight.vertices
        if not 0 < float(body.stature(decoded)) < math.inf:
            raise ReconstructionError(
                "the model's body has no finite size; are its weights damaged?"
            )
        fit = fit_to_outline(fitter, fitter.to_vertices(decoded, noise=0.01, steps=3), outline)
        field = given or sight.field(fit.joints(body).to(self.device))
        target = Target(field, decoded)
        if given:  # It has its own idea of where the person is in depth.
            decoded = decoded + (shift := match_depth(fitter, fit, target)).to(decoded)
            fit = replace(fit, translation=fit.translation + shift)
        _require_surface(field, body, decoded)
        return fit_to_field(fitter, fit, target, learned=True), decoded, field

    def _find(self, photo: Image.Image, box: Box | None) -> tuple[Crop, Image.Image]:
        """The crop about the person, and the photo with them alone in its alpha."""
        box = None if box is None else _checked(box, photo)
        if photo.mode == "RGB":
            photo.putalpha(self._finder.mask(photo, box or self._finder.box(photo)))
        elif box:
            corners: Any = tuple(map(round, box))
            alpha = Image.new("L", photo.size)
            alpha.paste(photo.crop(corners).getchannel("A"), corners[:2])
            photo.putalpha(alpha)
        if (bounds := photo.getbbox()) is None:
            raise ReconstructionError("no person was found in the box")
        if 0 in bounds[:2] or bounds[2] == photo.width or bounds[3] == photo.height:
            warnings.warn("the person touches the photo's border, and may be cut off", stacklevel=4)
        return Crop.around(*bounds), photo

    def _input(self, crop: Crop, photo: Image.Image, size: int) -> tuple[Tensor, Tensor]:
        # Pillow weighs colours by alpha as it resizes, so no background bleeds in.
        pixels = torch.from_numpy(np.array(crop.cut(photo, size))).to(self.device)
        person = pixels[..., 3] > 127
        if crop.extent < FEWEST_PIXELS or not person.any():
            raise InputError(
                f"the mask is too small or too thin for a person, who needs {FEWEST_PIXELS} pixels"
            )
        return network_input(pixels[..., :3], person), person


class _Stopwatch:
    """Announces and times the stages of one photo."""

    def __init__(self, device: torch.device, announce: Callable[[str], None] | None) -> None:
        self.device, self.announce = device, announce
        self.timings: dict[str, float] = {}

    @contextmanager
    def __call__(self, name: str) -> Iterator[None]:
        if self.announce:
            self.announce(name)
        start = time.perf_counter()
        # A body in half precision would be millimetres out, and its fit would not converge.
        with torch.autocast(self.device.type, enabled=False):
            yield
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)
        self.timings[name] = time.perf_counter() - start


def _in_metres(
    body: Body, height: float, fit: BodyFit, decoded: Tensor, field: PixelAlignedField
) -> tuple[BodyFit, Mesh, PixelAlignedField]:
    """From the crop's frame to a `Reconstruction`'s."""
    heights = body(fit.shape).vertices[:, 1]
    unit = fit.scale * float(heights.max() - heights.min()) / height
    origin = fit.joints(body)[0]
    origin[1] = fit.mesh(body).vertices[:, 1].min()
    to_crop = torch.diag(decoded.new_tensor([unit, unit, unit, 1]))
    to_crop[:3, 3] = origin
    camera = Camera(field.camera.matrix @ to_crop)
    return (
        fit.moved(body, torch.eye(3), 1 / unit, -origin / unit).to(decoded.device),
        Mesh((decoded - origin.to(decoded)) / unit, body.faces),
        PixelAlignedField(field.features, field.mlp, camera, field.depth_scale),
    )


def _checked(box: Any, photo: Image.Image) -> Box:
    """The part of a box that is in the photo."""
    corners = as_floats(box, "box").cpu().numpy()
    if corners.shape == (4,):
        left, top, right, bottom = corners.clip(0, photo.size * 2).tolist()
        if right - left >= 4 and bottom - top >= 4:
            return left, top, right, bottom
    raise InputError(
        f"box must be left, top, right and bottom in the photo's {photo.width} x {photo.height} "
        f"pixels, not {corners.tolist()}"
    )


def _require_surface(field: PixelAlignedField, body: Body, vertices: Tensor) -> None:
    joints = body.joints(vertices)
    probes = torch.cat([joints, vertices[::8], 1.5 * vertices[::8] - 0.5 * joints[0]])
    inside = field(probes[field.camera.sees(probes)]) > 0.5
    if inside.all() or not inside.any():
        state = "full" if inside.any() else "empty"
        raise ReconstructionError(
            f"the model's field is {state} all about the body, so there is no surface to fit"
        )
