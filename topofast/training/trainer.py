"""The steps of one stage, in one process or under torchrun."""

from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from topofast.io.checkpoint import read_checkpoint, write_checkpoint
from topofast.io.files import reading
from topofast.pipelines.models import Model
from topofast.training.batches import Batch, Batches, Sources
from topofast.training.objectives import Objective
from topofast.training.stages import BODIES_PER_EPOCH, Stage

VALIDATION_SAMPLES = 192


def process() -> tuple[int, int]:
    """This process's rank, and how many there are."""
    return (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)


def pools(stage: Stage, sources: Sources) -> tuple[np.ndarray, np.ndarray]:
    """The indices of the samples to train on, and of those to validate on."""
    if stage.pictures:
        return sources.samples.split(VALIDATION_SAMPLES)
    return np.arange(BODIES_PER_EPOCH), np.arange(VALIDATION_SAMPLES)


class _Loss(nn.Module):
    """An objective, as the module that DistributedDataParallel wants."""

    def __init__(self, parts: nn.Module, objective: Objective) -> None:
        super().__init__()
        self.parts, self.objective = parts, objective

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        return self.objective(batch)


class Trainer:
    """Trains `model` in place.

    Attributes:
        done: how many of its `steps` it has taken.
    """

    def __init__(self, model: Model, name: str, stage: Stage, sources: Sources, steps: int) -> None:
        self.stage, self.sources, self.steps, self.done = stage, sources, steps, 0
        model.to(sources.device).requires_grad_(False)
        self.parts = nn.ModuleDict({part: model.get_submodule(part) for part in stage.trains})
        self.objective = stage.objective(model, sources)
        self.loss: nn.Module = _Loss(self.parts.requires_grad_(), self.objective)
        if dist.is_initialized():
            self.loss = DistributedDataParallel(self.loss)
        self.optimisers = stage.optimisers(self.parts)
        self.training, self.validation = (
            Batches(pool, sources.settings.seed, key, sources.device)
            for pool, key in zip(pools(stage, sources), (name, "validation"), strict=True)
        )

    def step(self) -> dict[str, float]:
        """Takes one. Returns its figures, over this process's share of the batch."""
        terms = self.loss(self.training.get(self.done, self.stage.batch, *process()))
        self.parts.zero_grad()
        terms["loss"].backward()
        if not nn.utils.clip_grad_norm_(self.parts.parameters(), self.stage.clip).isfinite():
            raise FloatingPointError(
                f"training diverged at step {self.done}: a gradient is not finite"
            )
        for optimiser in self.optimisers:
            for group in optimiser.param_groups:
                group["lr"] = self.stage.rate * self.stage.decay(self.done / self.steps)
            with self.sources.autocast():
                optimiser.step()
        self.done += 1
        return {name: term.item() for name, term in terms.items()}

    @torch.no_grad()
    def validate(self) -> tuple[dict[str, float], list[Tensor]]:
        """Figures and pictures on samples that it never trains on, if there are enough for that."""
        count = len(self.validation.pool)
        size = min(self.stage.batch, 8, count)
        batches = [self.validation.get(step, size) for step in range(count // max(size, 1))]
        if not batches:
            return {}, []
        batches[0].show = True
        rows = [self.objective(batch) for batch in batches]
        means = {name: float(np.mean([row[name].item() for row in rows])) for name in rows[0]}
        return means, batches[0].pictures

    def save(self, path: Path) -> None:
        """Writes all that the remaining steps depend on."""
        tensors = {f"parts.{name}": tensor for name, tensor in self.parts.state_dict().items()}
        for which, optimiser in enumerate(self.optimisers):
            for index, state in optimiser.state_dict()["state"].items():
                tensors |= {f"{which}.{index}.{key}": value for key, value in state.items()}
        write_checkpoint(path, tensors, {"done": self.done})

    def restore(self, path: Path) -> None:
        tensors, about = read_checkpoint(path)
        with reading(path, "this stage's progress"):
            self.parts.load_state_dict(
                {k: tensors.pop(f"parts.{k}") for k in self.parts.state_dict()}
            )
            states = [optimiser.state_dict() for optimiser in self.optimisers]
            for name, tensor in tensors.items():
                which, index, key = name.split(".")
                states[int(which)]["state"].setdefault(int(index), {})[key] = tensor
            for optimiser, state in zip(self.optimisers, states, strict=True):
                optimiser.load_state_dict(state)
            self.done = about["done"]
