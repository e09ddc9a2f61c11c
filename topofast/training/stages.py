"""The stages of each preset, and the loop that runs one."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.optim import Adam, AdamW, RMSprop

from topofast.pipelines.models import Model
from topofast.training import objectives
from topofast.training.objectives import Objective, Sources

#: How many generated bodies count as an epoch of a stage that needs no pictures.
BODIES_PER_EPOCH = 100_000


def warm_cosine(progress: float) -> float:
    return min(0.02 + progress / 0.03, 1) * (1 + math.cos(math.pi * progress)) / 2


@dataclass(frozen=True)
class Stage:
    """
    Attributes:
        trains: the parts of the model that it changes. The others are frozen.
        after: the stages whose results it uses.
        decay: the learning rate's factor, given the share of the stage that is done.
    """

    objective: Callable[[Any, Sources], Objective]
    trains: tuple[str, ...]
    optimiser: Callable[..., torch.optim.Optimizer]
    batch: int
    epochs: float
    after: tuple[str, ...] = ()
    decay: Callable[[float], float] = warm_cosine
    pictures: bool = True
    clip: float = math.inf


def _constant(progress: float) -> float:
    return 1.0


STAGES: dict[str, dict[str, Stage]] = {
    "paper": {
        "normals": Stage(
            objectives.normals, ("normals",), partial(Adam, lr=2e-4), 4, 60, decay=_constant
        ),
        "autoencoder": Stage(
            objectives.autoencoder,
            ("autoencoder",),
            partial(Adam, lr=1e-4, weight_decay=1e-4),
            batch=16,
            epochs=10,
            decay=_constant,
            pictures=False,
        ),
        "joint": Stage(
            objectives.joint,
            ("encoder", "mlp", "regressor"),
            partial(RMSprop, lr=5e-4),
            batch=2,
            epochs=60,
            after=("normals", "autoencoder"),
            decay=lambda progress: 1.0 if progress < 40 / 60 else 0.1,
        ),
    },
    "small": {
        "normals": Stage(objectives.normals, ("normals",), partial(AdamW, lr=4e-3), 8, 1.5),
        "autoencoder": Stage(
            objectives.autoencoder,
            ("autoencoder",),
            partial(AdamW, lr=1e-3, betas=(0.9, 0.99), weight_decay=0, fused=True),
            batch=16,
            epochs=2,
            pictures=False,
            clip=5,
        ),
        "lifter": Stage(
            objectives.lifter,
            ("lifter",),
            partial(AdamW, lr=1e-3, betas=(0.9, 0.99), fused=True),
            batch=32,
            epochs=4,
            after=("autoencoder",),
            pictures=False,
            clip=5,
        ),
        "markers": Stage(
            objectives.markers,
            ("locator",),
            partial(AdamW, lr=1.5e-3, betas=(0.9, 0.98), weight_decay=0.1, fused=True),
            batch=24,
            epochs=7,
            clip=2,
        ),
        "field": Stage(
            objectives.field,
            ("encoder", "mlp"),
            partial(AdamW, lr=4e-3, betas=(0.9, 0.99), fused=True),
            batch=6,
            epochs=2,
            after=("normals",),
            clip=1,
        ),
    },
}


def step_count(stage: Stage, sources: Sources) -> int:
    return math.ceil(stage.epochs * _epoch(stage, sources) / stage.batch)


def run_stage(
    model: Model, stage: Stage, sources: Sources, steps: int
) -> Iterator[dict[str, float]]:
    """Trains `model` in place, and yields each step's figures."""
    model.to(sources.device).eval().requires_grad_(False)
    parts = torch.nn.ModuleList(map(model.get_submodule, stage.trains)).train().requires_grad_()
    objective, optimiser = stage.objective(model, sources), stage.optimiser(parts.parameters())
    schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, lambda step: stage.decay(step / steps))
    batches = _batches(sources.rng, _epoch(stage, sources), stage.batch)
    for step in range(steps):
        terms = objective(next(batches))
        optimiser.zero_grad()
        terms["loss"].backward()
        if not torch.nn.utils.clip_grad_norm_(parts.parameters(), stage.clip).isfinite():
            raise FloatingPointError(f"training diverged at step {step}: a gradient is not finite")
        optimiser.step()
        schedule.step()
        yield {name: term.item() for name, term in terms.items()}
    model.eval()


def _epoch(stage: Stage, sources: Sources) -> int:
    return len(sources.samples) if stage.pictures else BODIES_PER_EPOCH


def _batches(rng: np.random.Generator, count: int, size: int) -> Iterator[np.ndarray]:
    waiting = np.zeros(0, np.int64)
    while True:
        while len(waiting) < size:
            waiting = np.concatenate([waiting, rng.permutation(count)])
        yield waiting[:size]
        waiting = waiting[size:]
