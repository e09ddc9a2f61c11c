"""A skinned body model, with SMPL-X's joints."""

import copy
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.spatial import KDTree
from smplx import lbs
from torch import Tensor

from topofast.body.layouts import KIND, read_body
from topofast.body.skeleton import JOINT, JOINTS, PARENTS, below
from topofast.errors import InputError
from topofast.geometry.arrays import as_faces, as_floats
from topofast.geometry.mesh import Mesh
from topofast.geometry.subdivision import Subdivision
from topofast.geometry.topology import Topology
from topofast.io.files import PathLike, reading
from topofast.ops.checks import check_shape

FREE_BODY = Path(__file__).parents[1] / "assets" / "body.npz"
_WRISTS = "left_wrist", "right_wrist"
_SPINE = [JOINT[name] for name in ("spine1", "spine2", "spine3", "neck", "head")]
_LEGS = [JOINT[name] for name in ("left_knee", "left_ankle", "right_knee", "right_ankle")]


class Body(torch.nn.Module):
    """Shape and pose in, a mesh out: in metres, Y up, facing +Z, at rest in a T-pose.

    Attributes:
        template: (V, 3), the mean shape at rest.
        faces: (F, 3).
        shape_directions: (V, 3, S).
        pose_directions: (V, 3, 486) pose correctives, or None where they are all zero.
        regressor: (55, V), from vertices to joints.
        weights: (V, 55), for skinning.
        own_joints: which of the 55 its file has. SMPL's pose is `pose[..., own_joints, :]`.
        uv, uv_faces: (T, 2) and (F, 3), if it has a layout.
    """

    template: Tensor
    faces: Tensor
    shape_directions: Tensor
    pose_directions: Tensor | None
    regressor: Tensor
    joint_template: Tensor
    joint_directions: Tensor
    weights: Tensor

    def __init__(self, arrays: dict[str, np.ndarray]) -> None:
        super().__init__()
        rest = Mesh(arrays["v_template"], arrays["f"])
        self.is_free = "makehuman_index" in arrays
        self.own_joints = torch.from_numpy(arrays["joints"])
        self.uv: Tensor | None = None
        self.uv_faces: Any = None
        if "vt" in arrays and "ft" in arrays:
            self.uv = as_floats(arrays["vt"], "vt")
            self.uv_faces = as_faces(arrays["ft"], len(self.uv))
            check_shape("vt", self.uv, "T", 2)
            check_shape("ft", self.uv_faces, *rest.faces.shape)
        shapes, poses = torch.from_numpy(arrays["shapedirs"]), arrays["posedirs"]
        used = int(shapes.flatten(0, 1).abs().amax(0).nonzero().max()) + 1
        corrected = poses.view(np.uint8).max() > 0
        shapes = shapes[..., :used].float().contiguous()
        regressor = as_floats(arrays["J_regressor"], "J_regressor")
        buffers = {
            "template": rest.vertices,
            "faces": rest.faces,
            "shape_directions": shapes,
            "pose_directions": as_floats(poses, "posedirs") if corrected else None,
            "regressor": regressor,
            "joint_template": regressor @ rest.vertices,
            "joint_directions": torch.tensordot(regressor, shapes, 1),
            "weights": as_floats(arrays["weights"], "weights"),
        }
        for name, tensor in buffers.items():
            self.register_buffer(name, tensor, persistent=False)

    @classmethod
    def load(cls, path: PathLike | None = None, *, uv: PathLike | None = None) -> "Body":
        """The free body, or the model in an SMPL-X, SMPL-H or SMPL file, .npz or .pkl.

        Args:
            uv: an OBJ of the same faces with texture coordinates, for a file that has none.
        """
        path = FREE_BODY if path is None else path
        arrays = read_body(path, uv)
        with reading(path, KIND), torch.inference_mode(False):
            try:
                return cls({name: np.ascontiguousarray(array) for name, array in arrays.items()})
            except InputError as error:
                raise ValueError(error) from error

    def forward(self, shape: Any = None, pose: Any = None) -> Mesh:
        """The posed body, differentiably. Leading dimensions broadcast.

        Args:
            shape: (..., S) in standard deviations; missing trailing coefficients are 0.
            pose: (..., 55, 3) axis-angle rotations in SMPL-X's order, or its file's own joints.
        """
        return Mesh(self.vertices(shape, pose), self.faces)

    def vertices(self, shape: Any, pose: Any, subset: Tensor | slice = slice(None)) -> Tensor:
        """Some of the posed body's vertices, at a cost in proportion to their number."""
        shape, pose = self.checked(shape, pose)
        rest = self.shaped(shape, subset)
        if self.pose_directions is not None:
            rest = rest + correctives(pose, self.pose_directions[subset])
        return skin(rest, self.weights[subset], self.transforms(shape, pose))

    def shaped(self, shape: Tensor, subset: Tensor | slice = slice(None)) -> Tensor:
        """The vertices (..., V, 3) of the unposed body."""
        return self.template[subset] + _blend(shape, self.shape_directions[subset])

    def transforms(self, shape: Any, pose: Any) -> Tensor:
        """Each joint's map (..., 55, 3, 4) from rest to posed space."""
        shape, pose = self.checked(shape, pose)
        return joint_transforms(rotation_matrices(pose), self.rest_joints(shape))

    def rest_joints(self, shape: Tensor) -> Tensor:
        """The joints (..., 55, 3) of the unposed body."""
        return self.joint_template + _blend(shape, self.joint_directions[..., : shape.shape[-1]])

    def joints(self, vertices: Tensor) -> Tensor:
        """The joints (..., 55, 3) of a mesh (..., V, 3) in this body's topology."""
        return self.regressor @ vertices

    def stature(self, vertices: Tensor) -> Tensor:
        """How tall a posed mesh (..., V, 3) would stand, judged by its legs, spine and skull."""
        heights = self.template[:, 1]

        def chain(mesh: Tensor) -> Tensor:
            joints, crown = self.joints(mesh), mesh[..., heights.argmax(), :]
            bones = (joints - joints[..., PARENTS, :]).norm(dim=-1)
            skull = (crown - joints[..., JOINT["head"], :]).norm(dim=-1)
            return bones[..., _SPINE].sum(-1) + bones[..., _LEGS].sum(-1) / 2 + skull

        return (heights.max() - heights.min()) * chain(vertices) / chain(self.template)

    def region(self, *joints: str) -> Tensor:
        """The vertices (V,) that move mostly with the named joints or those below them."""
        return self.weights[:, below(*joints)].sum(1) > 0.5

    @property
    def pinned(self) -> Tensor:
        """The face with its ears, the hands and the feet (V,), which the paper leaves alone."""
        return self._face(depth=0.108) | self.region(*_WRISTS, "left_ankle", "right_ankle")

    @property
    def uncovered(self) -> Tensor:
        """The front of the face, and the hands (V,). Hair and shoes may reshape all the rest."""
        return self._face(depth=0.035) | self.region(*_WRISTS)

    @property
    def eyes(self) -> Tensor:
        """The point (3,) between them."""
        return self.joint_template[[JOINT["left_eye_smplhf"], JOINT["right_eye_smplhf"]]].mean(0)

    def _face(self, depth: float) -> Tensor:
        """The head below the brow, as far as `depth` metres behind the eyes."""
        _, up, ahead = (self.template - self.eyes).T
        return self.region("head") & (up <= 0.04) & (ahead >= -depth)

    @cached_property
    def topology(self) -> Topology:
        return Topology(self.faces, len(self.template))

    @cached_property
    def subdivision(self) -> Subdivision:
        return Subdivision(self.topology)

    def mirrored(self, vertices: Tensor) -> Tensor:
        """The person (..., V, 3) that a mirror at X = 0 shows: left and right change places."""
        return vertices[..., self._twins, :] * vertices.new_tensor([-1, 1, 1])

    @cached_property
    def _twins(self) -> Tensor:
        points = self.template.cpu().numpy() - self.joint_template[0].cpu().numpy()
        return torch.from_numpy(KDTree(points).query(points * (-1, 1, 1))[1])

    def checked(self, shape: Any, pose: Any) -> tuple[Tensor, Tensor]:
        """Shape and pose as whole tensors on the body's device, with one batch shape."""
        count = self.shape_directions.shape[-1]
        shape = as_floats([] if shape is None else shape, "shape").to(self.template)
        pose = as_floats(np.zeros((55, 3)) if pose is None else pose, "pose").to(self.template)
        if shape.ndim == 0 or shape.shape[-1] > count:
            raise InputError(f"shape must be (..., S) with S <= {count}, not {tuple(shape.shape)}")
        if pose.shape[-2:] == (len(self.own_joints), 3) != (len(JOINTS), 3):
            whole = pose.new_zeros(*pose.shape[:-2], len(JOINTS), 3)
            pose = whole.index_copy(-2, self.own_joints.to(pose.device), pose)
        if pose.shape[-2:] != (len(JOINTS), 3):
            raise InputError(f"pose must be (..., 55, 3) axis-angles, not {tuple(pose.shape)}")
        try:
            batch = np.broadcast_shapes(shape.shape[:-1], pose.shape[:-2])
        except ValueError:
            raise InputError(
                f"shape {tuple(shape.shape)} and pose {tuple(pose.shape)} have different batches"
            ) from None
        shape = torch.nn.functional.pad(shape, (0, count - shape.shape[-1]))
        return shape.expand(*batch, -1), pose.expand(*batch, -1, -1)


