"""The surfaces that a dressed person is made of."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from topofast.geometry.paint import Paint
from topofast.training.people.fabrics import Fabric

Region = Callable[[np.ndarray], np.ndarray]


def everywhere(points: np.ndarray) -> np.ndarray:
    return np.ones(len(points), bool)


@dataclass
class Layer:
    """A surface at rest. Coats of fabric cover its paint, and each other, where their regions hold.

    Attributes:
        dyed: (F,), for a scan: only these faces take coats, and its seams and creases show through.
    """

    vertices: np.ndarray
    faces: np.ndarray
    weights: np.ndarray
    coats: list[tuple[Region, Fabric]]
    paint: Paint | None = None
    dyed: np.ndarray | None = None

    def look(
        self, face: np.ndarray, shares: np.ndarray, rest: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The albedo (N, 3), and the height of fine folds (N,), at places on its faces."""
        painted = self.paint.colours(face, shares) if self.paint else np.full_like(rest, 0.7)
        albedo, crumple = painted.copy(), np.zeros(len(rest), np.float32)
        for region, fabric in self.coats:
            covered = region(rest) & (self.dyed is None or self.dyed[face])
            albedo[covered], crumple[covered] = fabric.colours(rest[covered]), fabric.crumple
            if self.dyed is not None and covered.any():
                grey = painted[covered].mean(1, keepdims=True) + 0.03
                albedo[covered] *= (grey / np.median(grey)).clip(0.3, 2.5) ** 0.6
        return albedo, crumple
