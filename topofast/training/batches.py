"""Where a stage finds its data, and what each step draws.

Sample k of a stage depends on the seed and on k alone, down to its noise. So a run goes on from any
step as if it had never stopped, and it makes no difference how processes share a batch.
"""

import zlib
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from topofast.body.model import Body
from topofast.errors import InputError
from topofast.geometry.crop import network_input
from topofast.pipelines.models import Model
from topofast.training.dataset import Samples
from topofast.training.people.generator import People
from topofast.training.settings import Settings


@dataclass
class Batch:
    """
    Attributes:
        indices: of the samples.
        rngs: a generator for each.
        shared: a generator that is the same in every process.
        show: whether the objective should add a row to `pictures` for each sample.
    """

    indices: np.ndarray
    rngs: list[np.random.Generator]
    shared: np.random.Generator
    device: torch.device
    show: bool = False
    pictures: list[Tensor] = field(default_factory=list)

    def noise(self, *shape: int) -> Tensor:
        """Standard normal, (B, *shape)."""
        values = np.stack([rng.standard_normal(shape, np.float32) for rng in self.rngs])
        return torch.from_numpy(values).to(self.device)


class Batches:
    """The endless sequence of a stage's samples: `pool`, shuffled anew for each epoch."""

    def __init__(self, pool: np.ndarray, seed: int, name: str, device: torch.device) -> None:
        self.pool, self.key, self.device = pool, [seed, zlib.crc32(name.encode())], device
        self._order = lru_cache(2)(lambda epoch: self._rng(0, epoch).permutation(pool))

    def get(self, step: int, size: int, rank: int = 0, processes: int = 1) -> Batch:
        slots = (step * processes + rank) * size + np.arange(size)
        epochs, places = np.divmod(slots, len(self.pool))
        indices = np.array([self._order(e)[place] for e, place in zip(epochs, places, strict=True)])
        return Batch(
            indices, [self._rng(1, k) for k in slots.tolist()], self._rng(2, step), self.device
        )

    def _rng(self, purpose: int, number: int) -> np.random.Generator:
        return np.random.default_rng([*self.key, purpose, number])


@dataclass
class Sources:
    """Prepared samples, or bodies that are generated as they are needed.

    Attributes:
        cache: a folder for what is worth computing only once.
    """

    settings: Settings
    body: Body
    device: torch.device
    cache: Path

    def autocast(self) -> torch.autocast:
        """For the image networks only: bfloat16 would blur a position by millimetres."""
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.settings.mixed)

    @cached_property
    def samples(self) -> Samples:
        if self.settings.samples is None:
            raise InputError("this stage trains on pictures: name a folder from `topofast prepare`")
        return Samples(self.settings.samples)

    @cached_property
    def people(self) -> People:
        return People(self.settings.data, body=self.body, motions=self.settings.motions)

    def pictures(self, model: Model, indices: np.ndarray, *names: str) -> dict[str, Tensor]:
        """Samples with `image` as the networks take it, `mask`, and the named arrays."""
        arrays = self.samples.read(indices, "image", "mask", *names)
        if arrays["mask"].shape[-1] != model.config.size:
            raise InputError(
                f"the samples in {self.settings.samples} are {arrays['mask'].shape[-1]} pixels "
                f"across, and this model takes {model.config.size}; prepare them with its preset"
            )
        if "body" in names and arrays["body"].shape[1] != len(self.body.template):
            raise InputError(
                f"the samples in {self.settings.samples} have bodies of {arrays['body'].shape[1]} "
                f"vertices, and this run's has {len(self.body.template)}; give both the same body"
            )
        arrays = {name: tensor.to(self.device) for name, tensor in arrays.items()}
        arrays["image"] = network_input(arrays["image"], arrays["mask"])
        return arrays

    def bodies(self, model: Model, rngs: list[np.random.Generator], level: int) -> Tensor:
        return self.people.bodies(rngs, model.autoencoder.hierarchy.origins[level]).to(self.device)
