"""What the benchmarks run on."""

import copy
from functools import cache

import numpy as np
import torch

import topofast
from topofast import Camera, PixelAlignedField, Subdivision, Topology
from topofast.geometry.camera import front_camera
from topofast.geometry.hierarchy import Hierarchy
from topofast.training.people.generator import People, near_points, occupancy


@cache
def topology(vertices):
    """The free body at 836, 13,348, 53,386 or 854,146 vertices, or a sheet of about any number."""
    body = topofast.Body.load()
    if vertices == 836:
        return Hierarchy.build(body(), 3, 4).topologies[-1]
    if vertices in (13348, 53386, 854146):
        found = body.topology
        while found.vertex_count < vertices:
            found = Topology(Subdivision(found).faces)
        return found
    index = torch.arange(vertices).view(-1, 25 if vertices < 10_000 else 500)
    a, b, c, d = index[:-1, :-1], index[1:, :-1], index[1:, 1:], index[:-1, 1:]
    return Topology(torch.stack([a, b, c, a, c, d], -1).view(-1, 3))


def learned_person(folder):
    """A paper-sized field fitted to one dressed person, and that person. It is kept in `folder`."""
    people, rng = People(), np.random.default_rng(3)
    while True:  # The first in a loose shirt and trousers who fits the picture.
        person = people.person(rng, pose=0.07 * rng.normal(size=(55, 3)))
        ease = (person.dressed.vertices[: len(person.body)] - person.body)[
            ~people.body.pinned
        ].norm(dim=1)
        if (
            len(person.layers) == 1
            and ease.median() > 0.015
            and person.dressed.vertices.abs().max() < 0.97
        ):
            break
    torch.manual_seed(0)
    mlp, camera = topofast.nn.OccupancyMLP(), front_camera()
    features = torch.zeros(256, 256, 256).movedim(-1, 0)
    path = folder / "field.pt"
    if not path.exists():
        points = np.vstack(
            [near_points(rng, person.dressed, 900_000), rng.uniform(-1, 1, (300_000, 3))]
        )
        inside, points = (
            torch.tensor(occupancy(person.dressed, points)),
            torch.tensor(points).float(),
        )
        # Every third pixel is learned, since few points would fall on each of 256 x 256.
        coarse = torch.nn.Parameter(
            0.01 * torch.randn(1, 256, 86, 86).contiguous(memory_format=torch.channels_last)
        )
        adam = torch.optim.Adam(
            [{"params": [coarse], "lr": 0.01}, {"params": mlp.parameters()}], 1e-3
        )
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(adam, 900)
        for _ in range(900):
            some = torch.randint(len(points), (3000,))
            logits = PixelAlignedField(coarse[0], mlp, camera, 10).logits(points[some])
            adam.zero_grad()
            topofast.losses.occupancy(logits, inside[some]).backward()
            adam.step()
            schedule.step()
        torch.save((coarse.detach(), mlp.state_dict()), path)
    coarse, weights = torch.load(path, weights_only=True)
    mlp.load_state_dict(weights)
    features[:] = torch.nn.functional.interpolate(coarse, 256, mode="bilinear", align_corners=True)[
        0
    ]
    return PixelAlignedField(features, mlp.requires_grad_(False), camera, 10), person, people.body


def on(device, field):
    mlp, camera = copy.deepcopy(field.mlp).to(device), Camera(field.camera.matrix.to(device))
    return PixelAlignedField(field.features.to(device), mlp, camera, field.depth_scale)
