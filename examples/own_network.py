"""Registers the body to a network of your own. Any function from points to distance will do."""

import torch

import topofast
from topofast.geometry.mesh import vertex_normals

torch.manual_seed(0)
body = topofast.Body.load()
mesh = body()

# Stand-in for your model: a small network that learns the distance to a suit 2 cm off the skin.
frequencies, phases = 10 * torch.randn(3, 128), 7 * torch.rand(128)
layers = torch.nn.Sequential(torch.nn.Linear(128, 128), torch.nn.SiLU(), torch.nn.Linear(128, 1))


def network(points: torch.Tensor) -> torch.Tensor:
    return 0.1 * layers(torch.sin(points @ frequencies + phases))


skin = mesh.vertices[~body.pinned]
normals = vertex_normals(mesh.vertices, mesh.faces)[~body.pinned]
adam = torch.optim.Adam(layers.parameters(), 1e-2)
schedule = torch.optim.lr_scheduler.CosineAnnealingLR(adam, 600)
for _ in range(600):
    some, height = torch.randint(len(skin), (1024,)), 0.07 * torch.rand(1024, 1) - 0.02
    loss = (network(skin[some] + height * normals[some]) - (height - 0.02)).abs().mean()
    adam.zero_grad()
    loss.backward()
    adam.step()
    schedule.step()

fit = topofast.register(mesh, topofast.SignedDistance(network), fixed=body.pinned, subdivide=True)
print(f"converged: {fit.converged}; mean residual: {1e3 * fit.residual.mean():.2f} mm")
