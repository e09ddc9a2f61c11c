"""From one photo to a clothed mesh."""

import math
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from topofast.body.fitting import BodyFit, Fitter
from topofast.body.model import Body
from topofast.body.skeleton import JOINTS
from topofast.errors import InputError, ReconstructionError
from topofast.geometry.arrays import as_floats
from topofast.geometry.camera import Camera, front_camera
from topofast.geometry.crop import Crop, network_input
from topofast.geometry.mesh import Mesh
from topofast.io.files import PathLike
from topofast.io.images import Picture, read_person
from topofast.io.meshes import write_mesh
from topofast.nn.field import PixelAlignedField
from topofast.nn.markers import load_backbone
from topofast.ops.checks import as_device
from topofast.pipelines.models import SHIPPED, Model, SmallModel, load_model
from topofast.register.api import Registration, register
from topofast.register.body import fit_to_field
from topofast.register.target import Target

STAGES = ("reading", "networks", "fitting", "registration")
FEWEST_PIXELS = 32


@dataclass(frozen=True)
class Reconstruction:
    """A person in metres, as in the photo: +X to its right, +Y up, +Z toward the viewer.

    The pelvis is above the origin, and the body's lowest point is at Y = 0.

    Attributes:
        decoded: the graph decoder's bare mesh.
        fit: the shape and pose fitted to that mesh and to the field.
        body: the mesh of that fit.
        field: the clothed shape.
        registration: of the subdivided body to the field.
        joints: (3,) each, by SMPL-X's names.
        crop: the part of the upright photo that the networks saw.
        timings: seconds for each of `STAGES`.
    """

    decoded: Mesh
    fit: BodyFit
    body: Mesh
    field: PixelAlignedField
    registration: Registration
    joints: dict[str, Tensor]
    crop: Crop
    timings: dict[str, float]

    @property
    def mesh(self) -> Mesh:
        """The clothed mesh. Its faces are the same for every photo."""
        return self.registration.mesh

    def to_pixels(self, points: Any) -> Tensor:
        """Points (..., 3) as (x, y) in the upright photo, whose first pixel's centre is (0, 0)."""
        points = as_floats(points, "points").to(self.body.vertices.device)
        if points.shape[-1:] != (3,):
            raise InputError(f"points must have shape (..., 3), not {tuple(points.shape)}")
        return self.crop.to_pixels(self.field.camera.project(points[..., None, :])[..., 0, :2])

    def save(self, path: PathLike) -> None:
        """Writes the clothed mesh as .ply, .obj or .glb."""
        write_mesh(path, self.mesh)


