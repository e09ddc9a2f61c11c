from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from torch.optim import Adam

from topofast import InputError
from topofast.nn.autoencoder import AutoencoderConfig
from topofast.pipelines.models import PaperConfig, PaperModel, load_model
from topofast.training import objectives
from topofast.training.dataset import Recipe, prepare
from topofast.training.objectives import Sources
from topofast.training.run import Run
from topofast.training.stages import STAGES, run_stage, warm_cosine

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


def sources(folder, people, size, points):
    list(prepare(folder, Recipe(None, size, points, views=1), people))
    return Sources(folder, None, np.random.default_rng(0), torch.device("cpu"))


def test_a_narrowed_paper_model_overfits_in_field_and_mesh(body, tmp_path):
    few = sources(tmp_path, 3, NARROW.size, 800)
    bodies = few.samples.read(range(3), "body")["body"]
    few.bodies = lambda *_, **__: bodies
    model = PaperModel(NARROW, body)

    def train(name, steps, rate):
        stage = replace(
            STAGES["paper"][name], batch=3, optimiser=partial(Adam, lr=rate), decay=warm_cosine
        )
        history = list(run_stage(model, stage, few, steps))
        return history[0], history[-1]

    first, last = train("normals", 60, 5e-3)
    assert last["loss"] < first["loss"] / 2
    train("autoencoder", 220, 6e-3)
    first, last = train("joint", 200, 4e-3)
    from_mean = 1e3 * (bodies - bodies.mean(0)).norm(dim=-1).mean()
    assert last["mm"] < from_mean / 8
    assert first["accuracy"] < 0.7 < 0.9 < last["accuracy"]

    stage = replace(
        STAGES["paper"]["joint"],
        objective=partial(objectives.joint, with_registration=True),
        batch=3,
    )
    assert next(run_stage(model, stage, few, 1))["loss"] > last["loss"] + 1


@pytest.mark.heavy
def test_the_paper_preset_takes_a_step_of_each_stage_at_full_size(body, tmp_path):
    full, model = sources(tmp_path, 1, 512, 12000), PaperModel(PaperConfig(), body)
    for name, stage in STAGES["paper"].items():
        before = {key: weight.detach().clone() for key, weight in model.named_parameters()}
        (figures,) = run_stage(model, replace(stage, batch=1), full, steps=1)
        assert 0 < figures["loss"] < 100, name
        for key, weight in model.named_parameters():
            if weight.ndim > 1:
                assert torch.equal(weight, before[key]) != key.startswith(stage.trains), key
        model.zero_grad()


def test_stages_trained_apart_add_up_to_one_model(body, tmp_path):
    list(prepare(tmp_path / "people", Recipe(None, 256, 64, views=2), people=1))
    run = Run(tmp_path / "run", "small", tmp_path / "people")
    with pytest.raises(InputError, match="builds on normals"):
        next(run.train("field", 1))
    with pytest.raises(InputError, match="no stage 'joint'"):
        run.steps("joint")
    run.stages = {name: replace(stage, batch=2) for name, stage in run.stages.items()}
    for name in run.missing():
        assert not run.path("model").exists()
        assert len(list(run.train(name, 2))) == 2
    whole = load_model(run.path("model"), body)
    for name, stage in run.stages.items():
        trained = load_model(run.path(name), body)
        for part in stage.trains:
            found, expected = (m.get_submodule(part).state_dict() for m in (whole, trained))
            torch.testing.assert_close(found, expected, atol=1e-6, rtol=1e-3)
