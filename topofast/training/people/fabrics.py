"""Colours, patterns and folds, as functions of where a point lies on the body at rest."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

TILE = 96


def waves(rng: np.random.Generator, points: np.ndarray, length: float) -> np.ndarray:
    """Smooth noise (N,) of about unit variance, with features about `length` apart."""
    frequencies = rng.normal(0, 3.6 / length, (3, 8)).astype(np.float32)
    return np.sin(points @ frequencies + rng.uniform(0, 7, 8).astype(np.float32)).sum(1) / 2


def folds(rng: np.random.Generator, points: np.ndarray, length: float) -> np.ndarray:
    """Ridges (N,) in [0, 1] that meander, and come and go."""
    across = rng.normal(0, (1, 1, 0.7))
    across = (across * np.pi / (length * np.linalg.norm(across))).astype(np.float32)
    ridges = 1 - np.abs(np.sin(points @ across + 1.3 * waves(rng, points, 4 * length)))
    return ridges * np.clip(0.5 + 0.5 * waves(rng, points, 0.3), 0, 1)


@dataclass(frozen=True)
class Fabric:
    """A square of colours (TILE, TILE, 3) that repeats every `size` metres."""

    tile: np.ndarray
    size: float = 1.0
    crumple: float = 0.0  # The height of fine folds, in metres.

    def colours(self, points: np.ndarray) -> np.ndarray:
        x, y, z = (points * (TILE / self.size)).T
        return self.tile[np.floor(-y).astype(int) % TILE, np.floor(x + z).astype(int) % TILE]


def plain(colour: np.ndarray) -> Fabric:
    return Fabric(np.broadcast_to(colour.astype(np.float32), (TILE, TILE, 3)))


def skin_colour(rng: np.random.Generator) -> np.ndarray:
    light, dark = np.array([0.93, 0.74, 0.64]), np.array([0.30, 0.18, 0.12])
    return (light + rng.random() ** 1.6 * (dark - light)) * rng.normal(1, 0.03, 3)


def hair(rng: np.random.Generator) -> Fabric:
    shades = [(0.07, 0.06, 0.06), (0.2, 0.13, 0.09), (0.36, 0.22, 0.13), (0.72, 0.58, 0.38)]
    shade = np.array([*shades, (0.68, 0.67, 0.66)])[rng.choice(5, p=(0.35, 0.27, 0.15, 0.13, 0.1))]
    strands = rng.uniform(0.65, 1.3, (1, TILE, 1)) * rng.uniform(0.85, 1.15, (TILE, TILE, 1))
    return Fabric((shade * strands).astype(np.float32), 0.6, 0.002)


def cloth(rng: np.random.Generator, photos: Sequence[Image.Image]) -> Fabric:
    first, second = _dye(rng), _dye(rng)
    y, x = np.mgrid[:TILE, :TILE] / TILE
    kind = rng.choice(6, p=(0.55, 0.09, 0.06, 0.12, 0.08, 0.1))
    size = rng.uniform(0.5, 1.1)
    share = np.zeros_like(x)
    if kind == 1:  # Stripes.
        share = 1.0 * ((x if rng.random() < 0.4 else y) * rng.integers(3, 20) % 1 < rng.random())
    elif kind == 2:  # Checks.
        count = rng.integers(6, 20)
        share = 0.5 * (x * count % 1 < 0.4) + 0.5 * (y * count % 1 < 0.4)
    elif kind == 3:  # Panels, straps and prints.
        for cx, cy, width, height in rng.random((rng.integers(2, 9), 4)):
            share[(abs(x - cx) < 0.2 * width**2 + 0.01) & (abs(y - cy) < 0.3 * height**2)] = 1
    elif kind == 4:  # Blotches.
        grid = np.column_stack([x.ravel(), y.ravel(), 0 * x.ravel()]).astype(np.float32)
        share = 1.0 * (waves(rng, grid, rng.uniform(0.04, 0.3)) > 0.4).reshape(x.shape)
    tile = first + share[..., None] * (second - first)
    if kind == 5 and photos:
        tile = np.asarray(photos[int(rng.integers(len(photos)))].resize((TILE, TILE))) / 255
    weave = rng.normal(1, rng.uniform(0, 0.06), (TILE, TILE, 1))
    return Fabric((tile * weave).astype(np.float32), size, rng.uniform(0.001, 0.011))


def _dye(rng: np.random.Generator) -> np.ndarray:
    """Clothes are mostly near black, near white, denim or muted."""
    kind = rng.random()
    if kind < 0.3:
        return rng.choice([0.07, 0.12, 0.25, 0.5, 0.8, 0.92]) * rng.normal(1, 0.04, 3)
    if kind < 0.45:
        return np.array([0.24, 0.33, 0.52]) * rng.uniform(0.35, 1.4) * rng.normal(1, 0.1, 3)
    colour = rng.random(3) ** 1.5
    return 0.04 + (colour.mean() + rng.uniform(0.3, 1) * (colour - colour.mean())) * 0.92
