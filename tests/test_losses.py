"""Each loss against the paper's equation, written as loops."""

import math

import numpy as np
import pytest
import torch

from tests import oracles
from topofast import Topology, losses


def test_eq_1_is_masked():
    predicted, mask = torch.zeros(1, 3, 1, 2), torch.tensor([[[True, False]]])
    target = torch.tensor([[0.3, 9], [-0.6, 9], [0, 9]]).view(1, 3, 1, 2)
    assert losses.normal_map(predicted, target, mask) == pytest.approx(5 * 0.9 / 3)


def test_eq_4_balances_the_classes_and_ignores_unseen_points():
    logits, inside, seen = torch.randn(50), torch.rand(50) < 0.3, torch.rand(50) < 0.8
    eta = (~inside[seen]).float().mean().item()
    total = 0
    for f, y in zip(logits[seen].sigmoid().tolist(), inside[seen].tolist(), strict=True):
        total -= eta * y * math.log(f) + (1 - eta) * (1 - y) * math.log(1 - f)
    assert losses.occupancy(logits, inside, seen) == pytest.approx(total / 50, rel=1e-5)
    assert losses.occupancy(torch.tensor([-200.0, 200.0]), torch.tensor([1, 0])) == 100


def test_eq_5_to_7():
    target, faces = oracles.sphere(0)
    vertices = target + 0.1 * torch.randn(2, *target.shape)
    edges, normals, true = [], [], target.numpy()
    for found in vertices.numpy():
        for a, b, c in faces.tolist():
            normal = np.cross(true[b] - true[a], true[c] - true[a])
            for i, j in ((a, b), (b, c), (c, a)):
                length = np.linalg.norm(found[i] - found[j])
                edges.append(abs(length - np.linalg.norm(true[i] - true[j])))
                normals.append(
                    abs((found[i] - found[j]) @ normal) / length / np.linalg.norm(normal)
                )
    arguments = vertices, target.expand_as(vertices), faces
    assert losses.edge_length(*arguments) == pytest.approx(np.mean(edges), rel=1e-5)
    assert losses.normal_consistency(*arguments) == pytest.approx(np.mean(normals), rel=1e-5)
    expected = 10 * (vertices - target).abs().mean() + 40 * np.mean(edges) + 0.5 * np.mean(normals)
    assert losses.mesh(*arguments) == pytest.approx(float(expected), rel=1e-5)


def test_faces_without_area_have_finite_gradients():
    faces = oracles.awkward_faces()
    vertices = torch.zeros(int(faces.max()) + 1, 3, requires_grad=True)
    losses.mesh(vertices, torch.randn(vertices.shape), faces).backward()
    assert vertices.grad.isfinite().all()


def test_eq_8_to_10():
    vertices, faces = oracles.sphere(1)
    occupancies, offsets = torch.rand(len(vertices)), 0.01 * torch.randn(vertices.shape)
    expected = 10 * sum(abs(f - 0.5) for f in occupancies.tolist()) / len(vertices)
    expected += 1e4 * oracles.laplacian(offsets, faces) + 50 * offsets.square().sum() / len(
        vertices
    )
    assert losses.registration(occupancies, offsets, Topology(faces)) == pytest.approx(
        float(expected), rel=1e-5
    )
