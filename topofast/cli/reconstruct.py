"""`topofast reconstruct`."""

import time
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from topofast.cli.console import EXPECTED, console, progress, report
from topofast.errors import InputError


def reconstruct(
    photos: Annotated[list[Path], Argument(help="Each shows one whole person.")],
    out: Annotated[
        Path, Option("--out", "-o", help="A .ply, .obj or .glb file, or a folder for .ply files.")
    ],
    mask: Annotated[Path | None, Option(help="White on the person. By default, alpha.")] = None,
    height: Annotated[float, Option(help="The person's stature, in metres.")] = 1.75,
    model: Annotated[Path | None, Option(help="A checkpoint. By default, the shipped one.")] = None,
    backbone: Annotated[Path | None, Option(help="A folder with DINOv2-small.")] = None,
    device: Annotated[str, Option(help="Such as cpu or cuda.")] = "cpu",
) -> None:
    """Turn photos into clothed meshes that all have the same faces."""
    if mask and len(photos) > 1:
        raise InputError("--mask goes with one photo; give several their masks as alpha")
    start, failed = time.perf_counter(), False
    with progress() as bar:
        task = bar.add_task("loading", total=len(photos))
        targets = _targets(photos, out, [*photos, *filter(None, (mask, model))])
        if len(photos) == 1:  # Loading takes seconds, which a bad file need not wait for.
            from topofast.io.images import read_person

            read_person(photos[0], mask)

        from topofast.ops.dispatch import describe_backend
        from topofast.pipelines.reconstruct import Reconstructor

        reconstructor = Reconstructor.load(model, device, backbone=backbone)
        backend = describe_backend(reconstructor.device)
        console.print(f"loaded in {time.perf_counter() - start:.2f} s; backend: {backend}")
        for photo, target in zip(photos, targets, strict=True):
            try:
                result = reconstructor(
                    photo, mask, height, on_stage=lambda name: bar.update(task, description=name)
                )
                if target != out:
                    out.mkdir(parents=True, exist_ok=True)
                result.save(target)
            except EXPECTED as error:
                report("error", error if str(photo) in str(error) else f"{photo}: {error}")
                failed = True
            else:
                stages = ", ".join(
                    f"{name} {seconds:.2f} s" for name, seconds in result.timings.items()
                )
                console.print(f"{target}: {len(result.mesh.vertices)} vertices; {stages}")
            bar.advance(task)
    if failed:
        raise Exit(1)


def _targets(photos: list[Path], out: Path, inputs: list[Path]) -> list[Path]:
    """Where each result goes. None lands on another, or on an input."""
    from topofast.io.meshes import SUFFIXES, check_suffix

    if out.is_dir() or not out.suffix or (len(photos) > 1 and out.suffix.lower() not in SUFFIXES):
        targets, taken = [], set()
        for photo in photos:
            name, number = photo.stem, 1
            while name.casefold() in taken:
                number += 1
                name = f"{photo.stem}-{number}"
            taken.add(name.casefold())
            targets.append(out / f"{name}.ply")
    elif len(photos) > 1:
        raise InputError(
            f"{len(photos)} photos need a folder for their results, not the file {out}"
        )
    else:
        check_suffix(out)
        if not out.parent.is_dir():
            raise InputError(f"cannot write {out}: there is no folder {out.parent}")
        targets = [out]
    if clash := {path.resolve() for path in targets} & {path.resolve() for path in inputs}:
        raise InputError(f"the result would overwrite the input {clash.pop()}")
    return targets
