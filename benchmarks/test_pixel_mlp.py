from dataclasses import dataclass

import pytest
import torch

from topofast import Camera, nn, ops
from topofast.reference import pixel_mlp as reference

PAPER = (257, 1024, 512, 256, 128, 1), (2, 3, 4), 256
SMALL = (49, 128, 64, 64, 1), (2,), 128
ODD = (100, 300, 200, 3), (1, 2), 96


@dataclass
class Query:
    points: torch.Tensor
    features: torch.Tensor
    camera: torch.Tensor
    mlp: nn.OccupancyMLP

    @classmethod
    def draw(cls, network, count, device, batch=1, perspective=False):
        widths, skips, side = network
        camera = torch.eye(4)
        if perspective:
            camera[2, 3] = 4
            camera = Camera.perspective(camera, 3.0, depth_origin=4).matrix
        features = torch.randn(batch, side, side, widths[0] - 1, device=device).movedim(-1, 1)
        points = torch.rand(batch, count, 3, device=device).mul_(2).sub_(1)
        mlp = nn.OccupancyMLP(widths, skips).to(device).requires_grad_(False)
        return cls(points, features, camera.to(device), mlp)

    @property
    def flops(self):
        return 2 * self.points[..., 0].numel() * sum(w.numel() for w in self.mlp.tensors()[0])

    def run(self, **options):
        return ops.pixel_mlp(
            self.points, self.features, self.camera, *self.mlp.tensors(), self.mlp.skips, **options
        )

    def check(self, logits, tolerance=1e-4):
        weights, biases = ([t.double() for t in part] for part in self.mlp.tensors())
        with torch.no_grad():
            xy, depth = reference.project(self.points[:, :100], self.camera)
            inputs = torch.cat([reference.sample(self.features, xy), depth[..., None]], -1).double()
            expected = reference.mlp(inputs, weights, biases, self.mlp.skips, 0.01)
        assert (logits[:, :100] - expected).abs().max() < tolerance

    def baseline(self, contender, dtype=torch.float32):
        """The careful eager form, with weights already in `dtype`, and its MLP sped up by torch."""
        skips = self.mlp.skips
        weights, biases = ([t.to(dtype) for t in part] for part in self.mlp.tensors())

        def layers(inputs):
            return reference.mlp(inputs, weights, biases, skips, 0.01)

        if contender == "oneDNN":  # Packed once, with the activation fused.
            packed = [
                torch.ops.mkldnn._reorder_linear_weight(w, reference.CPU_CHUNK) for w in weights
            ]

            def layers(inputs):
                hidden = inputs
                for i, (weight, bias) in enumerate(zip(packed, biases, strict=True)):
                    activation = ("leaky_relu", [0.01]) if i + 1 < len(packed) else ("none", [])
                    hidden = torch.cat([hidden, inputs], -1) if i in skips else hidden
                    hidden = torch.ops.mkldnn._linear_pointwise(
                        hidden, weight, bias, *activation, ""
                    )
                return hidden

        def from_samples(samples, depth):
            return layers(torch.cat([samples, depth[..., None]], -1).to(dtype)).float()

        if contender == "torch.compile":
            torch.compiler.reset()
            from_samples = torch.compile(from_samples, dynamic=False)
        size = reference.CPU_CHUNK if self.points.is_cpu else reference.GPU_CHUNK

        def run():
            xy, depth = reference.project(self.points, self.camera)
            if self.features.requires_grad:
                samples = reference.sample(self.features, xy).split(size, 1)
            else:
                samples = (reference.sample(self.features, part) for part in xy.split(size, 1))
            return torch.cat(list(map(from_samples, samples, depth.split(size, 1))), 1)

        return run


@pytest.mark.parametrize(
    "contender", ["native", "native avx2", "eager", "torch.compile", "oneDNN", "CUDA graph"]
)
def test_forward(race, contender, device):
    query = Query.draw(PAPER, 32768, device)
    run = query.baseline(contender) if contender in ("torch.compile", "oneDNN") else query.run
    targets = {"eager": 2.5, "torch.compile": 2, "oneDNN": 1}
    race(
        "pixel_mlp, paper size, 32,768 points", run, query.check, flops=query.flops, targets=targets
    )


@pytest.mark.parametrize("contender", ["native", "eager", "torch.compile", "oneDNN", "CUDA graph"])
def test_bfloat16(race, contender, device):
    query, half = Query.draw(PAPER, 32768, device), torch.bfloat16
    race(
        "pixel_mlp, paper size, 32,768 points, bfloat16",
        (lambda: query.run(precision=half))
        if contender == "native"
        else query.baseline(contender, half),
        lambda logits: query.check(logits, 0.01),
        flops=query.flops,
        precision="bfloat16",
        targets=dict.fromkeys(("eager", "torch.compile", "oneDNN"), 1.4),
    )


@pytest.mark.parametrize("contender", ["native", "native avx2", "eager", "torch.compile"])
@pytest.mark.parametrize(("name", "network"), [("paper", PAPER), ("small", SMALL)])
def test_forward_and_backward(race, contender, device, name, network):
    query = Query.draw(network, 12000, device)
    leaves = [t.requires_grad_() for t in (query.features, *query.mlp.parameters())]
    forward = query.baseline(contender) if contender == "torch.compile" else query.run

    def step(forward=forward):
        return torch.autograd.grad(forward().square().sum(), leaves)

    def check(gradients):
        for found, expected in zip(gradients, step(query.baseline("eager")), strict=True):
            assert (found - expected).norm() < 2e-3 * expected.norm()

    targets = dict.fromkeys(("eager", "torch.compile"), 2) if name == "paper" else None
    case = f"pixel_mlp, {name} size, 12,000 points, forward and backward"
    race(case, step, check, flops=3 * query.flops, targets=targets)


@pytest.mark.parametrize("contender", ["native", "native avx2", "eager"])
@pytest.mark.parametrize(
    ("name", "network", "count", "batch", "perspective"),
    [
        ("paper size", PAPER, 100, 1, False),
        ("paper size", PAPER, 1000, 1, True),
        ("small size", SMALL, 100, 1, False),
        ("small size", SMALL, 2000, 64, True),
        ("widths 100, 300, 200, 3", ODD, 20000, 3, False),
    ],
)
def test_other_sizes(race, contender, device, name, network, count, batch, perspective):
    query = Query.draw(network, count, device, batch, perspective)
    case = f"pixel_mlp, {name}, {batch} x {count:,} points" + ", perspective" * perspective
    race(case, query.run, query.check, flops=query.flops)


@pytest.mark.parametrize("contender", ["native", "eager"])
def test_ten_million_points(race, contender, device):
    scale = 1 if contender == "native" else 100
    query = Query.draw(PAPER, 10_000_000 // scale, device)
    query.mlp.requires_grad_(contender == "native")  # Forgetting no_grad must cost no memory.
    case = "pixel_mlp, paper size, 10 million points"
    memory = race(
        case, query.run, query.check, scale=scale, flops=query.flops * scale, long=scale == 1
    )
    assert not memory > 256e6 + 4 * 10_000_000
