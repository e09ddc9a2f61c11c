"""`topofast prepare` and `topofast train`."""

import os
import time
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Exit, Option

from topofast.cli import options
from topofast.cli.console import console, progress, report

if TYPE_CHECKING:
    from topofast.training.run import Run

Motions = Annotated[Path | None, Option(help="AMASS or BVH files to draw poses from.")]

#: Points near the surface in each sample. An eighth as many again lie far from it.
POINTS = {"small": 3000, "paper": 12000}


def prepare(
    folder: Annotated[Path, Argument(help="Receives the samples. Those it has are kept.")],
    people: Annotated[int, Option(min=1, help="How many to generate.")] = 10000,
    scans: Annotated[Path | None, Option(help="Take this folder's scans instead.")] = None,
    views: Annotated[int | None, Option(min=1, help="Of each: 4, or 36 of a scan.")] = None,
    preset: Annotated[Literal["small", "paper"], Option(help="Which model it is for.")] = "small",
    data: options.Data = None,
    motions: Motions = None,
    body: options.Body = None,
    studio: Annotated[bool, Option(help="Clean pictures from level cameras.")] = False,
    held_out: Annotated[bool, Option(help="Use what training never sees.")] = False,
    workers: Annotated[int, Option(min=1, help="Processes.")] = os.cpu_count() or 1,
    seed: Annotated[int, Option(min=0, help="For all that is random.")] = 0,
) -> None:
    """Make samples to train on, from generated people or from your scans."""
    from topofast.pipelines.models import PRESETS
    from topofast.training import dataset, sheet
    from topofast.training.people.scans import scans_in

    views, people = views or (36 if scans else 4), len(scans_in(scans)) if scans else people
    size, points = PRESETS[preset][1].size, POINTS[preset]
    recipe = dataset.Recipe(data, size, points, views, seed, held_out, body, scans, motions, studio)
    failures = 0
    with progress() as bar:
        for error in bar.track(dataset.prepare(folder, recipe, people, workers), total=people):
            if error:
                report("error", error)
                failures += 1
    if failures < people:
        samples = dataset.Samples(folder)
        sheet.write_sheet(folder / "sheet.png", samples)
        console.print(f"{folder} holds {len(samples)} samples; {folder / 'sheet.png'} shows some")
    if failures:
        raise Exit(1)


def train(
    folder: Annotated[Path, Argument(help="Receives each stage, and then model.safetensors.")],
    config: Annotated[Path | None, Option(help="A TOML file, which options override.")] = None,
    samples: Annotated[Path | None, Option(help="A folder from `topofast prepare`.")] = None,
    stage: Annotated[
        list[str] | None, Option(help="A stage to train. By default, all that FOLDER lacks.")
    ] = None,
    preset: Annotated[Literal["small", "paper"] | None, Option(help="small by default.")] = None,
    data: options.Data = None,
    motions: Motions = None,
    body: options.Body = None,
    steps: Annotated[int | None, Option(min=1, help="Instead of each stage's own.")] = None,
    batch: Annotated[int | None, Option(min=1, help="For each process.")] = None,
    device: Annotated[str | None, Option(help="cpu by default, or cuda.")] = None,
    mixed: Annotated[bool | None, Option(help="Run the image networks in bfloat16.")] = None,
    seed: Annotated[int | None, Option(min=0, help="For all that is random.")] = None,
    pretrained: options.Pretrained = None,
) -> None:
    """Train a model, stage by stage. Run it again to go on; use torchrun for several GPUs."""
    import torch
    import torch.distributed as dist

    from topofast.training.run import Run
    from topofast.training.settings import Schedule, read_settings
    from topofast.training.stages import STAGES

    paths = {"samples": samples, "data": data, "motions": motions, "body": body}
    settings = read_settings(
        config, preset=preset, device=device, mixed=mixed, seed=seed, pretrained=pretrained, **paths
    )
    changes = Schedule(steps=steps, batch=batch).model_dump(exclude_none=True)
    stages = dict.fromkeys(STAGES[settings.preset], Schedule()) | settings.stages
    stages = {name: schedule.model_copy(update=changes) for name, schedule in stages.items()}
    device = options.own_device(settings.device)
    run = Run(folder, settings.model_copy(update={"stages": stages, "device": device}))
    rank, processes = options.share()
    if processes > 1:
        if on_gpu := run.sources.device.type == "cuda":
            torch.cuda.set_device(run.sources.device)
        dist.init_process_group("nccl" if on_gpu else "gloo")
    console.quiet = rank > 0
    try:
        for name, total in {name: run.steps(name) for name in stage or run.missing()}.items():
            _follow(run, name, total)
        if missing := run.missing():
            console.print(f"still to train: {', '.join(missing)}")
        else:
            console.print(f"the model is {run.path('model')}")
    finally:
        console.quiet = False
        if processes > 1:
            dist.destroy_process_group()


def _follow(run: "Run", name: str, total: int) -> None:
    def listed(rows: list[dict[str, float]]) -> str:
        return ", ".join(f"{key} {fmean(row[key] for row in rows):.4g}" for key in rows[0])

    start, recent = time.perf_counter(), []
    with progress() as bar:
        task = bar.add_task(name, total=total)
        for step in run.train(name):
            bar.update(task, completed=step.done)
            recent.append(step.figures)
            if step.validation is not None:
                console.print(
                    f"{name} {step.done}/{total}, {time.perf_counter() - start:.0f} s: "
                    f"{listed(recent)}; validation: {listed([step.validation]) or 'none'}"
                )
                recent.clear()