def as_body(body: Body | PathLike | None, device: torch.device | str | None = None) -> Body:
    """A `Body`, from a path or for None. One that is on another device is copied, and not moved."""
    if not isinstance(body, Body):
        body = _free_body() if body is None else Body.load(body)
    if device is None or body.template.device == torch.device(device):
        return body
    return copy.deepcopy(body).to(device)


@cache
def _free_body() -> Body:
    return Body.load()


def _blend(coefficients: Tensor, directions: Tensor) -> Tensor:
    return (coefficients @ directions.flatten(0, 1).T).unflatten(-1, (-1, 3))


def rotation_matrices(pose: Tensor) -> Tensor:
    return lbs.batch_rodrigues(pose.reshape(-1, 3)).view(*pose.shape, 3)


def correctives(pose: Tensor, directions: Tensor) -> Tensor:
    """What a pose (..., 55, 3) adds to vertices (..., N, 3) at rest, before they are skinned."""
    bends = rotation_matrices(pose)[..., 1:, :, :] - torch.eye(3).to(pose)
    return _blend(bends.flatten(-3), directions)


def joint_transforms(rotations: Tensor, joints: Tensor) -> Tensor:
    """From rest to posed space (..., 55, 3, 4), given local rotations and the joints at rest."""
    _, transforms = lbs.batch_rigid_transform(
        rotations.reshape(-1, len(JOINTS), 3, 3),
        joints.reshape(-1, len(JOINTS), 3),
        torch.tensor(PARENTS),
    )
    return transforms[..., :3, :].reshape(*joints.shape, 4)


