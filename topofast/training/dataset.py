"""A prepared data set: a folder with one .npz file for each view of each person."""

import multiprocessing
import os
import zlib
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from topofast.body.model import Body
from topofast.errors import InputError, ReconstructionError
from topofast.io.files import read_arrays, reading, require_version, write_arrays
from topofast.training.people.generator import People
from topofast.training.people.scans import Scans, scans_in

FORMAT_VERSION = 1
_KIND = "a training sample"


#: The VALID avatars that are kept for testing.
HELD_OUT_AVATARS = ("MENA_", "White_")


@dataclass(frozen=True)
class Recipe:
    """What to make. Person i depends on the recipe and on i alone.

    Attributes:
        scans: a folder of scans to take as they are, instead of generating people.
        studio: clean pictures from level, distant cameras, instead of snapshots.
    """

    data: Path | None
    size: int
    points: int
    views: int = 3
    seed: int = 0
    held_out: bool = False
    body: Path | None = None
    scans: Path | None = None
    motions: Path | None = None
    studio: bool = False


def prepare(
    folder: Path, recipe: Recipe, people: int, workers: int = 1
) -> Iterator[InputError | ReconstructionError | None]:
    """Makes the people that `folder` still lacks. Yields, for each, the error that stopped it."""
    _sources(folder, recipe)  # A bad data folder fails here, before anything is written.
    folder.mkdir(parents=True, exist_ok=True)
    write = partial(_write_person, folder, recipe)
    if workers == 1:
        yield from map(write, range(people))
        return
    spawn = multiprocessing.get_context("spawn")
    pool = ProcessPoolExecutor(workers, spawn, _use_one_thread)
    try:
        yield from pool.map(write, range(people), chunksize=1 if recipe.scans else 8)
    finally:
        pool.shutdown(cancel_futures=True)


def training_avatars(data: Path, body: Body, fits: Path, texture_size: int) -> Scans:
    paths = sorted(data.glob("valid-avatars/*.glb"))
    paths = [path for path in paths if not path.name.startswith(HELD_OUT_AVATARS)]
    return Scans(data, paths, body, fits, texture_size)


def _use_one_thread() -> None:
    torch.set_num_threads(1)
    os.environ["IGL_NUM_THREADS"] = "1"


@lru_cache(1)
def _sources(folder: Path, recipe: Recipe) -> tuple[People, Scans]:
    body = Body.load(recipe.body)
    options = body, folder / "fits", 2 * recipe.size
    if recipe.scans:
        scans = Scans(recipe.scans, scans_in(recipe.scans), *options)
    elif recipe.data and not recipe.held_out:
        scans = training_avatars(recipe.data, *options)
    else:
        scans = Scans(folder, [], *options)
    return People(recipe.data, recipe.held_out, body, scans, recipe.motions, recipe.studio), scans


def _write_person(
    folder: Path, recipe: Recipe, number: int
) -> InputError | ReconstructionError | None:
    people, scans = _sources(folder, recipe)
    name = "studio-" * recipe.studio + (scans.key(number) if recipe.scans else f"{number:06}")
    stem = f"{'test' if recipe.held_out else 'train'}{recipe.seed}-{name}"
    paths = [folder / f"{stem}-{view}.npz" for view in range(recipe.views)]
    if all(path.exists() for path in paths):
        return None
    rng = np.random.default_rng([recipe.seed, recipe.held_out, zlib.crc32(name.encode())])
    if recipe.scans:
        try:
            scan = scans.get(number)
        except (InputError, ReconstructionError) as error:
            return error
        person = people.posed([scan.layer], scan.shape, scan.pose)
    else:
        person = people.person(rng)
    samples = people.samples(rng, person, recipe.size, recipe.points, recipe.views)
    for path, sample in zip(paths, samples, strict=True):
        write_arrays(path, FORMAT_VERSION, sample)
    return None


class Samples:
    """Reads batches from a prepared folder."""

    def __init__(self, folder: Path) -> None:
        self.paths = sorted(folder.glob("[!.]*.npz"))
        if not self.paths:
            raise InputError(f"{folder} holds no samples; make some with `topofast prepare`")

    def __len__(self) -> int:
        return len(self.paths)

    def split(self, most: int) -> tuple[np.ndarray, np.ndarray]:
        """Indices to train on, and up to `most` of other people, if any can be spared."""
        _, person = np.unique([p.stem.rpartition("-")[0] for p in self.paths], return_inverse=True)
        people = np.random.default_rng(0).permutation(person.max() + 1)
        spared = people[: min(len(people) // 20, most * len(people) // len(person) + 1)]
        held = np.isin(person, spared)
        return np.flatnonzero(~held), np.flatnonzero(held)[:most]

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
