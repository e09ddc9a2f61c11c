import subprocess
import sys
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.optim import Adam

from topofast import InputError
from topofast.io.checkpoint import read_checkpoint
from topofast.nn.autoencoder import AutoencoderConfig
from topofast.pipelines.models import PaperConfig, PaperModel, load_model
from topofast.training import objectives
from topofast.training.batches import Batches, Sources
from topofast.training.dataset import Recipe, prepare
from topofast.training.muon import orthogonal
from topofast.training.run import Run
from topofast.training.settings import Settings, read_settings
from topofast.training.stages import STAGES, ramp
from topofast.training.trainer import Trainer

NARROW = PaperConfig(
    size=32,
    normal_width=4,
    normal_blocks=1,
    width=32,
    stacks=2,
    regressor=(64, 64),
    hidden=(64, 32, 32, 16),
    autoencoder=AutoencoderConfig(((8, 8), (8, 8), (16, 16), (16, 16)), code=4, latent=8),
)


TINY = {"size": 64, "unet": (24, 24), "width": 32, "locator_layers": 1, "lifter_width": 32}


def sources(folder, body, people, size, points):
    list(prepare(folder, Recipe(None, size, points, views=1), people))
    return Sources(Settings(samples=folder), body, torch.device("cpu"), folder / "cache")


def take(model, stage, data, steps):
    trainer = Trainer(model, "stage", stage, data, steps)
    return [trainer.step() for _ in range(steps)]


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("people")
    list(prepare(folder, Recipe(None, TINY["size"], 200, views=2), people=20))
    return folder


def tiny_run(folder, samples, steps, model=(), **options):
    stages = {name: {"steps": steps, "batch": 2} for name in STAGES["small"]}
    return Run(
        folder, Settings(samples=samples, model=TINY | dict(model), stages=stages, **options)
    )


def test_a_narrowed_paper_model_overfits_in_field_and_mesh(body, tmp_path):
    few = sources(tmp_path, body, 3, NARROW.size, 800)
    bodies = few.samples.read(range(3), "body")["body"]
    few.bodies = lambda *_, **__: bodies
    model = PaperModel(NARROW, body)

    def train(name, steps, rate):
        changes = {"optimisers": lambda parts: [Adam(parts.parameters())], "decay": ramp}
        history = take(
            model, replace(STAGES["paper"][name], batch=3, rate=rate, **changes), few, steps
        )
        return history[0], history[-1]

    first, last = train("normals", 60, 5e-3)
    assert last["loss"] < first["loss"] / 2
    train("autoencoder", 220, 6e-3)
    first, last = train("joint", 200, 4e-3)
    from_mean = 1e3 * (bodies - bodies.mean(0)).norm(dim=-1).mean()
    assert last["mm"] < from_mean / 8
    assert first["accuracy"] < 0.7 < 0.9 < last["accuracy"]

    objective = partial(objectives.joint, with_registration=True)
    stage = replace(STAGES["paper"]["joint"], objective=objective, batch=3)
    assert take(model, stage, few, 1)[0]["loss"] > last["loss"] + 1


@pytest.mark.heavy
def test_the_paper_preset_takes_a_step_of_each_stage_at_full_size(body, tmp_path):
    full, model = sources(tmp_path, body, 1, 512, 12000), PaperModel(PaperConfig(), body)
    for name, stage in STAGES["paper"].items():
        before = {key: weight.detach().clone() for key, weight in model.named_parameters()}
        # The decoder starts from zero, so what is before it has no gradient in the first step.
        figures = take(model, replace(stage, batch=1), full, 1 + (name == "autoencoder"))
        assert 0 < figures[-1]["loss"] < 100, name
        for key, weight in model.named_parameters():
            if weight.ndim > 1:
                assert torch.equal(weight, before[key]) != key.startswith(stage.trains), key
        model.zero_grad()


def test_stages_trained_apart_add_up_to_one_model_with_its_logs(body, samples, tmp_path):
    run = tiny_run(tmp_path, samples, 2)
    with pytest.raises(InputError, match="builds on normals"):
        next(run.train("field"))
    with pytest.raises(InputError, match="no stage 'joint'"):
        run.steps("joint")
    for name in run.missing():
        assert not run.path("model").exists()
        first, last = run.train(name)
        assert (first.validation, set(last.validation)) == (None, set(last.figures))
        log = EventAccumulator(str(tmp_path / "logs" / name)).Reload()
        assert [event.step for event in log.Scalars("loss/training")] == [1, 2]
        assert "picture/0" in log.Tags()["images"]
    whole = load_model(run.path("model"), body)
    for name, stage in run.stages.items():
        trained = load_model(run.path(name), body)
        for part in stage.trains:
            found, expected = (m.get_submodule(part).state_dict() for m in (whole, trained))
            torch.testing.assert_close(found, expected, atol=1e-6, rtol=1e-3)