class Reconstructor:
    """A trained model, ready for photos. Make one with `load`."""

    def __init__(self, model: Model) -> None:
        self.model = model.eval().requires_grad_(False)
        self.device = model.body.template.device
        self._fitter = Fitter(model.body)

    @classmethod
    def load(
        cls,
        path: PathLike | None = None,
        device: torch.device | str = "cpu",
        *,
        backbone: PathLike | None = None,
    ) -> "Reconstructor":
        """
        Args:
            path: a checkpoint from `topofast train`; by default the shipped `small` model.
            backbone: a folder with the small model's DINOv2. By default it comes from the Hugging
                Face hub, 88 MB, once.
        """
        device = as_device(device)
        model = load_model(SHIPPED if path is None else path, Body.load()).to(device)
        if isinstance(model, SmallModel):
            model.backbone = str(backbone or model.backbone)
            load_backbone(model.backbone, device)
        return cls(model)

    @torch.no_grad()
    def __call__(
        self,
        photo: Picture,
        mask: Picture | None = None,
        height: float = 1.75,
        *,
        method: Literal["search", "paper"] = "search",
        on_stage: Callable[[str], None] | None = None,
    ) -> Reconstruction:
        """
        Args:
            photo: one whole person. A path, a PIL image, or an array (H, W, 3 or 4).
            mask: white on the person, in any of those forms. By default the photo's alpha.
            height: the person's stature when standing, in metres.
            method: "paper" registers the decoder's mesh by Eq. 8, and not the fitted body.
            on_stage: called with each of `STAGES` as it begins.
        """
        if not 0.3 <= height <= 3:
            raise InputError(f"height is in metres and must be from 0.3 to 3, not {height}")
        model, body, timings = self.model, self.model.body, {}

        @contextmanager
        def stage(name: str) -> Iterator[None]:
            if on_stage:
                on_stage(name)
            start = time.perf_counter()
            # A body in half precision would be millimetres out, and its fit would not converge.
            with torch.autocast(self.device.type, enabled=False):
                yield
            if self.device.type == "cuda":
                torch.cuda.synchronize(self.device)
            timings[name] = time.perf_counter() - start

        with stage("reading"):
            crop, image, person = self._cut(read_person(photo, mask))
        with stage("networks"):
            features, decoded = (x[0].float() for x in model(image[None], person[None]))
            field = model.field(features, Camera(front_camera().matrix.to(self.device)))
            _require_surface(field, body, decoded)
        with stage("fitting"):
            fit = self._fitter.to_vertices(decoded, noise=0.01, steps=4)
            fit = fit_to_field(self._fitter, fit, Target(field, decoded), learned=True)

            # From the crop's frame to the result's.
            heights = body(fit.shape).vertices[:, 1]
            unit = fit.scale * float(heights.max() - heights.min()) / height
            vertices = fit.mesh(body).vertices.to(self.device)
            origin = body.joints(vertices)[0]
            origin[1] = vertices[:, 1].min()
            fit = fit.moved(body, torch.eye(3), 1 / unit, -origin / unit)
            bare = fit.mesh(body)
            decoder_mesh = Mesh((decoded - origin) / unit, body.faces)
            matrix = front_camera(unit).matrix.to(origin)
            matrix[:3, 3] = origin * matrix.diagonal()[:3].sign()
            field = model.field(features, Camera(matrix))
        with stage("registration"):
            start, fixed = (
                (decoder_mesh, body.pinned) if method == "paper" else (bare, body.uncovered)
            )
            found = register(start, field, fixed=fixed, method=method, subdivide=True)
        joints = dict(zip(JOINTS, body.joints(bare.vertices), strict=True))
        return Reconstruction(decoder_mesh, fit, bare, field, found, joints, crop, timings)

    def _cut(self, photo: Image.Image) -> tuple[Crop, Tensor, Tensor]:
        mask = np.asarray(photo.getchannel("A")) > 0
        crop = Crop.around(mask)
        # Pillow weighs colours by alpha as it resizes, so no background bleeds in.
        pixels = torch.from_numpy(np.array(crop.cut(photo, self.model.config.size))).to(self.device)
        person = pixels[..., 3] > 127
        if crop.extent < FEWEST_PIXELS or not person.any():
            raise InputError(
                f"the mask is too small or too thin for a person, who needs {FEWEST_PIXELS} pixels"
            )
        if mask[[0, -1]].any() or mask[:, [0, -1]].any():
            warnings.warn("the person touches the photo's border, and may be cut off", stacklevel=4)
        return crop, network_input(pixels[..., :3], person), person


def _require_surface(field: PixelAlignedField, body: Body, vertices: Tensor) -> None:
    if not 0 < float(body.stature(vertices)) < math.inf:
        raise ReconstructionError("the model's body has no finite size; are its weights damaged?")
    joints = body.joints(vertices)
    probes = torch.cat([joints, vertices[::8], 1.5 * vertices[::8] - 0.5 * joints[0]])
    inside = field(probes[field.camera.sees(probes)]) > 0.5
    if inside.all() or not inside.any():
        state = "full" if inside.any() else "empty"
        raise ReconstructionError(
            f"the model's field is {state} all about the body, so there is no surface to fit"
        )
