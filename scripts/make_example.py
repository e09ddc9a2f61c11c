"""Renders examples/person.png with the project's own generator.

    python scripts/make_example.py examples/person.png DATA

DATA is the generator's folder; see docs/training.md.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from scipy.spatial.transform import Rotation

from topofast.training.people.camera import Viewpoint
from topofast.training.people.generator import People
from topofast.training.people.poses import Poses

SEED = (2027, 5)
SIZE = 512


def main(path: str, data: str) -> None:
    people, rng = People(Path(data)), np.random.default_rng(SEED)
    person = people.person(rng, Poses().draw(rng))
    turn = Rotation.from_euler("y", 20, degrees=True).as_matrix()
    framed = Viewpoint(torch.from_numpy(turn).float(), 6.0).about(person.dressed.vertices)
    hits, colours, _ = people.render(rng, person, framed, 2 * SIZE)
    pixels = hits.image(np.column_stack([colours.clip(0, 1), np.ones(len(colours))]))
    Image.fromarray(np.round(255 * pixels).astype(np.uint8)).reduce(2).save(path, optimize=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