def test_the_ablations_train(samples, tmp_path):
    run = tiny_run(tmp_path, samples, 1, {"use_normals": False, "decoder": "linear"})
    for name in run.missing():
        list(run.train(name))
    tensors, about = read_checkpoint(run.path("model"))
    assert about["config"]["use_normals"] is False
    assert tensors["linear.output.weight"].any()


@pytest.mark.parametrize("name", ["normals", "autoencoder", "markers"])
def test_a_run_that_is_cut_off_ends_as_an_unbroken_one(samples, tmp_path, name):
    list(tiny_run(tmp_path / "whole", samples, 7, save_every=3).train(name))
    list(islice(tiny_run(tmp_path / "cut", samples, 7, save_every=3).train(name), 5))
    resumed = tiny_run(tmp_path / "cut", samples, 7, save_every=3)
    assert [step.done for step in resumed.train(name)] == [4, 5, 6, 7]
    whole, cut = (
        read_checkpoint(tmp_path / run / f"{name}.safetensors")[0] for run in ("whole", "cut")
    )
    torch.testing.assert_close(cut, whole, atol=0, rtol=0)


def test_two_torchrun_processes_match_one_with_the_doubled_batch(samples, tmp_path):
    (config := tmp_path / "run.toml").write_text(
        "[model]\n"
        + "".join(f"{key} = {list(v) if key == 'unet' else v}\n" for key, v in TINY.items())
    )
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    for name, launcher, batch in (("one", [], 4), ("two", torchrun, 2)):
        options = "--config", config, "--samples", samples, "--steps", "3", "--batch", str(batch)
        command = sys.executable, *launcher, "-m", "topofast", "train", tmp_path / name, *options
        subprocess.run(command, check=True, capture_output=True)
    start = Run(tmp_path / "none", read_settings(config)).model().state_dict()
    one, two = (
        read_checkpoint(tmp_path / name / "model.safetensors")[0] for name in ("one", "two")
    )
    for part in ("normals", "autoencoder.from_latent", "lifter", "locator", "encoder", "mlp"):
        a, b, c = (
            torch.cat([x[k].flatten() for k in start if k.startswith(part)]).float()
            for x in (one, two, start)
        )
        assert (a - b).norm() < 0.05 * (a - c).norm(), part


def test_every_epoch_is_a_new_order_and_the_seed_repeats_it():
    def epochs(seed):
        batches = Batches(np.arange(12), seed, "a", torch.device("cpu"))
        drawn = [batches.get(step, 3, rank, 2) for step in range(4) for rank in (0, 1)]
        return np.reshape([b.indices for b in drawn], (2, 12)), torch.cat(
            [b.noise(1) for b in drawn]
        )

    (orders, noise), again, other = epochs(0), epochs(0), epochs(1)
    assert np.sort(orders).tolist() == [list(range(12))] * 2
    assert orders[0].tolist() != orders[1].tolist()
    assert len(noise.unique()) == 24
    assert orders.tolist() == again[0].tolist() != other[0].tolist()


def test_muon_makes_steps_orthogonal():
    for shape in ((2, 20, 60), (2, 60, 20)):
        u, _, vt = torch.linalg.svd(matrices := torch.randn(shape), full_matrices=False)
        assert torch.linalg.matrix_norm(orthogonal(matrices) - u @ vt, 2).max() < 0.35


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("sed = 1", "sed: extra"),
        ("[stages.field]\nbatch = 0", r"stages\.field\.batch"),
        ("[stages.feld]", "no stage 'feld'"),
        ("[model]\ndecoder = 'mlp'", "'graph' or 'linear'"),
        ("[model]\nwidht = 3", "widht"),
        ("seed = ", r"a\.toml"),
    ],
)
def test_bad_settings_are_named(tmp_path, text, cause):
    (path := tmp_path / "a.toml").write_text(text)
    with pytest.raises(InputError, match=cause):
        Run(tmp_path, read_settings(path))


def test_options_override_a_file_whose_paths_are_its_own(tmp_path):
    (path := tmp_path / "a.toml").write_text(
        "\ufeffseed = 3\nmixed = true\nsamples = 'people'", "utf-8"
    )
    settings = read_settings(path, seed=4, mixed=None)
    assert (settings.seed, settings.mixed, settings.samples) == (4, True, tmp_path / "people")
