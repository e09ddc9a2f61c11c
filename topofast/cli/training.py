"""`topofast prepare` and `topofast train`."""

import os
import time
from pathlib import Path
from statistics import fmean
from typing import Annotated, Literal

from typer import Argument, Option

from topofast.cli.console import console, progress

Preset = Annotated[Literal["small", "paper"], Option(help="Which model it is for.")]
Data = Annotated[
    Path | None, Option(help="A folder with makehuman-assets, cmu-mocap and backgrounds.")
]
Seed = Annotated[int, Option(min=0, help="For all that is random.")]

#: Points near the surface in each sample. An eighth as many again lie far from it.
POINTS = {"small": 4000, "paper": 12000}
REPORTS = 40


def prepare(
    folder: Annotated[Path, Argument(help="Receives the samples. Those it has are kept.")],
    people: Annotated[int, Option(min=1, help="Each is rendered three times.")] = 12000,
    preset: Preset = "small",
    data: Data = None,
    held_out: Annotated[bool, Option(help="Use the clips that training never sees.")] = False,
    workers: Annotated[int, Option(min=1, help="Processes.")] = os.cpu_count() or 1,
    seed: Seed = 0,
) -> None:
    """Generate dressed, posed and rendered people to train on."""
    from topofast.pipelines.models import PRESETS
    from topofast.training import dataset

    size = PRESETS[preset][1].size
    recipe = dataset.Recipe(data, size, POINTS[preset], seed=seed, held_out=held_out)
    with progress() as bar:
        for _ in bar.track(dataset.prepare(folder, recipe, people, workers), total=people):
            pass
    console.print(f"{folder} holds {people} people in {people * recipe.views} samples")


def train(
    folder: Annotated[Path, Argument(help="Receives each stage, and then model.safetensors.")],
    samples: Annotated[Path | None, Option(help="A folder from `topofast prepare`.")] = None,
    stage: Annotated[
        list[str] | None, Option(help="A stage to train. By default, all that FOLDER lacks.")
    ] = None,
    preset: Preset = "small",
    data: Data = None,
    steps: Annotated[int | None, Option(min=1, help="Instead of each stage's own.")] = None,
    device: Annotated[str, Option(help="Such as cpu or cuda.")] = "cpu",
    mixed: Annotated[bool, Option(help="Run the image networks in bfloat16.")] = False,
    seed: Seed = 0,
) -> None:
    """Train a model, stage by stage."""
    from topofast.ops.checks import as_device
    from topofast.training.run import Run

    run = Run(folder, preset, samples, data, as_device(device), mixed, seed)
    plan = {name: run.steps(name) for name in stage or run.missing()}
    for name, scheduled in plan.items():
        total, start, recent = steps or scheduled, time.perf_counter(), []
        with progress() as bar:
            task = bar.add_task(name, total=total)
            for step, figures in enumerate(run.train(name, total), start=1):
                bar.advance(task)
                recent.append(figures)
                if step == total or len(recent) * REPORTS >= total:
                    means = (f"{key} {fmean(f[key] for f in recent):.4g}" for key in figures)
                    elapsed = time.perf_counter() - start
                    console.print(f"{name} {step}/{total}, {elapsed:.0f} s: {', '.join(means)}")
                    recent.clear()
    if missing := run.missing():
        console.print(f"still to train: {', '.join(missing)}")
    else:
        console.print(f"the model is {run.path('model')}")
