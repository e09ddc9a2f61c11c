"""Whole features, through the API and the command line, at their usual size and at ten times."""

import subprocess
import sys
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import topofast
from topofast import Mesh, Subdivision, Topology, metrics
from topofast.avatar.template import template_of
from topofast.io.meshes import write_mesh

EXAMPLES = Path(__file__).parents[1] / "examples"
SIZES = pytest.mark.parametrize("large", [False, True], ids=["usual", "large"])


@pytest.fixture
def contender():
    return "native"


@pytest.fixture
def device():
    return torch.device("cpu")


@cache
def model():
    return topofast.Reconstructor.load()


@cache
def result():
    return model()(EXAMPLES / "person.png")


def command(*arguments):
    arguments = [sys.executable, "-m", "topofast", *map(str, arguments)]
    return lambda: subprocess.run(arguments, capture_output=True, text=True)


def succeeded(process):
    assert process.returncode == 0, process.stderr


def is_the_example(found):
    assert (found.mesh.vertices - result().mesh.vertices).norm(dim=1).mean() < 0.08


def photo(folder, large, masked):
    person = Image.open(EXAMPLES / "person.png").resize((4900, 4900) if large else (1550, 1550))
    if not masked:
        person = Image.alpha_composite(Image.new("RGBA", person.size, "gainsboro"), person).convert(
            "RGB"
        )
    person.save(path := folder / ("a.png" if masked else "a.jpg"), compress_level=1)
    return (
        path,
        f"{person.width**2 / 1e6:.2g} megapixels, {'with alpha' if masked else 'without a mask'}",
    )


@SIZES
@pytest.mark.parametrize("masked", [True, False])
def test_a_photo(race, tmp_path, large, masked):
    (path, name), reconstruct = photo(tmp_path, large, masked), model()
    reconstruct(path)
    race(
        f"Reconstructor, {name}",
        lambda: reconstruct(path),
        is_the_example,
        limit=None if large else 1.5,
    )


@SIZES
@pytest.mark.parametrize("masked", [True, False])
def test_a_photo_from_cold(race, tmp_path, large, masked):
    path, name = photo(tmp_path, large, masked)
    race(
        f"topofast reconstruct, {name}",
        command("reconstruct", path, "-o", tmp_path / "a.glb"),
        succeeded,
        limit=10,
    )


def scan(folder, large):
    mesh = result().mesh
    for _ in range(2 * large):
        mesh = Subdivision(Topology(mesh.faces))(mesh)
    write_mesh(
        path := folder / "scan.ply",
        Mesh(100 * mesh.vertices, mesh.faces),
        (mesh.vertices * 99).byte(),
    )
    return path, f"{len(mesh.faces):,} faces"


@SIZES
def test_a_scan(race, tmp_path, large):
    def fits(found):
        assert (
            metrics.outer_chamfer(Mesh(found.mesh.vertices / 100, found.mesh.faces), result().mesh)
            < 0.004
        )

    path, name = scan(tmp_path, large)
    race(f"register_scan, {name}", lambda: topofast.register_scan(path), fits)


@SIZES
def test_a_scan_from_cold(race, tmp_path, large):
    path, name = scan(tmp_path, large)
    race(
        f"topofast register, {name}",
        command("register", path, "-o", tmp_path / "a.ply"),
        succeeded,
        limit=10,
    )


@pytest.mark.parametrize(("size", "first"), [(1024, True), (1024, False), (3200, False)])
def test_rig_texture_and_export(race, tmp_path, size, first):
    def export():
        if first:
            template_of.cache_clear()
        result().make_avatar(size).save(tmp_path / "a.glb")

    def written(_):
        assert (tmp_path / "a.glb").stat().st_size > 4e6

    export()
    case = f"rig, {size} px texture and GLB" + ", for a body's first avatar" * first
    race(case, export, written, limit=1 if size == 1024 else None)


@pytest.mark.parametrize("frames", [100, 1000])
def test_posing(race, frames):
    def moved(mesh):
        assert mesh.vertices.shape == (frames, 53386, 3)

    avatar, poses = result().avatar, 0.3 * torch.randn(frames, 55, 3)
    race(f"Avatar.pose, {frames:,} frames", lambda: avatar.pose(poses), moved, limit=frames / 200)


@pytest.mark.parametrize(("suffix", "loops"), [("glb", 10), ("glb", 100), ("gif", 1)])
def test_animating_from_cold(race, tmp_path, suffix, loops):
    wave = {
        name: np.tile(x, (loops, 1)) if x.ndim else x
        for name, x in np.load(EXAMPLES / "wave.npz").items()
    }
    np.savez(motion := tmp_path / "motion.npz", **wave)
    result().save(avatar := tmp_path / "avatar.npz")
    case = f"topofast animate, {len(wave['poses']):,} frames to .{suffix}"
    race(case, command("animate", avatar, motion, "-o", tmp_path / f"a.{suffix}"), succeeded)


def test_help(race):
    race("topofast --help", command("--help"), succeeded, limit=0.5)
