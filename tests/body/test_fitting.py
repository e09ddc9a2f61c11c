from dataclasses import replace

import numpy as np
import pytest
import roma
import torch

from topofast import BodyFit, InputError, SignedDistance, fit_body
from topofast.body.fitting import _CURLS, Fitter, relaxed_pose
from topofast.training.people.poses import Poses


def draw(seed):
    rng, pose = np.random.default_rng(seed), relaxed_pose()
    pose[:22] = torch.tensor(Poses().draw(rng)[:22])
    pose[0] = roma.random_rotvec()
    return BodyFit(0.8 * torch.randn(16), pose, float(rng.choice([1, 100])), torch.randn(3))


def test_the_jacobian_matches_finite_differences(body):
    fitter, fit = Fitter(body), replace(draw(0), scale=1.3)
    points, jacobian = fitter._linearise(fit)
    torch.testing.assert_close(points, fit.mesh(body).vertices[fitter.samples])

    def moved(change):
        turn, grow, shift, swell, curl = change.split([66, 16, 3, 1, 2])
        pose = fit.pose + torch.nn.functional.pad(turn.view(22, 3), (0, 0, 0, 33))
        pose += torch.tensordot(curl, _CURLS, 1)
        scale = fit.scale * float(swell.exp())
        return fitter.surface(
            BodyFit(fit.shape + grow, pose, scale, fit.translation + fit.scale * shift)
        )[0]

    for change in 0.003 * torch.randn(4, 88):
        torch.testing.assert_close(
            (moved(change) - moved(-change)) / 2, jacobian @ change, atol=3e-5, rtol=0
        )


@pytest.mark.parametrize("seed", range(6))
def test_vertices_give_back_their_pose_at_any_scale_and_heading(body, seed):
    truth = draw(seed)
    vertices = truth.mesh(body).vertices
    found = fit_body(body, vertices)
    assert (found.mesh(body).vertices - vertices).norm(dim=1).mean() < 0.001 * truth.scale
    turns = (roma.rotvec_to_rotmat(fit.pose[:22]) for fit in (found, truth))
    assert roma.rotmat_geodesic_distance(*turns).median() < 0.02


def test_moving_a_fit_moves_its_mesh(body):
    fit, rotation, shift = replace(draw(1), scale=1.2), roma.random_rotmat(), torch.randn(3)
    expected = 2.5 * fit.mesh(body).vertices @ rotation.T + shift
    torch.testing.assert_close(fit.moved(body, rotation, 2.5, shift).mesh(body).vertices, expected)


def test_a_field_draws_a_body_in(body):
    import igl

    truth = BodyFit(torch.zeros(16), relaxed_pose(), 1.0, torch.zeros(3))
    mesh = truth.mesh(body)

    def distance(points):
        arrays = points.double().numpy(), mesh.vertices.double().numpy(), mesh.faces.numpy()
        return igl.signed_distance(*arrays)[0] - 0.008

    start = replace(
        truth, pose=truth.pose + 0.025 * torch.randn(55, 3), translation=torch.full((3,), 0.015)
    )
    found = fit_body(body, SignedDistance(distance), start)
    before, after = (
        (body.joints(f.mesh(body).vertices - mesh.vertices))[:22].norm(dim=1).mean()
        for f in (start, found)
    )
    assert after < 0.008 < 0.025 < before


def test_vertices_of_another_template_are_refused(body):
    with pytest.raises(InputError, match=r"\(13348, 3\), not \(10475, 3\)"):
        fit_body(body, torch.zeros(10475, 3))
