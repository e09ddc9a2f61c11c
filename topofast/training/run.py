"""A training run: a folder with the result of each stage, and the model that they add up to."""

import math
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

from topofast.body.model import Body
from topofast.errors import InputError
from topofast.ops.checks import as_device
from topofast.pipelines.models import PRESETS, Model, load_model
from topofast.training.batches import Sources
from topofast.training.settings import Schedule, Settings, checked
from topofast.training.stages import STAGES, Stage
from topofast.training.trainer import Trainer, pools, process


@dataclass(frozen=True)
class Report:
    """After a step. Only steps that are saved are validated."""

    done: int
    figures: dict[str, float]
    validation: dict[str, float] | None


class Run:
    """Stages that do not depend on each other may train at once, in separate commands.

    Args:
        folder: receives `<stage>.safetensors`, `model.safetensors` once all stages are there, and
            `logs`. Under torchrun every process must see it.
    """

    def __init__(self, folder: Path, settings: Settings) -> None:
        self.folder, self.settings = folder, settings
        self.stages = STAGES[settings.preset]
        for name in settings.stages:
            self._stage(name)
        self.body, device = Body.load(settings.body), as_device(settings.device)
        self.sources = Sources(settings, Body.load(settings.body), device, folder / "cache")
        self._model_type, config_type = PRESETS[settings.preset]
        config = checked(config_type, settings.model, "the model's settings")
        if unknown := set(settings.model) - set(asdict(config)):
            raise InputError(f"the preset {settings.preset} has no setting {unknown.pop()!r}")
        self.config: Any = config

    def path(self, name: str) -> Path:
        return self.folder / f"{name}.safetensors"

    def missing(self) -> list[str]:
        return [name for name in self.stages if not self.path(name).exists()]

    def steps(self, name: str) -> int:
        """How many steps the stage's schedule has."""
        stage = self._stage(name)
        samples = stage.epochs * len(pools(stage, self.sources)[0])
        given = self.settings.stages.get(name, Schedule()).steps
        return given or math.ceil(samples / (stage.batch * process()[1]))

    def train(self, name: str) -> Iterator[Report]:
        """Trains a stage: on from where it was stopped, or else from its result if it has one."""
        from torch.utils.tensorboard import SummaryWriter

        stage, first = self._stage(name), process()[0] == 0
        if waiting := [other for other in stage.after if other in self.missing()]:
            raise InputError(
                f"the stage {name} builds on {' and '.join(waiting)}: train that first"
            )
        model, progress = self.model(), self.path(f"{name}.progress")
        trainer = Trainer(model, name, stage, self.sources, self.steps(name))
        if progress.exists():
            trainer.restore(progress)
        with ExitStack() as stack:
            if first:  # Steps that were logged but not saved are about to be taken again.
                place = str(self.folder / "logs" / name)
                log = stack.enter_context(SummaryWriter(place, purge_step=trainer.done + 1))
            while trainer.done < trainer.steps:
                figures, validation = trainer.step(), None
                if first:
                    if (
                        trainer.done % self.settings.save_every == 0
                        or trainer.done == trainer.steps
                    ):
                        trainer.save(progress)
                        validation, pictures = trainer.validate()
                        for index, row in enumerate(pictures):
                            log.add_images(
                                f"picture/{index}", (row / 2 + 0.5).clamp(0, 1), trainer.done
                            )
                    for part, values in (("training", figures), ("validation", validation or {})):
                        for key, value in values.items():
                            log.add_scalar(f"{key}/{part}", value, trainer.done)
                yield Report(trainer.done, figures, validation)
        if first:
            model.save(self.path(name))
            progress.unlink(missing_ok=True)
            if not self.missing():
                self.model().save(self.path("model"), half=self.settings.preset == "small")
        if dist.is_initialized():
            dist.barrier()

    def model(self) -> Model:
        """The model with every finished stage's parts in it, and the others as initialised.

        Stages may come from runs with other settings, if their own parts have the same sizes.
        """
        finished = (name for name in self.stages if name not in self.missing())
        done = {name: load_model(self.path(name), self.body) for name in finished}
        hierarchy = done["autoencoder"].autoencoder.hierarchy if "autoencoder" in done else None
        with torch.random.fork_rng([]):
            torch.manual_seed(self.settings.seed)
            model = self._model_type(self.config, self.body, hierarchy)
        model.pretrained = self.settings.pretrained
        for name, other in done.items():
            try:
                for part in self.stages[name].trains:
                    model.get_submodule(part).load_state_dict(
                        other.get_submodule(part).state_dict()
                    )
            except (AttributeError, RuntimeError) as error:
                raise InputError(
                    f"{self.path(name)} was trained with another preset, or other sizes"
                ) from error
        return model

    def _stage(self, name: str) -> Stage:
        if name not in self.stages:
            raise InputError(
                f"the preset {self.settings.preset} has no stage {name!r}; "
                f"it has {', '.join(self.stages)}"
            )
        changes = self.settings.stages.get(name, Schedule())
        return replace(
            self.stages[name], **changes.model_dump(exclude_none=True, exclude={"steps"})
        )
