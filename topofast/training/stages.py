"""The stages of each preset: what each trains, on what, and by which schedule."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from torch import nn
from torch.optim import Adam, AdamW, Optimizer, RMSprop

from topofast.training import objectives
from topofast.training.batches import Sources
from topofast.training.muon import Muon
from topofast.training.objectives import Objective

#: How many generated bodies count as an epoch of a stage that needs no pictures.
BODIES_PER_EPOCH = 100_000


def ramp(progress: float) -> float:
    """Quickly up, level for a while, and straight down to nothing."""
    return min(0.02 + progress / 0.015, 1, (1 - progress) / 0.75)


def constant(progress: float) -> float:
    return 1.0


def muon(parts: nn.Module, weight_decay: float = 0.02) -> list[Optimizer]:
    """Muon for the hidden matrices; AdamW for biases, outputs and thin matrices."""
    hidden: list[nn.Parameter] = []
    rest: list[nn.Parameter] = []
    for name, weight in parts.named_parameters():
        matrix = weight.ndim > 1 and min(len(weight), weight[0].numel()) >= 24
        (hidden if matrix and "output" not in name else rest).append(weight)
    return [Muon(hidden, 1, weight_decay), AdamW(rest, 1, (0.9, 0.98), weight_decay=0, fused=True)]


def _only(kind: Callable[..., Optimizer], **options: Any) -> Callable[[nn.Module], list[Optimizer]]:
    return lambda parts: [kind(parts.parameters(), **options)]


@dataclass(frozen=True)
class Stage:
    """
    Attributes:
        trains: the parts of the model that it changes. The others are frozen.
        after: the stages whose results it uses.
        decay: the factor on `rate`, given the share of the stage that is done.
    """

    objective: Callable[[Any, Sources], Objective]
    trains: tuple[str, ...]
    optimisers: Callable[[nn.Module], list[Optimizer]]
    rate: float
    batch: int
    epochs: float
    after: tuple[str, ...] = ()
    decay: Callable[[float], float] = ramp
    pictures: bool = True
    clip: float = math.inf


STAGES: dict[str, dict[str, Stage]] = {
    "paper": {
        "normals": Stage(
            objectives.normals, ("normals",), _only(Adam), 2e-4, 4, 60, decay=constant
        ),
        "autoencoder": Stage(
            objectives.autoencoder,
            ("autoencoder",),
            _only(Adam, weight_decay=1e-4),
            rate=1e-4,
            batch=16,
            epochs=10,
            decay=constant,
            pictures=False,
        ),
        "joint": Stage(
            objectives.joint,
            ("encoder", "mlp", "regressor", "linear"),
            _only(RMSprop),
            rate=5e-4,
            batch=2,
            epochs=60,
            after=("normals", "autoencoder"),
            decay=lambda progress: 1.0 if progress < 40 / 60 else 0.1,
        ),
    },
    "small": {
        "normals": Stage(objectives.normals, ("normals",), muon, 3e-3, 12, 1.5, clip=2),
        "autoencoder": Stage(
            objectives.autoencoder,
            ("autoencoder",),
            _only(AdamW, betas=(0.9, 0.99), weight_decay=0, fused=True),
            rate=1e-3,
            batch=16,
            epochs=2,
            pictures=False,
            clip=5,
        ),
        "lifter": Stage(
            objectives.lifter,
            ("lifter", "linear"),
            muon,
            rate=1e-3,
            batch=64,
            epochs=2,
            after=("autoencoder",),
            pictures=False,
            clip=5,
        ),
        "markers": Stage(
            objectives.markers, ("locator",), partial(muon, weight_decay=0.1), 2e-3, 48, 10, clip=2
        ),
        "field": Stage(
            objectives.field, ("encoder", "mlp"), muon, 3e-3, 8, 1.5, after=("normals",), clip=1
        ),
    },
}
