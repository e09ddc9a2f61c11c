"""A training run: a folder with the result of each stage, and the model that they add up to."""

import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

from topofast.body.model import Body
from topofast.errors import InputError
from topofast.pipelines.models import PRESETS, Model, load_model
from topofast.training.objectives import Sources
from topofast.training.stages import STAGES, run_stage, step_count


class Run:
    """Stages that do not depend on each other may train at once, in separate processes.

    Args:
        folder: receives `<stage>.safetensors`, and `model.safetensors` once all stages are there.
        samples: a prepared data set.
        data: the generator's folder, for the stages that draw fresh bodies.
        mixed: run the image networks in bfloat16.
    """

    def __init__(
        self,
        folder: Path,
        preset: str,
        samples: Path | None = None,
        data: Path | None = None,
        device: torch.device | str = "cpu",
        mixed: bool = False,
        seed: int = 0,
    ) -> None:
        self.folder, self.preset, self.seed = folder, preset, seed
        self.stages = STAGES[preset]
        self.sources = Sources(samples, data, np.random.default_rng(), torch.device(device), mixed)
        self.body = Body.load()

    def path(self, stage: str) -> Path:
        return self.folder / f"{stage}.safetensors"

    def missing(self) -> list[str]:
        return [name for name in self.stages if not self.path(name).exists()]

    def steps(self, name: str) -> int:
        """How many steps the stage's schedule has."""
        self._require(name)
        return step_count(self.stages[name], self.sources)

    def train(self, name: str, steps: int) -> Iterator[dict[str, float]]:
        """Trains a stage, from its earlier result if there is one. Yields each step's figures."""
        self._require(name)
        stage = self.stages[name]
        if waiting := [other for other in stage.after if other in self.missing()]:
            raise InputError(
                f"the stage {name} builds on {' and '.join(waiting)}: train that first"
            )
        self.folder.mkdir(parents=True, exist_ok=True)
        model = self.model()
        self.sources.rng = np.random.default_rng([self.seed, zlib.crc32(name.encode())])
        yield from run_stage(model, stage, self.sources, steps)
        model.save(self.path(name))
        if not self.missing():
            self.model().save(self.path("model"), half=self.preset == "small")

    def model(self) -> Model:
        """The model with every finished stage's parts in it, and the others as initialised."""
        done = {
            name: load_model(self.path(name), self.body)
            for name in self.stages
            if name not in self.missing()
        }
        for name, other in done.items():
            if other.preset != self.preset:
                raise InputError(f"{self.path(name)} is of the preset {other.preset}")
        if not done:
            model_type, config_type = PRESETS[self.preset]
            torch.manual_seed(self.seed)
            return model_type(config_type(), self.body)
        model = next(iter(done.values()))
        for name, other in done.items():
            for part in self.stages[name].trains:
                setattr(model, part, other.get_submodule(part))
        return model

    def _require(self, name: str) -> None:
        if name not in self.stages:
            raise InputError(
                f"the preset {self.preset} has no stage {name!r}; it has {', '.join(self.stages)}"
            )
