from functools import cache

import pytest
import torch

import topofast
from benchmarks import scenes
from topofast.geometry.hierarchy import Hierarchy
from topofast.nn.autoencoder import AutoencoderConfig, MeshAutoencoder


def pyg(conv, topology, device):
    import torch_geometric.nn

    terms, channels, out = conv.weight.shape
    layer = torch_geometric.nn.ChebConv(channels, out, terms, bias=False).to(device)
    for linear, weight in zip(layer.lins, conv.weight, strict=True):
        linear.weight.data = weight.data.T.contiguous()
    edges = torch.cat([topology.edges, topology.edges.flip(1)]).T.to(device)
    return (lambda x: layer(x, edges, lambda_max=2.0)), list(layer.parameters())


def compare(race, contender, device, vertices, batch, channels, terms=2, target=None):
    topology = scenes.topology(vertices)
    conv = topofast.nn.ChebConv(channels, channels, terms).to(device)
    x, upstream = torch.randn(2, batch, vertices, channels, device=device)
    forward, weights = (lambda x: conv(x, topology)), [conv.weight]
    with topofast.backend("reference"):
        expected = torch.autograd.grad(forward(x.requires_grad_()), x, upstream)[0]
    if contender == "PyG":
        forward, weights = pyg(conv, topology, device)
    elif contender != "native" and contender != "native avx2":
        # It gets its own favourite layout, vertices first, so that it need copy nothing.
        x, upstream = (
            t.detach().transpose(0, 1).contiguous().transpose(0, 1) for t in (x, upstream)
        )
    race(
        f"cheb_conv, {batch} x {vertices:,} x {channels}, {terms} terms, forward and backward",
        lambda: torch.autograd.grad(forward(x.requires_grad_()), [x, *weights], upstream),
        lambda found: torch.testing.assert_close(found[0], expected, atol=1e-4, rtol=1e-4),
        flops=6 * terms * x.numel() * channels,
        targets={"torch.sparse": target, "PyG": target},
    )


@pytest.mark.parametrize(
    "contender", ["native", "native avx2", "torch.sparse", "PyG", "CUDA graph"]
)
@pytest.mark.parametrize("channels", [16, 32, 64, 128, 512])
def test_widths(race, contender, device, channels):
    batch, target = (1, 2) if channels == 512 else (4, 3)
    compare(race, contender, device, 13348, batch, channels, target=target)


@pytest.mark.parametrize("contender", ["native", "torch.sparse"])
@pytest.mark.parametrize(
    "case", [(500, 1, 16), (836, 64, 32), (500_000, 1, 32), (13348, 2, 50, 5)], ids=str
)
def test_other_sizes(race, contender, device, case):
    compare(race, contender, device, *case)


@cache
def bodies():
    body = topofast.Body.load()
    return Hierarchy.build(body(), 4, 2), body(pose=0.2 * torch.randn(8, 55, 3))


@pytest.mark.parametrize("contender", ["native", "torch.sparse"])
def test_autoencoder_step(race, contender, device):
    hierarchy, meshes = bodies()
    network = MeshAutoencoder(hierarchy, AutoencoderConfig())
    network.calibrate(meshes.vertices)
    network, meshes = network.to(device), meshes.to(device)
    adam = torch.optim.Adam(network.parameters(), 1e-4, weight_decay=1e-4, fused=True)

    def loss():
        return topofast.losses.mesh(network(meshes.vertices), meshes.vertices, meshes.faces)

    def step():
        adam.zero_grad()
        (value := loss()).backward()
        adam.step()
        return value.detach()

    with topofast.backend("reference"), torch.no_grad():
        expected = loss()
    race(
        "the paper's autoencoder, a training step on 8 bodies",
        step,
        lambda found: torch.testing.assert_close(found, expected, atol=0, rtol=1e-4),
        targets={"torch.sparse": 2},
    )
