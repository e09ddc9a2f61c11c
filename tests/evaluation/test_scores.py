import numpy as np
import pytest
import torch
import trimesh
from scipy.spatial.transform import Rotation

from topofast import Mesh, Reconstructor, metrics
from topofast.cli.evaluation import markdown
from topofast.evaluation import cases, scores
from topofast.pipelines.models import SHIPPED, load_model
from topofast.training.people.generator import People


def ball(radius, centre=0.0):
    sphere = trimesh.creation.icosphere(4, radius)
    return Mesh(sphere.vertices + centre, sphere.faces)


def test_distances_between_spheres():
    assert metrics.chamfer(ball(1), ball(1.1)) == pytest.approx(0.1, abs=1e-3)
    assert metrics.chamfer(metrics.matched(ball(3, 7.0), ball(1)), ball(1)) < 1e-4


def test_a_hidden_shell_does_not_shift_the_match():
    outer, inner = ball(1), ball(0.4, 0.3)
    faces = torch.cat([outer.faces, inner.faces + len(outer.vertices)])
    lined = Mesh(torch.cat([outer.vertices, inner.vertices]), faces)
    assert metrics.chamfer(metrics.matched(ball(2, 5.0), lined), outer) < 0.002


def test_the_normal_error_of_a_missing_ball():
    # On a ball n is of length 1, with a mean of (0, 0, 2/3), so |(n + 1) / 2 - 1|^2 averages 2/3.
    views, covered = metrics.NormalViews(ball(1)), np.pi * 0.9**2 / 4
    assert views.error(ball(1)) == 0
    assert views.error(ball(1e-4)) == pytest.approx(4 * covered * 2 / 3, rel=0.01)


def test_procrustes_forgives_a_similarity_and_nothing_else():
    points, turn = torch.randn(22, 3), torch.tensor(Rotation.random(rng=0).as_matrix()).float()
    assert metrics.procrustes_error(2 * points @ turn + 1, points) < 1e-5
    assert metrics.procrustes_error(-points, points) > 0.5


def test_the_shipped_model_beats_a_constant_mesh(body):
    people = People(held_out=True)
    surfaces, bodies = scores.over(Reconstructor.load(), cases.generated(people, 3, 256))
    assert (
        surfaces["Registered"]["Chamfer (cm)"] < 0.6 * surfaces["One constant mesh"]["Chamfer (cm)"]
    )
    assert (
        bodies["Fitted body"]["Reconstruction error (mm)"]
        < bodies["Fitted body"]["MPJPE (mm)"]
        < 80
    )
    assert (
        scores.autoencoder(load_model(SHIPPED, body), people, 16)["Autoencoder"]["MPVPE (mm)"] < 14
    )


def test_a_models_name_stays_text():
    text = markdown({"T": {"a|b\n<c>": {"P2S (cm)": 1.234}}})
    assert text.splitlines()[-1] == r"| a\|b \<c> | 1.23 |"
