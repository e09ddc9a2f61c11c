"""Cameras, as 4 x 4 matrices."""

from typing import Any

import torch
from torch import Tensor

from topofast.errors import InputError
from topofast.geometry.arrays import as_floats
from topofast.reference.pixel_mlp import in_image, project


class Camera:
    """Maps a world point p to (a, b, depth, w) = matrix @ (p, 1), and so to (x, y) = (a, b) / w.

    x and y span [-1, 1] between the centres of the outermost pixels, with y pointing down.
    The last row of an orthographic camera is (0, 0, 0, 1).

    Args:
        matrix: (4, 4), or (B, 4, 4) with one camera for each image of a batch.
    """

    def __init__(self, matrix: Any) -> None:
        self.matrix = as_floats(matrix, "the camera matrix")
        if self.matrix.ndim not in (2, 3) or self.matrix.shape[-2:] != (4, 4):
            raise InputError(
                "the camera matrix must have shape (4, 4) or (B, 4, 4), "
                f"not {tuple(self.matrix.shape)}"
            )

    @classmethod
    def perspective(
        cls,
        extrinsics: Any,
        focal: float | tuple[float, float],
        centre: tuple[float, float] = (0.0, 0.0),
        depth_origin: float = 0.0,
    ) -> "Camera":
        """A pinhole camera.

        Args:
            extrinsics: (4, 4) or (B, 4, 4), from the world to a frame with x to the right,
                y down and z ahead, as in OpenCV.
            focal, centre: the focal length and principal point, in units of half the image.
            depth_origin: the distance ahead at which depth is 0, usually that of the person.
        """
        matrix = cls(extrinsics).matrix
        fx, fy = focal if isinstance(focal, tuple | list) else (focal, focal)
        intrinsics = [[fx, 0, centre[0], 0], [0, fy, centre[1], 0], [0, 0, 1, -depth_origin]]
        with torch.autocast(matrix.device.type, enabled=False):
            return cls(matrix.new_tensor([*intrinsics, [0, 0, 1, 0]]) @ matrix)

    @property
    def orthographic(self) -> bool:
        return not self.matrix[..., 3, :3].any()

    def project(self, points: Tensor) -> Tensor:
        """(x, y, depth) for points (..., N, 3), wherever they land."""
        matrix = self.matrix.to(points)
        with torch.autocast(points.device.type, enabled=False):
            projected = points @ matrix[..., :3].mT + matrix[..., None, :, 3]
        return torch.cat([projected[..., :2] / projected[..., 3:], projected[..., 2:3]], -1)

    def sees(self, points: Tensor) -> Tensor:
        """Which of the points (..., N, 3) are in the image and ahead of the camera."""
        return in_image(project(points, self.matrix.to(points))[0])

    def view_axis(self) -> Tensor:
        """The unit world direction (..., 3) in which depth grows: Eq. 9's M^-1 (0, 0, 1).

        Along it an orthographic camera's pixels stay put, and so does a pinhole's central one.
        """
        rows = self.matrix[..., :3]
        if self.orthographic:
            axis = torch.linalg.cross(rows[..., 0, :], rows[..., 1, :])
            axis = axis * (axis * rows[..., 2, :]).sum(-1, keepdim=True).sign()
        else:
            axis = rows[..., 2, :]
        length = axis.norm(dim=-1, keepdim=True)
        if not (length > 0).all():
            raise InputError("the camera matrix is singular: it has no direction of depth")
        return axis / length


def front_camera(scale: float = 1.0) -> Camera:
    """The orthographic camera of a person's crop: it looks down -Z at [-1, 1]^2 / `scale`."""
    return Camera(torch.diag(torch.tensor([scale, -scale, scale, 1.0])))
