"""The paper's Table 5 again: each way to register the subdivided body, with its time and error."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import pytest
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

import topofast
from benchmarks import scenes
from topofast import Mesh, PixelAlignedField, Subdivision, Topology, losses, metrics
from topofast.evaluation.chamfer import chamfer_offsets
from topofast.register import paper
from topofast.register.target import Target


def persons_surface(field):
    """At 512^3, without the specks that float about a learned field."""
    mesh = topofast.extract_surface(field, (-1, 1), 512)
    ends = mesh.faces[:, [0, 1]].flatten().cpu(), mesh.faces[:, [1, 2]].flatten().cpu()
    parts = connected_components(
        coo_array((np.ones(len(ends[0])), ends), shape=2 * (len(mesh.vertices),))
    )[1]
    largest = torch.from_numpy(parts == np.bincount(parts).argmax()).to(mesh.faces.device)
    return Mesh(
        mesh.vertices[largest], (largest.cumsum(0) - 1)[mesh.faces[largest[mesh.faces[:, 0]]]]
    )


@dataclass
class Job:
    mesh: Mesh
    field: PixelAlignedField
    fixed: torch.Tensor
    topology: Topology
    surface: Mesh

    def register(self, **options):
        return topofast.register(self.mesh, self.field, fixed=self.fixed, **options).offsets

    def as_written(self, steps):
        """The paper's loop: all vertices through the whole network, and autograd, every step."""
        shifts = torch.zeros_like(self.mesh.vertices[:, :1], requires_grad=True)
        adam = torch.optim.Adam([shifts], 0.002)
        axis = ~self.fixed[:, None] * self.field.camera.view_axis()
        for _ in range(steps):
            adam.zero_grad()
            offsets = shifts * axis
            losses.registration(
                self.field(self.mesh.vertices + offsets), offsets, self.topology
            ).backward()
            adam.step()
        return shifts.detach() * axis

    def papers_loop_alone(self, steps):
        vertices, free = self.mesh.vertices, (~self.fixed).nonzero()[:, 0]
        target = Target(self.field, vertices)
        target.distance = lambda points: points[:, 0]  # Scaling up the residual would be unfair.
        offsets = paper.optimise(vertices, free, self.topology, target, steps)[0]
        return torch.zeros_like(vertices).index_copy(0, free, offsets)

    def by_chamfer(self):
        """Marching cubes, coarse to fine, and then Chamfer registration."""
        return chamfer_offsets(self.mesh, self.fixed, persons_surface(self.field).vertices)

    def quality(self, offsets):
        """Chamfer between the free part of the mesh and the part of the surface nearest it."""
        start, fixed = self.mesh.to("cpu"), self.fixed.cpu()
        mesh = Mesh(start.vertices + offsets.cpu(), start.faces)
        points = metrics.sample_surface(self.surface)
        points = points[~fixed[KDTree(start.vertices).query(points)[1]]]
        there = metrics.point_to_surface(
            Mesh(mesh.vertices, mesh.faces[~fixed[mesh.faces].any(1)]), self.surface
        )
        error = (there + metrics.distances(points, mesh).mean()) / 2
        return f"error {1e3 * error:.2f} mm, {metrics.turned_over(mesh, start):.2%} turned over"

    def is_the_papers(self, steps):
        def check(offsets):
            with topofast.backend("native"):
                # At a few vertices, Adam turns the rounding of a gradient near 0 into a whole step.
                misses = (offsets - self.register(method="paper", steps=steps)).norm(dim=1)
            assert misses[~self.fixed].mean() < 1e-5

        return check


@pytest.fixture(scope="module")
def jobs(learned):
    field, person, body = learned
    subdivision = Subdivision(body.topology)
    mesh, fixed = subdivision(Mesh(person.body, body.faces)), subdivision.mask(body.pinned)
    topology, surface = Topology(mesh.faces), persons_surface(field)
    return cache(
        lambda device: Job(
            mesh.to(device), scenes.on(device, field), fixed.to(device), topology, surface
        )
    )


@pytest.mark.parametrize(
    "contender", ["native", "same algorithm", "cubes and Chamfer", "the paper, as written"]
)
def test_the_default_method(race, contender, device, jobs):
    job, case = jobs(device), "register, 53,386 vertices, paper-sized field"
    targets = {"same algorithm": 2.5, "the paper, as written": 1000}
    if contender == "the paper, as written":
        race(
            case,
            lambda: job.as_written(2),
            job.is_the_papers(2),
            scale=paper.STEPS / 2,
            targets=targets,
        )
    else:
        memory = race(
            case,
            job.by_chamfer if "Chamfer" in contender else job.register,
            job.quality,
            targets=targets,
            long="Chamfer" in contender,
        )
        assert not (contender == "native" and memory > 500e6)


@pytest.mark.parametrize("contender", ["native", "native bfloat16", "same algorithm", "as written"])
def test_the_papers_method(race, contender, device, jobs):
    job = jobs(device)

    def whole():
        with torch.autocast(device.type, torch.bfloat16, enabled=contender == "native bfloat16"):
            return job.register(method="paper")

    function, check, scale = {
        "same algorithm": (
            lambda: job.papers_loop_alone(20),
            job.is_the_papers(20),
            paper.STEPS / 20,
        ),
        "as written": (lambda: job.as_written(2), job.is_the_papers(2), paper.STEPS / 2),
    }.get(contender, (whole, job.quality, 1))
    case = "register, the paper's 500 steps, 53,386 vertices, paper-sized field"
    race(case, function, check, scale=scale, targets={"as written": 12}, long=scale == 1)
