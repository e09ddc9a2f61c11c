import numpy as np
import pytest
import torch
from PIL import Image

from tests import oracles
from topofast import Camera, InputError, Mesh
from topofast.geometry.crop import Crop
from topofast.geometry.raycast import Scene


def test_a_pinhole_divides_by_distance():
    extrinsics = np.eye(4)
    extrinsics[2, 3] = 3
    camera = Camera.perspective(extrinsics, focal=(2, 4), centre=(0.1, 0), depth_origin=3)
    found = camera.project(torch.tensor([[1.0, -0.5, 1.0]]))
    assert found.tolist() == [pytest.approx([2 * 1 / 4 + 0.1, 4 * -0.5 / 4, 1])]
    assert not camera.orthographic


@pytest.mark.parametrize("seed", range(5))
def test_along_the_view_axis_only_depth_changes(seed):
    matrix = np.vstack([np.random.default_rng(seed).normal(size=(3, 4)), [0, 0, 0, 1]])
    camera, point = Camera(matrix), torch.randn(1, 3)
    x, y, depth = (camera.project(point + camera.view_axis()) - camera.project(point))[0]
    assert max(abs(x), abs(y)) < 1e-5 < depth


def test_a_matrix_of_another_shape_is_refused():
    with pytest.raises(InputError, match=r"not \(3, 4\)"):
        Camera(torch.eye(4)[:3])


@pytest.mark.parametrize("shape", [(90, 700), (500, 120)])
def test_a_crop_and_to_pixels_agree_on_where_things_are(shape):
    mask = np.zeros(shape, bool)
    mask[5:85, 3:40] = True
    rows, columns = np.mgrid[: shape[0], : shape[1]].astype(np.float32)
    crop = Crop.around(*Image.fromarray(mask).getbbox())
    x, y = (np.asarray(crop.cut(Image.fromarray(ramp), 64))[20, 36] for ramp in (columns, rows))
    expected = crop.to_pixels(torch.tensor([36, 20]) / 63 * 2 - 1)
    assert [x, y] == pytest.approx(expected.tolist(), abs=0.05)
    assert crop.extent == pytest.approx(80)


def test_a_rendered_sphere_has_its_place_and_its_normals():
    vertices, faces = oracles.sphere(4, 0.5)
    centre = torch.tensor([0.2, 0.4, 0.0])
    scene = Scene(Mesh(vertices + centre, faces))
    hits = scene.look(101)
    assert np.argwhere(hits.mask).mean(0) == pytest.approx([30, 60], abs=0.1)
    expected = (hits.interpolate(scene.vertices) - centre.numpy()) / 0.5
    assert scene.normals(hits) == pytest.approx(expected, abs=0.02)
