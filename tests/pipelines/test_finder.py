import json

import numpy as np
import pytest
from PIL import Image

from tests.pipelines.test_reconstruct import EXAMPLE
from topofast import InputError, ReconstructionError


def street(*people):
    """The example's person, at each (left, size), on a gradient."""
    ramp = np.linspace(215, 130, 560)[:, None, None] * np.array([0.95, 1, 0.9])
    photo = Image.fromarray(np.tile(ramp.astype(np.uint8), (1, 900, 1)))
    for left, size in people:
        person = Image.open(EXAMPLE).resize((size, size))
        photo.paste(person, (left, 540 - size), person)
    return photo


def test_a_person_without_a_mask_is_found_and_cut_out(model, example):
    found = model(street((300, 512)), height=1.8)
    pixels = [result.to_pixels(result.joints["head"]) for result in (found, example)]
    assert (pixels[0] - pixels[1]).tolist() == pytest.approx([300, 28], abs=4)
    assert (found.mesh.vertices - example.mesh.vertices).norm(dim=1).mean() < 0.05


def test_of_several_it_takes_the_most_prominent_unless_given_a_box(model):
    photo = street((0, 330), (350, 512))
    with pytest.warns(UserWarning, match=r"2 people.*box \d+,\d+,\d+,\d+"):
        assert model(photo).crop.x > 500
    left, top, right, bottom = Image.open(EXAMPLE).resize((330, 330)).getbbox()
    assert model(photo, box=(left, top + 210, right, bottom + 210)).crop.x < 250


def test_nobody_is_an_error(model):
    with pytest.raises(ReconstructionError, match="no person"):
        model(street())
    with pytest.raises(InputError, match="900 x 560"):
        model(street(), box=(950, 0, 990, 100))


def test_masks_of_real_photos(model, data):
    overlaps = []
    for photo in json.loads((data / "photos/annotations.json").read_text())[:3]:
        x, y, width, height = photo["bbox"]
        picture = Image.open(data / f"photos/{photo['id']}.jpg")
        found = np.array(model._finder.mask(picture, (x, y, x + width, y + height))) > 0
        truth = np.array(Image.open(data / f"photos/{photo['id']}_mask.png")) > 0
        overlaps.append((found & truth).sum() / (found | truth).sum())
    assert np.mean(overlaps) > 0.8
