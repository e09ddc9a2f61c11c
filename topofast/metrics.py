"""How far one surface is from another."""

import igl
import numpy as np
import roma
import trimesh
from scipy.spatial.transform import Rotation
from torch import Tensor

from topofast.geometry.crop import FILL
from topofast.geometry.mesh import Mesh, area_vectors
from topofast.geometry.raycast import Scene

SAMPLES = 10_000


def sample_surface(mesh: Mesh, count: int = SAMPLES, seed: int = 0) -> np.ndarray:
    """Points (count, 3), even by area."""
    mesh = mesh.to("cpu")
    surface = trimesh.Trimesh(mesh.vertices.numpy(), mesh.faces.numpy(), process=False)
    return trimesh.sample.sample_surface(surface, count, seed=seed)[0]


def distances(points: np.ndarray, mesh: Mesh) -> np.ndarray:
    """From each of the points (N, 3) to the nearest triangle."""
    mesh = mesh.to("cpu")
    arrays = np.asarray(points, np.float64), mesh.vertices.double().numpy(), mesh.faces.numpy()
    return np.sqrt(igl.point_mesh_squared_distance(*arrays)[0])


def point_to_surface(prediction: Mesh, truth: Mesh) -> float:
    """P2S: the mean distance from samples of the prediction to the truth."""
    return float(distances(sample_surface(prediction), truth).mean())


def chamfer(a: Mesh, b: Mesh) -> float:
    """The mean of P2S in both directions."""
    return (point_to_surface(a, b) + point_to_surface(b, a)) / 2


def outer_chamfer(a: Mesh, b: Mesh) -> float:
    """Chamfer from samples that can be seen from outside, leaving out linings and hidden skin."""
    ways = [distances(Scene(x).outer_points(SAMPLES)[0], y).mean() for x, y in ((a, b), (b, a))]
    return float(np.mean(ways))


def turned_over(mesh: Mesh, start: Mesh) -> float:
    """The share of faces whose normal is more than 90 degrees from where it started."""
    facing = area_vectors(mesh.vertices, mesh.faces) * area_vectors(start.vertices, start.faces)
    return float((facing.sum(-1) < 0).float().mean())


def matched(mesh: Mesh, truth: Mesh) -> Mesh:
    """The mesh with the truth's top and bottom, and across them on its outer surface's centroid.

    Linings, hair cards and hidden skin would pull the centroid of all faces centimetres off.
    """
    (ours, our_height), (theirs, their_height) = _place(mesh), _place(truth)
    return Mesh(their_height / our_height * (mesh.vertices - ours) + theirs, mesh.faces)


def _place(mesh: Mesh) -> tuple[Tensor, Tensor]:
    low, high = mesh.vertices[mesh.faces.flatten(), 1].aminmax()
    centre = mesh.vertices.new_tensor(Scene(mesh).outer_points(SAMPLES)[0].mean(0))
    centre[1] = (low + high) / 2
    return centre, high - low


def mean_error(points: Tensor, truth: Tensor) -> float:
    """MPJPE or MPVPE, for corresponding points (N, 3)."""
    return float((points - truth).norm(dim=-1).mean())


def procrustes_error(points: Tensor, truth: Tensor) -> float:
    """The paper's "reconstruction error": the mean error after the best similarity transform."""
    turn, shift, scale = roma.rigid_points_registration(points, truth, compute_scaling=True)
    return mean_error(scale * points @ turn.T + shift, truth)


class NormalViews:
    """A mesh's normals, as (n + 1) / 2 on white, from four sides at 512 pixels."""

    def __init__(self, truth: Mesh) -> None:
        low, high = truth.vertices.aminmax(dim=0)
        self._centre, self._zoom = (low + high) / 2, 2 * FILL / float((high - low).max())
        self._truth = self._render(truth)

    def error(self, mesh: Mesh) -> float:
        """Squared differences, summed over channels and views, and averaged over pixels."""
        return float(np.square(self._render(mesh) - self._truth).sum((0, 3)).mean())

    def _render(self, mesh: Mesh) -> np.ndarray:
        scene, views = Scene(Mesh((mesh.vertices - self._centre) * self._zoom, mesh.faces)), []
        for rotation in Rotation.from_euler(
            "y", [[0], [90], [180], [270]], degrees=True
        ).as_matrix():
            hits = scene.look(512, rotation)
            views.append(hits.image((scene.normals(hits, rotation) + 1) / 2, background=1))
        return np.stack(views)
