import json
import os
import shutil
import subprocess
import sys
import zipfile

import pytest
import trimesh
from PIL import Image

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


def test_a_cut_out_photo_waits_for_no_slow_import(tmp_path):
    result = topofast("reconstruct", EXAMPLE, "-o", tmp_path / "a.glb", PYTHONPROFILEIMPORTTIME="1")
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert (result.returncode, "torch" in imported) == (0, True)
    assert not imported & {"transformers", "torch._dynamo", "sympy"}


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
        (["reconstruct", EXAMPLE, "-o", "{}/a.stl"], ".glb, .obj, .ply, .npz"),
        (["reconstruct", EXAMPLE, "-o", "{}/no/a.ply"], "no folder"),
        (["reconstruct", EXAMPLE, EXAMPLE, "-o", "{}/a.ply"], "need a folder"),
        (["reconstruct", "{}/a.ply", "-o", "{}/a.ply"], "overwrite"),
        (["reconstruct", EXAMPLE, "--box", "1 2", "-o", "{}/a.ply"], "four numbers"),
        (["reconstruct", "{}", "-o", "{}/out"], "has no file"),
        (["reconstruct", "{}/a.preview.png", "--preview", "-o", "{}/a.ply"], "overwrite"),
        (["animate", "{}/a.npz", "{}/b.bvh", "-o", "{}/a.mp4"], ".glb, .gif"),
        (["animate", "{}/a.npz", "{}/b.bvh", "-o", "{}/a.glb"], "No such file"),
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


def test_an_archive_past_the_limit_is_refused_before_torch_loads(tmp_path):
    with zipfile.ZipFile(bomb := tmp_path / "a.npz", "w") as archive:
        archive.writestr("bare.npy", b"")
        archive.filelist[0].file_size = 50 << 30
    for command in (("animate", bomb, bomb), ("reconstruct", EXAMPLE, "--body", bomb)):
        result = topofast(*command, "-o", tmp_path / "a.glb", PYTHONPROFILEIMPORTTIME="1")
        assert "bytes once expanded" in result.stderr
        assert "torch._C" not in result.stderr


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
    assert (tmp_path / "people/sheet.png").exists()


def test_evaluate_prints_the_papers_tables(body, tmp_path):
    trimesh.Trimesh(body().vertices, body.faces).export(tmp_path / "a.ply")
    tables = json.loads(
        topofast("evaluate", "--people", 1, "--scans", tmp_path, "--views", 1, "--json").stdout
    )
    assert [title[:7] for title in tables] == [f"Table {n}" for n in (1, 2, 3, 4)]
    assert 0 < [*tables.values()][3]["Registered"]["Chamfer (cm)"] < 3


def test_torchrun_shares_out_a_folder_with_its_masks(tmp_path):
    person = Image.open(EXAMPLE)
    for name in ("a", "zoë's", "c"):
        person.convert("RGB").save(tmp_path / f"{name}.JPG")
        person.getchannel("A").save(tmp_path / f"{name}_mask.png")
    (tmp_path / "b.png").write_text("text")
    launcher = "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"
    options = tmp_path, "--format", "npz", "-o", tmp_path / "out"
    result = subprocess.run(
        [sys.executable, *launcher, "-m", "topofast", "reconstruct", *options],
        capture_output=True,
        text=True,
    )
    assert (result.returncode, result.stderr.count(" vertices; ")) == (1, 3)
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == [
        "a.npz",
        "c.npz",
        "zoë's.npz",
    ]


def test_no_hub_and_no_folder_is_one_clear_line(tmp_path):
    result = topofast(
        "reconstruct",
        EXAMPLE,
        "-o",
        tmp_path / "a.ply",
        HF_HUB_OFFLINE="1",
        HF_HUB_CACHE=str(tmp_path),
    )
    (line,) = result.stderr.splitlines()
    assert "hf download facebook/dinov2-small" in line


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
