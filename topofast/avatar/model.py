"""A clothed, rigged person."""

from dataclasses import dataclass, fields, replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from topofast.avatar.template import template_of, with_midpoints
from topofast.body.fitting import BodyFit
from topofast.body.model import (
    Body,
    correctives,
    joint_transforms,
    posed_joints,
    rotation_matrices,
    skin,
    unskin,
)
from topofast.body.skeleton import JOINTS
from topofast.errors import InputError
from topofast.geometry.arrays import as_faces, as_floats
from topofast.geometry.mesh import Mesh, as_mesh
from topofast.geometry.paint import Material, Paint
from topofast.io.files import PathLike, read_arrays, reading, require_version, write_arrays
from topofast.ops.checks import as_device, check_shape

if TYPE_CHECKING:
    from topofast.avatar.motion import Motion

FORMAT_VERSION = 1
_KIND = "an avatar"


@dataclass(frozen=True, eq=False, repr=False)
class Avatar:
    """Whole in itself: it poses, saves and loads without the body that it was made from.

    Lengths are in the frame and units of the reconstruction or the scan.

    Attributes:
        shape, fitted_pose, scale, translation: the body's fit; see `BodyFit`.
        unit: how many of those units make a metre.
        bare: (V, 3), the body in its T-pose, before the translation.
        offsets: (V, 3), from there to the clothes.
        weights: (V, 55), for skinning.
        rest_joints: (55, 3).
        edges: (E, 2), the two ends of each of the last E vertices, if it is subdivided.
        pose_directions: (V - E, 3, 486) float16, if the body has pose correctives.
        uv, uv_faces: (T, 2) with v up, and (F, 3), if the body has a layout.
        colours, texture, seen: (V, 3) and (S, S, 3) bytes, and the mask of the texels, or else of
            the vertices, whose colour was seen and not made up. None where there is nothing to see.
    """

    shape: Tensor
    fitted_pose: Tensor
    scale: float
    translation: Tensor
    unit: float
    bare: Tensor
    offsets: Tensor
    weights: Tensor
    rest_joints: Tensor
    faces: Tensor
    edges: Tensor
    pose_directions: Tensor | None = None
    uv: Tensor | None = None
    uv_faces: Tensor | None = None
    colours: Tensor | None = None
    texture: Tensor | None = None
    seen: Tensor | None = None

    @classmethod
    def rig(cls, mesh: Any, fit: BodyFit, body: Body, unit: float = 1.0) -> "Avatar":
        """From a clothed mesh in a body's topology, subdivided or not, and that body's fit."""
        mesh = as_mesh(mesh)
        template = template_of(body, len(mesh.vertices) > len(body.template))
        if len(mesh.vertices) != len(template.rest) or not torch.equal(
            mesh.faces.cpu(), template.faces
        ):
            raise InputError(
                f"mesh has {len(mesh.vertices)} vertices and {len(mesh.faces)} faces, which are "
                f"not those of this body, with {len(body.template)} and {len(body.faces)}, or "
                "of its subdivision"
            )
        shape, pose = body.checked(fit.shape, fit.pose)
        directions = body.pose_directions
        undressed = cls(
            fit.shape, pose, fit.scale, fit.translation.to(mesh.vertices), unit,
            bare=fit.scale * template.spread(body.shaped(shape)),
            offsets=torch.zeros_like(template.rest),
            weights=template.weights,
            rest_joints=fit.scale * body.rest_joints(shape),
            faces=template.faces,
            edges=template.edges,
            pose_directions=None if directions is None else directions.half(),
            uv=template.uv,
            uv_faces=template.uv_faces,
        ).to(mesh.vertices.device)  # fmt: skip
        pose = undressed.fitted_pose
        posed = (mesh.vertices.detach() - undressed.translation).float()
        near = undressed._corrected(pose)
        rest = unskin(posed, undressed.weights, undressed.transforms(pose), near)
        return replace(undressed, offsets=rest - near)

    @property
    def joints(self) -> dict[str, Tensor]:
        """(3,) each, in the fitted pose, by SMPL-X's names."""
        return dict(zip(JOINTS, self.pose_joints(), strict=True))

    @property
    def paint(self) -> Paint | None:
        if self.texture is not None and self.uv is not None:
            white = np.broadcast_to(np.float32(1), (len(self.faces), 3, 3))
            uv, texture = self.uv[self.uv_faces].cpu().numpy(), self.texture.cpu().numpy()
            return Paint((Material(white, uv, texture),))
        if self.colours is None:
            return None
        return Paint.of_vertices((self.colours / 255).cpu().numpy(), self.faces.cpu().numpy())

    def pose(self, rotations: Any = None, translation: Any = None) -> Mesh:
        """The clothed mesh (..., V, 3), differentiably.

        Args:
            rotations: (..., 55, 3) axis-angles in SMPL-X's order; by default the fitted pose.
            translation: (..., 3); by default the fitted one.
        """
        rotations, translation = self._checked(rotations, translation)
        at_once = 1 if self.bare.is_cpu else 256  # One pose's blends just fit a CPU's cache.
        poses = rotations.reshape(-1, len(JOINTS), 3).split(at_once)
        shifts = translation.expand(*rotations.shape[:-2], 1, 3).reshape(-1, 1, 3).split(at_once)
        chunks = (
            skin(self._corrected(some), self.weights, self.transforms(some)) + shift
            for some, shift in zip(poses, shifts, strict=True)
        )
        if (first := next(chunks)).requires_grad:
            vertices = torch.cat([first, *chunks])
        else:  # Keeping every chunk for one concatenation would take five times the memory.
            vertices = first.new_empty(rotations.shape[:-2].numel(), *self.bare.shape)
            for place, chunk in zip(vertices.split(at_once), chain([first], chunks), strict=True):
                place.copy_(chunk)
        return Mesh(vertices.view(*rotations.shape[:-2], *self.bare.shape), self.faces)

    def pose_joints(self, rotations: Any = None, translation: Any = None) -> Tensor:
        """The joints (..., 55, 3), for the same arguments as `pose`."""
        rotations, translation = self._checked(rotations, translation)
        return posed_joints(self.rest_joints, self.transforms(rotations)) + translation

    def transforms(self, rotations: Tensor) -> Tensor:
        joints = self.rest_joints.expand(rotations.shape)
        return joint_transforms(rotation_matrices(rotations), joints)

    def to(self, device: torch.device | str) -> "Avatar":
        tensors = {name: x.to(device) for name, x in vars(self).items() if isinstance(x, Tensor)}
        return replace(self, **tensors)  # type: ignore[arg-type]

    def save(self, path: PathLike, motion: "Motion | None" = None) -> None:
        """Writes the whole avatar as .npz, a rigged .glb, or the posed mesh as .obj or .ply.

        With a `motion`, writes it animated, as .glb or .gif.
        """
        from topofast.avatar.export import export

        if Path(path).suffix.lower() != ".npz" or motion is not None:
            return export(path, self.to("cpu"), motion)
        arrays = {name: x for name, x in vars(self.to("cpu")).items() if x is not None}
        return write_arrays(path, FORMAT_VERSION, arrays | {"joint_names": JOINTS})

    @classmethod
    def load(cls, path: PathLike, device: torch.device | str = "cpu") -> "Avatar":
        """Opens an .npz that `save` wrote."""
        arrays = read_arrays(path, _KIND, "format_version", *(field.name for field in fields(cls)))
        with reading(path, _KIND), torch.inference_mode(False):
            require_version(path, arrays.pop("format_version"), FORMAT_VERSION)
            values: dict[str, Any] = {name: float(arrays.pop(name)) for name in ("scale", "unit")}
            values.update((name, torch.from_numpy(x)) for name, x in arrays.items())
            avatar = cls(**values)
            avatar._verify()
        return avatar.to(as_device(device))

    def __repr__(self) -> str:
        return f"Avatar({len(self.bare)} vertices, {len(self.faces)} faces, {len(JOINTS)} joints)"

    def _repr_png_(self) -> bytes:
        from topofast.avatar.views import png, turnaround

        return png(turnaround(self.pose(), self.paint, self.fitted_pose[0]))

    def _corrected(self, rotations: Tensor) -> Tensor:
        """The clothed vertices at rest, as they go into the skinning of these poses."""
        rest = self.bare + self.offsets
        if self.pose_directions is None:
            return rest
        bulges = correctives(rotations, self.pose_directions.float())
        return rest + self.scale * with_midpoints(bulges, self.edges)

    def _checked(self, rotations: Any, translation: Any) -> tuple[Tensor, Tensor]:
        rotations = self.fitted_pose if rotations is None else as_floats(rotations, "rotations")
        shift = self.translation if translation is None else as_floats(translation, "translation")
        if rotations.shape[-2:] != (len(JOINTS), 3) or rotations.numel() == 0:
            raise InputError(
                f"rotations must be (..., 55, 3) axis-angles, not {tuple(rotations.shape)}"
            )
        if shift.shape not in ((3,), (*rotations.shape[:-2], 3)):
            expected = (*rotations.shape[:-2], 3)
            raise InputError(f"translation must be (3,) or {expected}, not {tuple(shift.shape)}")
        return rotations.to(self.bare), shift.to(self.translation)[..., None, :]

    def _verify(self) -> None:
        """Raises unless the arrays of a file fit together."""
        count, joints = len(self.bare), len(JOINTS)
        coarse = count - len(self.edges)
        expected: dict[str, tuple[Any, ...]] = {
            "fitted_pose": (torch.float32, joints, 3),
            "rest_joints": (torch.float32, joints, 3),
            "translation": (self.translation.dtype, 3),
            "bare": (torch.float32, count, 3),
            "offsets": (torch.float32, count, 3),
            "weights": (torch.float32, count, joints),
            "faces": (torch.int64, len(self.faces), 3),
            "edges": (torch.int64, len(self.edges), 2),
            "pose_directions": (torch.float16, coarse, 3, 9 * (joints - 1)),
            "uv": (torch.float32, 0 if self.uv is None else len(self.uv), 2),
            "uv_faces": (torch.int64, len(self.faces), 3),
            "colours": (torch.uint8, count, 3),
            "texture": (torch.uint8, *[0 if self.texture is None else len(self.texture)] * 2, 3),
        }
        try:
            for name, (dtype, *shape) in expected.items():
                if (tensor := getattr(self, name)) is not None:
                    check_shape(name, tensor, *shape)
                    if tensor.dtype != dtype or not tensor.isfinite().all():
                        raise InputError(f"{name} must be finite {dtype}")
            as_faces(self.faces, count)
            as_faces(self.edges[:, [0, 1, 1]], coarse)
            if self.uv is not None:
                as_faces(self.uv_faces, len(self.uv))
            if not (self.scale > 0 and self.unit > 0):
                raise InputError("scale and unit must be positive")
        except InputError as error:
            raise ValueError(error) from error
