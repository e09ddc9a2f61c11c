"""Posed MakeHuman outfits as exact fields, and bodies that start 3 cm off."""

import numpy as np
import torch
import torch.nn.functional as F
from scipy import ndimage

import topofast
from topofast import Mesh, Subdivision, metrics
from topofast.training.people.generator import occupancy

VOXEL = 0.008


class Outfit:
    """
    Attributes:
        surface: the field's own, which is the truth.
        true: the subdivided body that wears it, and `start` the same, moved.
    """

    def __init__(self, people, suit, seed):
        rng = np.random.default_rng(seed)
        person, body = people.person(rng, suit=suit), people.body
        dressed = person.dressed
        self.low = dressed.vertices.amin(0) - 0.1
        shape = ((dressed.vertices.amax(0) + 0.1 - self.low) / VOXEL).long().tolist()
        self.high = self.low + VOXEL * (torch.tensor(shape) - 1)

        # Winding numbers are asked only within 20 cm of a vertex.
        near = np.zeros(shape, bool)
        near[tuple(((dressed.vertices - self.low) / VOXEL).long().T)] = True
        cells = np.argwhere(ndimage.distance_transform_cdt(~near, "taxicab") < 0.2 / VOXEL)
        volume = np.zeros(shape, np.float32)
        volume[tuple(cells.T)] = occupancy(dressed, self.low.numpy() + VOXEL * cells)
        self.volume = torch.from_numpy(ndimage.gaussian_filter(volume, 0.8))
        self.surface = topofast.extract_surface(self, (self.low, self.high), 400)

        subdivision = Subdivision(body.topology)
        self.true, self.pinned = (
            subdivision(Mesh(person.body, body.faces)),
            subdivision.mask(body.pinned),
        )
        # A smooth error that varies from limb to limb, 3 cm long on average.
        waves = torch.sin(
            subdivision.values(body.template) @ torch.tensor(rng.normal(0, 1.5, (3, 3))).float()
            + torch.tensor(rng.uniform(0, 7, 3)).float()
        )
        waves *= 0.03 / waves[~self.pinned].norm(dim=1).mean()
        self.start = Mesh(self.true.vertices + waves, self.true.faces)

        skin = len(person.layers[0].faces)
        self.garment = Mesh(dressed.vertices, dressed.faces[skin:])
        bare = np.zeros(len(person.body), bool)
        bare[person.layers[0].faces] = True
        covered = ~subdivision.mask(torch.from_numpy(bare)) & ~self.pinned
        self.clothed_faces = self.true.faces[covered[self.true.faces].all(1)]

    def __call__(self, points):
        grid = (2 * (points - self.low) / (self.high - self.low) - 1).flip(-1)
        return F.grid_sample(
            self.volume[None, None], grid[None, None, None], align_corners=True
        ).flatten()

    def chamfer(self, mesh):
        """Between the covered part of a mesh, and the part of the surface that is garment."""
        truth = metrics.sample_surface(self.surface)
        truth = truth[metrics.distances(truth, self.garment) < VOXEL / 2]
        there = metrics.point_to_surface(Mesh(mesh.vertices, self.clothed_faces), self.surface)
        return (there + metrics.distances(truth, mesh).mean()) / 2
