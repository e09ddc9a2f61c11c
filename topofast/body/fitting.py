"""Pose and shape from points that a body's vertices should be near, by Gauss-Newton.

The Jacobian is written out, for a sample of the vertices, so a step takes a few milliseconds.
A hand's fingers curl as one; thumbs, jaw and eyes are not fitted. All of it runs on the CPU.
"""

from dataclasses import dataclass, replace

import torch
from scipy.spatial.transform import Rotation
from torch import Tensor

from topofast.body.model import Body, joint_transforms, posed_joints, rotation_matrices, skin
from topofast.body.skeleton import FINGERS, JOINT, JOINTS, PARENTS, SIDES, below
from topofast.geometry.mesh import Mesh, spread_by_weight, vertex_areas, vertex_normals

POSED = 22  # The joints up to the wrists.
SAMPLES = 1500
_MOST_SHAPES = 16

#: How far each joint usually turns about x, y and z, in radians.
_SPREADS = {
    "pelvis": (1e3, 1e3, 1e3),
    "hip": (1.0, 0.4, 0.5),
    "knee": (1.2, 0.12, 0.08),
    "ankle": (0.4, 0.3, 0.2),
    "foot": (0.15, 0.03, 0.03),
    "neck": (0.3, 0.3, 0.2),
    "head": (0.3, 0.3, 0.3),
    "collar": (0.1, 0.2, 0.2),
    "shoulder": (0.8, 1.0, 1.5),
    "elbow": (0.4, 1.5, 0.6),
    "wrist": (0.7, 0.3, 0.4),
}
_SPINE = (0.25, 0.15, 0.15)
_USUAL_CURL, _CURL_SPREAD = 0.25, 0.3


@dataclass(frozen=True)
class BodyFit:
    """The mesh is scale * body(shape, pose) + translation.

    Attributes:
        shape: (S,).
        pose: (55, 3) axis-angles.
        translation: (3,).
    """

    shape: Tensor
    pose: Tensor
    scale: float
    translation: Tensor

    def mesh(self, body: Body) -> Mesh:
        vertices = body.vertices(self.shape, self.pose).to(self.translation)
        return Mesh(self.scale * vertices + self.translation, body.faces)

    def joints(self, body: Body) -> Tensor:
        """(55, 3)."""
        shape, pose = body.checked(self.shape, self.pose)
        joints = posed_joints(body.rest_joints(shape), body.transforms(shape, pose))
        return self.scale * joints.to(self.translation) + self.translation

    def to(self, device: torch.device | str) -> "BodyFit":
        return BodyFit(
            self.shape.to(device), self.pose.to(device), self.scale, self.translation.to(device)
        )

    def moved(self, body: Body, rotation: Tensor, scale: float, translation: Tensor) -> "BodyFit":
        """The fit whose mesh is scale * rotation @ this one's + translation."""
        pose, rotation = self.pose.clone(), rotation.to(self.pose)
        pose[0] = _axis_angles(rotation @ rotation_matrices(pose[0]))
        # A body turns about its pelvis, which is not quite at the origin.
        pelvis = self.scale * body.rest_joints(self.shape.to(body.template))[0].to(pose)
        shift = rotation @ (pelvis + self.translation.to(pose)) - pelvis
        return BodyFit(
            self.shape, pose, scale * self.scale, scale * shift.to(translation) + translation
        )


@dataclass(frozen=True)
class Matches:
    """Samples `rows` (M,) should lie at `points` (M, 3), or at least in their planes."""

    rows: Tensor
    points: Tensor
    weights: Tensor
    normals: Tensor | None = None


def _curls() -> Tensor:
    """For each hand, the change of pose (2, 55, 3) that bends every finger joint by a radian."""
    curls = torch.zeros(2, len(JOINTS), 3)
    for curl, side, sign in zip(curls, SIDES, (-1, 1), strict=True):
        curl[[JOINT[f"{side}_{finger}{n}"] for finger in FINGERS[:4] for n in (1, 2, 3)], 2] = sign
    return curls


_CURLS = _curls()


def relaxed_pose() -> Tensor:
    """A T-pose with the fingers a little curled."""
    return _USUAL_CURL * _CURLS.sum(0)


