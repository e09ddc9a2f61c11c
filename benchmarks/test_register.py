import pytest
import torch

import topofast
from benchmarks import scenes
from topofast import Mesh, Subdivision, Topology, losses
from topofast.register import paper
from topofast.register.target import Target


def as_written(mesh, field, fixed, topology, steps):
    """The paper's loop: all vertices through the whole network, and autograd, at every step."""
    shifts = torch.zeros_like(mesh.vertices[:, :1], requires_grad=True)
    adam, axis = torch.optim.Adam([shifts], 0.002), ~fixed[:, None] * field.camera.view_axis()
    for _ in range(steps):
        adam.zero_grad()
        offsets = shifts * axis
        losses.registration(field(mesh.vertices + offsets), offsets, topology).backward()
        adam.step()
    return shifts.detach() * axis


@pytest.mark.parametrize("contender", ["native", "native bfloat16", "same algorithm", "as written"])
def test_the_papers_method(race, contender, device, learned):
    field, person, body = learned
    subdivision = Subdivision(body.topology)
    mesh = subdivision(Mesh(person.body, body.faces)).to(device)
    field, fixed = scenes.on(device, field), subdivision.mask(body.pinned).to(device)
    topology = Topology(mesh.faces)

    def register(steps=paper.STEPS):
        with torch.autocast(device.type, torch.bfloat16, enabled=contender == "native bfloat16"):
            return topofast.register(mesh, field, fixed=fixed, method="paper", steps=steps).offsets

    def loop(steps=20):
        return paper.optimise(
            mesh.vertices, (~fixed).nonzero()[:, 0], topology, Target(field, mesh.vertices), steps
        )

    def fits(offsets):
        before, after = (
            (field(mesh.vertices + d)[~fixed] - 0.5).abs().mean() for d in (0, offsets)
        )
        assert after < before / 2

    def same_as_native(steps):
        def check(offsets):
            with topofast.backend("native"):
                # At a few vertices, Adam turns the rounding of a gradient near 0 into a whole step.
                assert (offsets - register(steps)).norm(dim=1)[~fixed].mean() < 1e-5

        return check

    function, check, scale = {
        "same algorithm": (loop, same_as_native(20), paper.STEPS / 20),
        "as written": (
            lambda: as_written(mesh, field, fixed, topology, 2),
            same_as_native(2),
            paper.STEPS / 2,
        ),
    }.get(contender, (register, fits, 1))
    case = f"register, the paper's 500 steps, {len(fixed):,} vertices, {int((~fixed).sum()):,} free"
    race(case, function, check, scale=scale, targets={"as written": 12})
