import json
import os
import shutil
import subprocess
import sys

import pytest
import trimesh

from tests.pipelines.test_reconstruct import EXAMPLE


def topofast(*arguments, **environment):
    command = [sys.executable, "-m", "topofast", *map(str, arguments)]
    return subprocess.run(
        command, capture_output=True, text=True, env={**os.environ, **environment}
    )


def test_help_does_not_import_torch():
    result = topofast("--help", PYTHONPROFILEIMPORTTIME="1")
    assert "reconstruct" in result.stdout
    assert "typer" in result.stderr
    assert "torch" not in result.stderr


def test_reconstruct_reports_its_backend_and_stages(tmp_path):
    result = topofast("reconstruct", EXAMPLE, "--height", 1.6, "-o", tmp_path / "a b.obj")
    assert (result.returncode, result.stdout) == (0, "")
    assert "backend: native" in result.stderr
    assert "registration" in result.stderr
    assert trimesh.load_mesh(tmp_path / "a b.obj").extents[1] == pytest.approx(1.6, abs=0.1)


def test_a_batch_goes_on_past_a_bad_file_and_overwrites_nothing(tmp_path):
    (bad := tmp_path / "[bold]bad.png").write_text("text")
    twin = shutil.copy(EXAMPLE, tmp_path)
    result = topofast("reconstruct", EXAMPLE, bad, twin, "-o", tmp_path / "out")
    assert result.returncode == 1
    assert f"error: cannot read {bad}" in result.stderr
    assert sorted(p.name for p in (tmp_path / "out").iterdir()) == ["person-2.ply", "person.ply"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["reconstruct", "{}/none.png", "-o", "{}/a.ply"], "No such file"),
        (["reconstruct", EXAMPLE, "-o", "{}/a.stl"], ".ply, .obj, .glb"),
        (["reconstruct", EXAMPLE, "-o", "{}/no/a.ply"], "no folder"),
        (["reconstruct", EXAMPLE, EXAMPLE, "-o", "{}/a.ply"], "need a folder"),
        (["reconstruct", "{}/a.ply", "-o", "{}/a.ply"], "overwrite"),
        (["train", "{}/run"], "topofast prepare"),
    ],
)
def test_bad_input_is_one_line_and_no_output(tmp_path, arguments, cause):
    result = topofast(*(str(argument).replace("{}", str(tmp_path)) for argument in arguments))
    assert result.returncode == 1
    (line,) = result.stderr.splitlines()
    assert line.startswith("error: ")
    assert cause in line
    assert not list(tmp_path.iterdir())


def test_prepare_and_train(tmp_path):
    assert topofast("prepare", tmp_path / "people", "--people", 1, "--workers", 1).returncode == 0
    result = topofast(
        "train",
        tmp_path / "run",
        "--samples",
        tmp_path / "people",
        "--stage",
        "normals",
        "--steps",
        1,
    )
    assert "still to train: autoencoder" in result.stderr
    assert (tmp_path / "run/normals.safetensors").exists()


def test_doctor():
    found = json.loads(topofast("doctor", "--json", TOPOFAST_ISA="baseline").stdout)
    cpu = found["devices"]["cpu"]
    assert (found["ok"], cpu["backend"], cpu["kernels"]) == (True, "native", "baseline")
    assert 0 < max(cpu["errors"].values()) < 1e-5


def test_doctor_says_why_a_stale_extension_is_not_used(tmp_path):
    (tmp_path / "_topofast.py").write_text("source_digest = 'other'")
    result = topofast("doctor", PYTHONPATH=str(tmp_path))
    assert "cpu: reference, because the extension was built from other sources" in result.stdout


def test_register_answers_in_the_scans_units_and_writes_nothing_for_a_box(body, tmp_path):
    trimesh.Trimesh(100 * body().vertices + 500, body.faces).export(tmp_path / "person.stl")
    trimesh.creation.box().export(tmp_path / "box.obj")
    result = topofast(
        "register", tmp_path / "box.obj", tmp_path / "person.stl", "-o", tmp_path / "out"
    )
    assert result.returncode == 1
    assert "box.obj: the scan does not look like one whole person" in result.stderr
    (written,) = (tmp_path / "out").iterdir()
    found, expected = (
        trimesh.load_mesh(path).bounds for path in (written, tmp_path / "person.stl")
    )
    assert found == pytest.approx(expected, abs=3)
