import numpy as np
import pytest
import torch

from topofast import Avatar, BodyFit, Mesh
from topofast.geometry.mesh import vertex_normals
from topofast.training.people.poses import Poses


def dressed(body, seed=0, scale=1.04, subdivide=True):
    """A posed body under 2 cm of even clothes, and its fit."""
    rng = np.random.default_rng(seed)
    shape = torch.tensor(rng.normal(0, 0.5, body.shape_directions.shape[-1])).float()
    fit = BodyFit(
        shape, torch.tensor(Poses().draw(rng)).float(), scale, scale * torch.tensor([0.3, 0.9, -2])
    )
    bare = fit.mesh(body)
    lift = 0.02 * scale * ~body.uncovered[:, None] * vertex_normals(bare.vertices, bare.faces)
    mesh = Mesh(bare.vertices + lift, bare.faces)
    return body.subdivision(mesh) if subdivide else mesh, fit


@pytest.fixture(scope="session")
def avatar(body):
    return Avatar.rig(*dressed(body), body)