class Fitter:
    """
    Attributes:
        samples: (N,), the vertices that it works with, about even by area.
    """

    def __init__(self, body: Body) -> None:
        self.body = body
        template, faces = body.template.cpu(), body.faces.cpu()
        self.samples = spread_by_weight(vertex_areas(template, faces), SAMPLES)[0]
        self.weights = body.weights.cpu()[self.samples]
        self._normals = vertex_normals(template, faces)[self.samples]

        def basis(mean: Tensor, directions: Tensor) -> Tensor:
            return torch.cat([mean[None], directions.movedim(-1, 0)[:_MOST_SHAPES]]).cpu()

        self._rest = basis(body.template[self.samples], body.shape_directions[self.samples])
        self._joints = basis(body.joint_template, body.joint_directions)
        self.mean_shape = torch.zeros(len(self._rest) - 1)
        self._below = torch.zeros(len(JOINTS), len(JOINTS))
        for joint, name in enumerate(JOINTS):
            self._below[joint, below(name)] = 1
        self._hanging = self._below @ self.weights.T  # (55, N): the share of a sample below a joint
        spreads = [_SPREADS.get(name.rpartition("_")[2], _SPINE) for name in JOINTS[:POSED]]
        self._prior = torch.cat(
            [
                torch.tensor(spreads).flatten() ** -2,
                torch.ones(len(self._rest) - 1),
                torch.zeros(4),
                torch.full((2,), _CURL_SPREAD**-2),
            ]
        )

    def surface(self, fit: BodyFit) -> tuple[Tensor, Tensor]:
        """The samples (N, 3) and their normals."""
        mix = torch.cat([torch.ones(1), fit.shape])
        transforms = joint_transforms(
            rotation_matrices(fit.pose), torch.tensordot(mix, self._joints, 1)
        )
        points = skin(torch.tensordot(mix, self._rest, 1), self.weights, transforms)
        transforms[..., 3] = 0
        normals = torch.nn.functional.normalize(
            skin(self._normals, self.weights, transforms), dim=1
        )
        return fit.scale * points + fit.translation, normals

    def strain(self, fit: BodyFit) -> float:
        """How unusual a pose and shape are: their squared distance in standard deviations."""
        return float((self._prior * _parameters(fit).square()).sum())

    def to_vertices(self, vertices: Tensor, noise: float = 0.005, steps: int = 6) -> BodyFit:
        """The fit to a mesh (V, 3) in the body's own topology, whose errors are about `noise` m."""
        scale = float(
            self.body.stature(vertices.to(self.body.template))
            / self.body.stature(self.body.template)
        )
        points = vertices.detach().cpu().float()[self.samples]

        # Each part's own best rotation, which needs no first guess.
        hanging = self._hanging[:POSED]
        shares = hanging.index_add(0, torch.tensor(PARENTS[1:POSED]), hanging[1:], alpha=-1)
        shares = shares.clamp(min=0)[..., None] ** 2 + 1e-9
        rest, found = (
            x - (shares * x).sum(1, True) / shares.sum(1, True) for x in (self._rest[0], points)
        )
        left, _, right = torch.linalg.svd((shares * found).mT @ rest)
        left[..., 2] *= torch.linalg.det(left @ right).sign()[:, None]  # Never a reflection.
        turns = left @ right
        turns[1:] = turns[list(PARENTS[1:POSED])].mT @ turns[1:]
        pose = relaxed_pose()
        pose[:POSED] = _axis_angles(turns)

        fit = BodyFit(self.mean_shape, pose, scale, torch.zeros(3))
        fit = replace(fit, translation=(points - self.surface(fit)[0]).mean(0))
        matches = Matches(torch.arange(len(points)), points, torch.ones(len(points)))
        for _ in range(steps):
            fit = self.step(fit, matches, noise, damping=1.0)
        return fit

    def step(self, fit: BodyFit, matches: Matches, noise: float, damping: float = 30.0) -> BodyFit:
        """
        Args:
            noise: how far the body should be allowed to miss, in its own metres. More of it leaves
                more to the usual pose and shape.
            damping: keeps a step short, where the matches would not hold after a long one.
        """
        points, jacobian = self._linearise(fit)
        metric = torch.eye(3).expand(len(matches.rows), 3, 3)
        if matches.normals is not None:  # Mostly point to plane, so that limbs can slide.
            metric = 0.1 * metric + matches.normals[:, :, None] * matches.normals[:, None]
        # Neighbours err together, so five samples count as one.
        metric = metric * (matches.weights / (5 * (noise * fit.scale) ** 2))[:, None, None]
        pulls = (metric * (matches.points - points[matches.rows])[:, None]).sum(2)
        metric, pulls = (
            torch.zeros(len(points), *x.shape[1:]).index_add_(0, matches.rows, x)
            for x in (metric, pulls)
        )

        flat = jacobian.flatten(0, 1)
        system = (flat.T @ (metric @ jacobian).flatten(0, 1)).double()
        system += torch.diag(self._prior + damping * (self._prior != 1))
        change = torch.linalg.solve(
            system, (flat.T @ pulls.flatten() - self._prior * _parameters(fit)).double()
        ).float()
        turn, grow, shift, swell, curl = change.split([3 * POSED, len(fit.shape), 3, 1, 2])
        pose = fit.pose + torch.tensordot(curl, _CURLS, 1)
        pose[:POSED] += turn.view(POSED, 3)
        scale = fit.scale * float(swell.clamp(-0.3, 0.3).exp())
        return BodyFit(fit.shape + grow, pose, scale, fit.translation + fit.scale * shift)

    def _linearise(self, fit: BodyFit) -> tuple[Tensor, Tensor]:
        """Samples (N, 3), and derivatives (N, 3, P) by pose, shape, shift, log scale and curl."""
        mix = torch.cat([torch.ones(1), fit.shape])
        rotations = rotation_matrices(fit.pose).expand(len(mix), -1, -1, -1)
        # Given the rotations, skinning is linear in the shape: pose each direction as if a body.
        transforms = joint_transforms(rotations, self._joints)
        posed = skin(self._rest, self.weights, transforms)
        turns, shifts = transforms[0, ..., :3], torch.tensordot(mix, transforms[..., 3], 1)
        rest, joints = (torch.tensordot(mix, x, 1) for x in (self._rest, self._joints))
        points = torch.tensordot(mix, posed, 1)

        # Turning a joint swings, about it, the share of a vertex that hangs from it.
        carried = (rest @ turns.mT + shifts[:, None]) * self.weights.T[..., None]
        pivots = (turns @ joints[..., None])[..., 0] + shifts
        arms = torch.tensordot(self._below, carried, 1) - self._hanging[..., None] * pivots[:, None]
        parents = torch.cat([torch.eye(3)[None], turns[list(PARENTS[1:])]])
        axes = (parents @ _left_jacobian(fit.pose)).mT  # (joint, angle, 3)
        swings = _cross_matrices(axes[:POSED]).flatten(1, 2)
        by_pose = (arms[:POSED] @ swings.mT).unflatten(2, (3, 3)).permute(1, 3, 0, 2).flatten(2)
        bends = _cross_matrices(torch.einsum("hja,jad->hjd", _CURLS, axes))
        by_curl = torch.einsum("hjde,jne->ndh", bends, arms)
        by_shift = torch.eye(3).expand(len(points), 3, 3)
        parts = by_pose, posed[1:].permute(1, 2, 0), by_shift, points[..., None], by_curl
        return fit.scale * points + fit.translation, fit.scale * torch.cat(parts, 2)


def _parameters(fit: BodyFit) -> Tensor:
    curls = (_CURLS * fit.pose).sum((1, 2)) / _CURLS.abs().sum((1, 2)) - _USUAL_CURL
    return torch.cat([fit.pose[:POSED].flatten(), fit.shape, torch.zeros(4), curls])


def _axis_angles(rotations: Tensor) -> Tensor:
    return rotations.new_tensor(Rotation.from_matrix(rotations.numpy(force=True)).as_rotvec())


def _cross_matrices(vectors: Tensor) -> Tensor:
    """M (..., 3, 3) such that M x = vector x x."""
    return torch.linalg.cross(torch.eye(3).expand(*vectors.shape, 3), vectors[..., None, :])


def _left_jacobian(angles: Tensor) -> Tensor:
    """From a change of axis-angles (J, 3) to the turn that it causes in the parent's frame."""
    size, cross = angles.norm(dim=1).clamp(min=0.02)[:, None, None], _cross_matrices(angles)
    return (
        torch.eye(3)
        + (1 - size.cos()) / size**2 * cross
        + (size - size.sin()) / size**3 * cross @ cross
    )
