"""One result for each input: where they go, and what happens when one fails."""

import time
import warnings
from collections.abc import Callable, Iterable, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any

from typer import Exit

from topofast.cli import options
from topofast.cli.console import EXPECTED, console, progress, report
from topofast.errors import InputError

_SUFFIXES = (".glb", ".obj", ".ply", ".npz")

#: Given an input and a way to announce a stage, returns the result and the seconds of each stage.
Work = Callable[[Path, Callable[[str], None]], tuple[Any, dict[str, float]]]
#: An input, and the files that are written for it.
Job = tuple[Path, list[Path]]


def expanded(paths: list[Path], suffixes: Sequence[str]) -> list[Path]:
    """The paths, with each folder replaced by its files of these kinds."""
    files = []
    for path in paths:
        found = [path]
        if path.is_dir():
            found = sorted(file for file in path.glob("[!.]*") if file.suffix.lower() in suffixes)
        if not found:
            raise InputError(f"the folder {path} has no file that ends in {', '.join(suffixes)}")
        files += found
    return files


def plan(
    sources: list[Path], out: Path, suffix: str, preview: bool, inputs: list[Path | None]
) -> list[Job]:
    """No result lands on another, or on an input."""
    if out.is_dir() or not out.suffix or (len(sources) > 1 and out.suffix.lower() not in _SUFFIXES):
        targets, taken = [], set()
        for source in sources:
            name, number = source.stem, 1
            while name.casefold() in taken:
                number += 1
                name = f"{source.stem}-{number}"
            taken.add(name.casefold())
            targets.append(out / f"{name}.{suffix}")
    elif len(sources) > 1:
        raise InputError(
            f"{len(sources)} inputs need a folder for their results, not the file {out}"
        )
    else:
        check_output(out, _SUFFIXES, [])
        targets = [out]
    from topofast.io.files import companions

    files = [[target, target.with_suffix(".preview.png")][: 1 + preview] for target in targets]
    beside = [
        file for target in targets if target.suffix.lower() == ".obj" for file in companions(target)
    ]
    _spare(inputs, [*(file for some in files for file in some), *beside])
    return list(zip(sources, files, strict=True))


def check_output(out: Path, suffixes: Sequence[str], inputs: list[Path | None]) -> None:
    from topofast.io.files import check_suffix

    check_suffix(out, suffixes)
    if not out.parent.is_dir():
        raise InputError(f"cannot write {out}: there is no folder {out.parent}")
    _spare(inputs, [out])


def check_archives(*paths: Path | None) -> None:
    """Refuses those that would expand past the limit, without the wait for torch."""
    from topofast.io.files import reading, require_modest_archive

    for path in filter(None, paths):
        with reading(path, "an input"):
            require_modest_archive(path)


def run(work: Work, jobs: list[Job]) -> None:
    """One bad input does not stop the others, but makes the exit status 1."""
    (rank, processes), failed = options.share(), False
    jobs = jobs[rank::processes]
    with progress() as bar:
        task = bar.add_task("", total=len(jobs))
        for source, targets in jobs:

            def tell(kind: str, message: object, source: Path = source) -> None:
                report(kind, message if str(source) in str(message) else f"{source}: {message}")

            try:
                with warnings.catch_warnings():  # Python would show each only for the first input.
                    warnings.filterwarnings("always", category=UserWarning)
                    warnings.showwarning = lambda message, *_, **__: tell("warning", message)
                    result, timings = work(
                        source, lambda stage: bar.update(task, description=stage)
                    )
                start = time.perf_counter()
                targets[0].parent.mkdir(parents=True, exist_ok=True)
                for target in targets:
                    result.save(target)
                timings["saving"] = time.perf_counter() - start
            except EXPECTED as error:
                tell("error", str(error) or "out of memory")
                failed = True
            else:
                stages = ", ".join(f"{name} {seconds:.2f} s" for name, seconds in timings.items())
                console.print(f"{targets[0]}: {len(result.mesh.vertices)} vertices; {stages}")
            bar.advance(task)
    if processes > 1:  # torchrun kills the other processes as soon as one exits with an error.
        import torch.distributed as dist

        dist.init_process_group("gloo", timeout=timedelta(days=30))
        dist.barrier()
        dist.destroy_process_group()
    if failed:
        raise Exit(1)


def _spare(inputs: Iterable[Path | None], outputs: Iterable[Path]) -> None:
    if clash := {path.resolve() for path in outputs} & {path.resolve() for path in inputs if path}:
        raise InputError(f"the result would overwrite the input {clash.pop()}")