def posed_joints(rest: Tensor, transforms: Tensor) -> Tensor:
    return (transforms[..., :3] @ rest[..., None])[..., 0] + transforms[..., 3]


def skin(rest: Tensor, weights: Tensor, transforms: Tensor) -> Tensor:
    """Linear blend skinning of points (..., N, 3) with weights (N, 55)."""
    # With points last, every product below runs along long contiguous rows.
    blends = (transforms.flatten(-2).mT @ weights.T).unflatten(-2, (3, 4))
    posed = blends[..., 3, :]
    for axis, coordinate in enumerate(rest.mT.contiguous().unbind(-2)):
        posed = posed.addcmul(blends[..., axis, :], coordinate[..., None, :])
    return posed.mT.contiguous()


def unskin(
    posed: Tensor, weights: Tensor, transforms: Tensor, near: Tensor | None = None
) -> Tensor:
    """The points (N, 3) that `skin` takes to `posed`.

    Between two joints that are turned half round from each other, a blend flattens space and has no
    inverse. There the answer stays close to `near`, instead of flying off.
    """
    blends = (weights @ transforms.flatten(1)).view(-1, 3, 4).double()
    linear, shifts = blends[..., :3], blends[..., 3]
    near = torch.zeros_like(shifts) if near is None else near.double()
    damped = torch.linalg.solve(linear.mT @ linear + 1e-3 * torch.eye(3).to(linear), linear.mT)
    for _ in range(3):  # Each round leaves a thousandth of the error, where the blend is sound.
        misses = posed - shifts - (linear * near[:, None]).sum(2)
        near = near + (damped * misses[:, None]).sum(2)
    return near.to(posed)
