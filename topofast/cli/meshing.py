"""`topofast reconstruct` and `topofast register`: a mesh for each input."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Exit, Option

from topofast.cli.console import EXPECTED, console, progress, report
from topofast.errors import InputError

Out = Annotated[
    Path, Option("--out", "-o", help="A .ply, .obj or .glb file, or a folder for .ply files.")
]
Backbone = Annotated[Path | None, Option(help="A folder with DINOv2-small.")]

#: Given an input and a way to announce a stage, returns the result and the seconds of each stage.
Job = Callable[[Path, Callable[[str], None]], tuple[Any, dict[str, float]]]


def reconstruct(
    photos: Annotated[list[Path], Argument(help="Each shows one whole person.")],
    out: Out,
    mask: Annotated[Path | None, Option(help="White on the person. By default, alpha.")] = None,
    height: Annotated[float, Option(help="The person's stature, in metres.")] = 1.75,
    model: Annotated[Path | None, Option(help="A checkpoint. By default, the shipped one.")] = None,
    method: Annotated[Literal["search", "paper"], Option(help="Of registration.")] = "search",
    backbone: Backbone = None,
    device: Annotated[str, Option(help="Such as cpu or cuda.")] = "cpu",
) -> None:
    """Turn photos into clothed meshes that all have the same faces."""
    start = time.perf_counter()
    if mask and len(photos) > 1:
        raise InputError("--mask goes with one photo; give several their masks as alpha")
    targets = _targets(photos, out, [*photos, *filter(None, (mask, model))])
    if len(photos) == 1:  # Loading takes seconds, which a bad file need not wait for.
        from topofast.io.images import read_person

        read_person(photos[0], mask)

    with console.status("loading"):
        from topofast.ops.dispatch import describe_backend
        from topofast.pipelines.reconstruct import Reconstructor

        reconstructor = Reconstructor.load(model, device, backbone=backbone)
    backend = describe_backend(reconstructor.device)
    console.print(f"loaded in {time.perf_counter() - start:.2f} s; backend: {backend}")

    def job(photo: Path, announce: Callable[[str], None]) -> tuple[Any, dict[str, float]]:
        result = reconstructor(photo, mask, height, method=method, on_stage=announce)
        return result, result.timings

    _run(job, photos, targets)


def register(
    scans: Annotated[list[Path], Argument(help="Each is one whole person, in any unit and frame.")],
    out: Out,
    backbone: Backbone = None,
) -> None:
    """Give scans the body's topology, in their own frame and units."""
    targets = _targets(scans, out, scans)

    def job(scan: Path, announce: Callable[[str], None]) -> tuple[Any, dict[str, float]]:
        from topofast.pipelines.scan import register_scan

        announce("registering")
        start = time.perf_counter()
        return register_scan(scan, backbone=backbone), {"in": time.perf_counter() - start}

    _run(job, scans, targets)


def _run(job: Job, sources: list[Path], targets: list[Path]) -> None:
    """One bad input does not stop the others, but makes the exit status 1."""
    failed = False
    with progress() as bar:
        task = bar.add_task("", total=len(sources))
        for source, target in zip(sources, targets, strict=True):
            try:
                result, timings = job(source, lambda stage: bar.update(task, description=stage))
                target.parent.mkdir(parents=True, exist_ok=True)
                result.save(target)
            except EXPECTED as error:
                report("error", error if str(source) in str(error) else f"{source}: {error}")
                failed = True
            else:
                stages = ", ".join(f"{name} {seconds:.2f} s" for name, seconds in timings.items())
                console.print(f"{target}: {len(result.mesh.vertices)} vertices; {stages}")
            bar.advance(task)
    if failed:
        raise Exit(1)


def _targets(sources: list[Path], out: Path, inputs: list[Path]) -> list[Path]:
    """Where each result goes. None lands on another, or on an input."""
    from topofast.io.meshes import SUFFIXES, check_suffix

    if out.is_dir() or not out.suffix or (len(sources) > 1 and out.suffix.lower() not in SUFFIXES):
        targets, taken = [], set()
        for source in sources:
            name, number = source.stem, 1
            while name.casefold() in taken:
                number += 1
                name = f"{source.stem}-{number}"
            taken.add(name.casefold())
            targets.append(out / f"{name}.ply")
    elif len(sources) > 1:
        raise InputError(
            f"{len(sources)} inputs need a folder for their results, not the file {out}"
        )
    else:
        check_suffix(out)
        if not out.parent.is_dir():
            raise InputError(f"cannot write {out}: there is no folder {out.parent}")
        targets = [out]
    if clash := {path.resolve() for path in targets} & {path.resolve() for path in inputs}:
        raise InputError(f"the result would overwrite the input {clash.pop()}")
    return targets
