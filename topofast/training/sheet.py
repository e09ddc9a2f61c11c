"""A contact sheet, to check a data set by."""

from pathlib import Path

import numpy as np
from PIL import Image

from topofast.io.files import writing
from topofast.training.dataset import Samples

_COLUMNS, _ROWS, _SIZE = 3, 8, 160
_INSIDE, _OUTSIDE, _BODY = (255, 150, 40), (50, 60, 90), (60, 255, 200)


def write_sheet(path: Path, samples: Samples) -> None:
    """For a few samples: the picture, its normals, the body on it, and its points from aside."""
    sheet = Image.new("RGB", (4 * _COLUMNS * _SIZE, _ROWS * _SIZE))
    chosen = np.unique(np.linspace(0, len(samples) - 1, _COLUMNS * _ROWS).astype(int))
    for place, index in enumerate(chosen):
        arrays = samples.read([index], "image", "normals", "body", "points", "inside")
        image, normals, body, points, inside = (array[0].numpy() for array in arrays.values())
        aside = _dotted(0 * image, points[~inside, :0:-1], _OUTSIDE)
        panels = (
            image,
            (normals + np.int16(128)).astype(np.uint8),
            _dotted(image // 2, body[::8, :2], _BODY),
            _dotted(aside, points[inside, :0:-1], _INSIDE),
        )
        row, column = divmod(place, _COLUMNS)
        strip = Image.fromarray(np.hstack(panels)).resize((4 * _SIZE, _SIZE))
        sheet.paste(strip, (4 * column * _SIZE, row * _SIZE))
    with writing(path) as scratch:
        sheet.crop(sheet.getbbox()).save(scratch)


def _dotted(image: np.ndarray, xy: np.ndarray, colour: tuple[int, int, int]) -> np.ndarray:
    last = len(image) - 1
    x, y = np.round((xy * (1, -1) + 1) * last / 2).astype(int).clip(0, last).T
    image[y, x] = colour
    return image
