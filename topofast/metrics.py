"""How far one surface is from another."""

import igl
import numpy as np
import trimesh

from topofast.geometry.mesh import Mesh, area_vectors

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
    from topofast.geometry.raycast import Scene

    ways = [distances(Scene(x).outer_points(SAMPLES)[0], y).mean() for x, y in ((a, b), (b, a))]
    return float(np.mean(ways))


def turned_over(mesh: Mesh, start: Mesh) -> float:
    """The share of faces whose normal is more than 90 degrees from where it started."""
    facing = area_vectors(mesh.vertices, mesh.faces) * area_vectors(start.vertices, start.faces)
    return float((facing.sum(-1) < 0).float().mean())
