"""A prepared data set: a folder with one .npz file for each view of each person."""

import multiprocessing
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from topofast.errors import InputError
from topofast.io.files import read_arrays, reading, require_version, writing
from topofast.training.people.generator import People

FORMAT_VERSION = 1
_KIND = "a training sample"


@dataclass(frozen=True)
class Recipe:
    """What to generate. Person i depends on the recipe and on i alone."""

    data: Path | None
    size: int
    points: int
    views: int = 3
    seed: int = 0
    held_out: bool = False


def prepare(folder: Path, recipe: Recipe, people: int, workers: int = 1) -> Iterator[int]:
    """Generates the people that `folder` still lacks, and yields each one's number when done."""
    _people(recipe)  # A bad data folder fails here, before anything is written.
    folder.mkdir(parents=True, exist_ok=True)
    write = partial(_write_person, folder, recipe)
    if workers == 1:
        yield from map(write, range(people))
        return
    spawn = multiprocessing.get_context("spawn")
    pool = ProcessPoolExecutor(workers, spawn, torch.set_num_threads, (1,))
    try:
        yield from pool.map(write, range(people), chunksize=8)
    finally:
        pool.shutdown(cancel_futures=True)


@cache
def _people(recipe: Recipe) -> People:
    return People(recipe.data, recipe.held_out)


def _write_person(folder: Path, recipe: Recipe, number: int) -> int:
    stem = f"{'test' if recipe.held_out else 'train'}{recipe.seed}-{number:06}"
    paths = [folder / f"{stem}-{view}.npz" for view in range(recipe.views)]
    if not all(path.exists() for path in paths):
        rng = np.random.default_rng([recipe.seed, recipe.held_out, number])
        samples = _people(recipe).samples(rng, recipe.size, recipe.points, recipe.views)
        for path, sample in zip(paths, samples, strict=True):
            with writing(path) as scratch:
                np.savez_compressed(
                    scratch, allow_pickle=False, format_version=FORMAT_VERSION, **sample
                )
    return number


class Samples:
    """Reads batches from a prepared folder."""

    def __init__(self, folder: Path) -> None:
        self.paths = sorted(folder.glob("[!.]*.npz"))
        if not self.paths:
            raise InputError(f"{folder} holds no samples; make some with `topofast prepare`")

    def __len__(self) -> int:
        return len(self.paths)

    def read(self, indices: Sequence[int] | np.ndarray, *names: str) -> dict[str, Tensor]:
        """The named arrays of some samples, stacked, with floating-point ones in float32."""
        samples = []
        for index in indices:
            path = self.paths[index]
            arrays = read_arrays(path, _KIND, "format_version", *names)
            with reading(path, _KIND):
                require_version(path, arrays["format_version"], FORMAT_VERSION)
                samples.append([torch.from_numpy(arrays[name]) for name in names])
                if any(a.shape != b.shape for a, b in zip(samples[0], samples[-1], strict=True)):
                    raise ValueError(f"its sizes differ from those of {self.paths[indices[0]]}")
        stacks = map(torch.stack, zip(*samples, strict=True))
        return {
            name: stack.float() if stack.is_floating_point() else stack
            for name, stack in zip(names, stacks, strict=True)
        }
