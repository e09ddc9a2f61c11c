"""Finds a field's surface along each vertex's normal, in as few evaluations as will do."""

from typing import Protocol

import torch
from torch import Tensor

from topofast.register.target import SATURATED, Target


class Finder(Protocol):
    def __call__(
        self, which: Tensor, points: Tensor, normals: Tensor, reach: float, steps: int
    ) -> Tensor:
        """How far (N,) along its normal the surface is from each point; NaN if not within reach.

        `which` names the points' vertices, and `steps` says how finely to look.
        """


class FieldFinder:
    """Walks from each point toward the surface: outward if it is inside, and inward if not.

    So the only crossing that it can meet is one from inside to outside, and a vertex never lands
    on the far side of its own limb, or on the near side of the next. A point stops walking at its
    crossing, and the field's slope there is remembered: once a vertex is close, one evaluation
    tells how far it has left to go.
    """

    def __init__(self, target: Target, vertices: Tensor) -> None:
        self.logit = target.logit
        self.slopes = torch.full_like(vertices[:, 0], torch.nan)

    def __call__(
        self, which: Tensor, points: Tensor, normals: Tensor, reach: float, steps: int
    ) -> Tensor:
        # Steps lengthen as they go, since most crossings are near.
        marks = [reach * (step / steps) ** 1.5 for step in range(1, steps + 1)]
        near_value = self.logit(points)
        found = near_value / self.slopes[which]
        unsure = ~((found.abs() < marks[0] / 2) & (near_value.abs() < SATURATED))
        walking = unsure.nonzero()[:, 0]
        found[walking] = torch.nan

        # Each bracket runs from `near`, on the point's own side, to `far`.
        way = torch.where(near_value > 0, 1.0, -1.0).to(points)
        near, far, far_value = torch.zeros_like(found), found * torch.nan, torch.zeros_like(found)

        def narrow(some: Tensor, distance: Tensor) -> Tensor:
            value = self.logit(points[some].addcmul(normals[some], distance[:, None]))
            crossed = (value > 0) != (way[some] > 0)
            for side, ends, values in ((crossed, far, far_value), (~crossed, near, near_value)):
                ends[some[side]], values[some[side]] = distance[side], value[side]
            return crossed

        for mark in marks:
            if len(walking):
                walking = walking[~narrow(walking, way[walking] * mark)]
        # Between values that are saturated, as a binary field's all are, only halving helps.
        for _ in range(4):
            saturated = near_value.abs().maximum(far_value.abs()) >= SATURATED
            if not len(blind := (saturated & ~far.isnan()).nonzero()[:, 0]):
                break
            narrow(blind, (near[blind] + far[blind]) / 2)

        slopes = (near_value - far_value) / (far - near)
        self.slopes[which[unsure]] = slopes[unsure]
        return found.where(~unsure, near + near_value / slopes)
