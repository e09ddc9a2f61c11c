"""A body is painted by region and photographed; the baked texture must put each colour back."""

import numpy as np
import pytest
import torch

from topofast import Mesh
from topofast.avatar.colouring import PhotoColouring, ScanColouring
from topofast.avatar.template import template_of
from topofast.avatar.texture import bake
from topofast.body.skeleton import JOINT
from topofast.geometry.paint import Material, Paint
from topofast.geometry.raycast import Scene

SKIN, HAIR, SHIRT, TROUSERS, EYES, BACKGROUND = np.float32(
    [(0.9, 0.6, 0.5), (0.2, 0.1, 0), (0, 0.2, 0.9), (0.4, 0.4, 0.4), (1, 1, 1), (0, 1, 0)]
)


@pytest.fixture(scope="module")
def scene(body):
    """A hand before the belly, and true colours (V, 3)."""
    template, pose = template_of(body, True), torch.zeros(55, 3)
    pose[JOINT["left_shoulder"]] = torch.tensor([0.0, -0.7, -1.2])
    pose[JOINT["left_elbow"], 1] = -1.7
    mesh = body.subdivision(body(pose=pose))
    part = template.rings[0].numpy()
    colours = np.array([SHIRT, SKIN, HAIR, SKIN])[part]
    colours[(part == 0) & (template.rest[:, 1] < 0).numpy()] = TROUSERS
    colours[((template.rest - body.eyes).norm(dim=1) < 0.04).numpy()] = EYES
    return template, mesh, colours


def textured(template, look):
    white = np.ones((len(template.faces), 3, 3), np.float32)
    return Paint((Material(white, template.uv[template.uv_faces].numpy(), look.texture.numpy()),))


def at_corners(template, paint):
    """The colour (F, 3, 3) at each corner of each face, in that face's own island."""
    faces = np.arange(len(template.faces))
    return np.stack(
        [
            paint.colours(faces, np.tile(row, (len(faces), 1)))
            for row in np.eye(3, dtype=np.float32)
        ],
        1,
    )


@pytest.fixture(scope="module")
def from_photo(scene):
    template, mesh, colours = scene
    # The photo's hand is 1.5 cm from the mesh's, and its mask is a pixel too wide.
    hand = template.region(template.body.region("left_wrist"))
    hits = Scene(Mesh(mesh.vertices + 0.011 * hand[:, None], mesh.faces)).look(512)
    photo = hits.image(hits.interpolate(colours))
    photo[~hits.mask] = BACKGROUND
    mask = hits.mask | np.roll(hits.mask, 1, 0) | np.roll(hits.mask, -1, 1)
    picture = np.round(255 * np.dstack([photo, mask])).astype(np.uint8)
    return photo, hits.mask, bake(template, PhotoColouring(mesh.vertices, picture), 1024)


def test_a_render_from_the_photos_view_matches_it(scene, from_photo):
    (template, mesh, _), (photo, mask, look) = scene, from_photo
    hits = Scene(mesh).look(512)
    render = hits.image(textured(template, look).colours(hits.face, hits.weights))
    assert np.abs(render - photo)[mask & hits.mask].mean() < 0.01


def test_nothing_lands_where_it_does_not_belong(scene, from_photo):
    (template, _, truth), look = scene, from_photo[2]
    found = np.zeros_like(truth)
    found[template.faces] = at_corners(template, textured(template, look))
    (x, y, z), part = template.rest.numpy().T, template.rings[0].numpy()
    assert (found[:, 1] - found[:, [0, 2]].max(1)).max() < 0.05, "background"
    back_of_head = (
        (part == 2) & (z < float(template.body.eyes[2]) - 0.14) & (y > float(template.body.eyes[1]))
    )
    assert np.abs(found[back_of_head] - HAIR).max() < 0.05
    torso = (abs(x) < 0.11) & (y > 0.06) & (y < 0.38)
    assert np.abs(found[torso] - SHIRT).max() < 0.1
    assert np.quantile(np.abs(found[template.hands] - SKIN).max(1), 0.99) < 0.17
    assert np.abs(found[(part == 0) & (y < -0.2)] - TROUSERS).max() < 0.05


def test_islands_meet_without_a_seam(scene, from_photo):
    template, corners = scene[0], at_corners(scene[0], textured(scene[0], from_photo[2]))
    mean = np.zeros((len(template.rest), 3))
    mean[template.faces] = corners
    assert np.quantile(np.abs(corners - mean[template.faces]).max(2), 0.999) < 0.05


def test_the_mask_says_what_was_seen(scene, from_photo):
    (template, mesh, _), look = scene, from_photo[2]
    u, v = (template.uv[template.uv_faces].mean(1) * 1024).long().T
    seen, (_, y, z) = look.seen[1023 - v, u], mesh.vertices[mesh.faces[:, 0]].T
    thighs = (y < -0.2) & (y > -0.35)
    assert seen[thighs & (z > z[thighs].quantile(0.8))].all()
    assert not seen[thighs & (z < z[thighs].quantile(0.3))].any()


def test_a_scans_colours_are_taken_all_round(scene):
    template, mesh, colours = scene
    paint = Paint.of_vertices(colours, mesh.faces.numpy())
    look = bake(template, ScanColouring(mesh.vertices + 0.001, Scene(mesh), paint), 512)
    errors = np.abs(at_corners(template, textured(template, look)) - colours[template.faces])
    assert np.quantile(errors, 0.9) < 0.01
