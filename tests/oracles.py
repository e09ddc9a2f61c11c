"""Test meshes, and the ops written out again in dense float64 with nothing from topofast."""

import torch
import torch.nn.functional as F
import trimesh


def sphere(subdivisions=2, radius=1.0):
    mesh = trimesh.creation.icosphere(subdivisions, radius)
    return torch.tensor(mesh.vertices, dtype=torch.float32), torch.tensor(mesh.faces)


def awkward_faces():
    """An open fan of 32, a detached ball, a non-manifold edge, a collapsed face; 3 is isolated."""
    fan = torch.tensor([[4, 5 + i, 6 + i] for i in range(31)])
    odd = torch.tensor([[0, 1, 2], [0, 1, 5], [0, 1, 9], [2, 2, 7], [0, 1, 2]])
    return torch.cat([odd, fan, sphere(1)[1] + 37])


def adjacency(faces):
    matrix = torch.zeros(2 * [int(faces.max()) + 1], dtype=torch.float64)
    for a, b, c in faces.tolist():
        matrix[[a, b, c, b, c, a], [b, c, a, a, b, c]] = 1
    return matrix.fill_diagonal_(0)


def laplacian(offsets, faces):
    links = adjacency(faces).to(offsets)
    degree = links.sum(1, keepdim=True)
    residual = (degree > 0) * offsets - links @ offsets / degree.clamp(min=1)
    return residual.square().sum(-1).mean()


def cheb_conv(x, weight, bias, shortcut, faces, slope):
    """By the closed form T_k(L) = cos(k arccos L), not by the recurrence."""
    links = adjacency(faces)
    scale = links.sum(1).clamp(min=1).rsqrt()
    values, vectors = torch.linalg.eigh(-scale[:, None] * links * scale)
    angles = values.clamp(-1, 1).acos()
    terms = [((vectors * (k * angles).cos()) @ vectors.T).to(x) for k in range(len(weight))]
    y = sum(term @ x @ matrix for term, matrix in zip(terms, weight, strict=True))
    return F.leaky_relu(y + bias + shortcut, slope)


def pixel_mlp(points, features, camera, weights, biases, skips, depth_scale, slope):
    """Logits, which points are in the image, and how near each is to a kink."""
    a, b, depth, w = (camera @ F.pad(points, (0, 1), value=1).mT).unbind(-2)
    x, y = a / w, b / w
    height, width = features.shape[2:]
    column, row = (x + 1) / 2 * (width - 1), (y + 1) / 2 * (height - 1)
    # Bilinear sampling is a sum over all pixels, under a tent.
    across = (1 - (column[..., None] - torch.arange(width)).abs()).clamp(min=0)
    down = (1 - (row[..., None] - torch.arange(height)).abs()).clamp(min=0)
    sampled = torch.einsum("bchw,bnh,bnw->bnc", features, down, across)
    inputs = hidden = torch.cat([sampled, depth[..., None] * depth_scale], -1)
    margin = torch.minimum(*((t - t.round()).abs() for t in (column, row)))
    for layer, (weight, bias) in enumerate(zip(weights, biases, strict=True)):
        if layer:
            margin = margin.minimum(hidden.abs().amin(-1))
            hidden = F.leaky_relu(hidden, slope)
        hidden = F.linear(
            torch.cat([hidden, inputs], -1) if layer in skips else hidden, weight, bias
        )
    return hidden, (x.abs() <= 1) & (y.abs() <= 1), margin.detach()


def with_gradients(function, inputs, upstream=None, dtype=torch.float32, device="cpu"):
    """The function's value, then the gradient of each input, all in float64 on the CPU."""
    leaves = [tensor.detach().to(device, dtype).requires_grad_() for tensor in inputs]
    value = function(*leaves)
    upstream = torch.ones_like(value) if upstream is None else upstream.to(value)
    return [
        t.detach().double().cpu() for t in (value, *torch.autograd.grad(value, leaves, upstream))
    ]


def assert_as_accurate(found, exact, by_torch, floor=1e-6):
    """Each error against float64 is at most twice PyTorch's own, plus `floor` of the scale."""
    for index, (ours, truth, theirs) in enumerate(zip(found, exact, by_torch, strict=True)):
        assert ours.shape == truth.shape
        if truth.numel():
            allowed = 2 * (theirs - truth).abs().max() + floor * truth.abs().max()
            assert (ours - truth).abs().max() <= allowed, f"result {index}"
