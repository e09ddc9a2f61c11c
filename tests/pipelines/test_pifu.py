import os
import runpy

import numpy as np
import pytest
import torch

from tests.pipelines.test_reconstruct import EXAMPLE
from topofast import InputError, Reconstructor, load_pifu


@pytest.fixture(scope="module")
def case(data):
    case = runpy.run_path(str(data / "pifu-parity/make_case.py"))
    return case["state_dict"](0), *case["inputs"](0)


@pytest.mark.parametrize("legacy", [False, True])
def test_it_answers_as_pifus_own_code(case, data, tmp_path, legacy):
    tensors, image, points = case
    tensors = {"module." * legacy + name: tensor for name, tensor in tensors.items()}
    torch.save(tensors, path := tmp_path / "net_G", _use_new_zipfile_serialization=not legacy)
    expected = np.load(data / "pifu-parity/occupancy_seed0.npy").ravel()
    assert np.abs(load_pifu(path).field(image)(points).numpy() - expected).max() < 1e-4


def test_its_field_becomes_an_avatar(case, tmp_path):
    """The weights are set to make a slab 20 cm thick, whose middle is 25 cm behind the origin."""
    tensors = {name: x * (not name.startswith("surface")) for name, x in case[0].items()}
    for layer in range(4):
        tensors[f"surface_classifier.conv{layer}.weight"][:2, -1, 0] = torch.tensor([1, -1]) / 1.28
        tensors[f"surface_classifier.conv{layer}.bias"][:2] = torch.tensor([0.25, -0.25])
    (
        tensors["surface_classifier.conv4.weight"][0, :2],
        tensors["surface_classifier.conv4.bias"][0],
    ) = -100, 10
    torch.save(tensors, path := tmp_path / "net_G")
    result = Reconstructor.load(path)(EXAMPLE)
    assert result.field.depth_scale == 1.28
    assert result.field(result.joints["pelvis"]) > 0.9
    assert result.avatar.pose().vertices.shape == (53386, 3)


def test_other_files_are_refused_and_not_run(case, tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    for stored, cause in [
        ({"a": Trap()}, "no plain dictionary"),
        ({"a": torch.ones(1)}, "lacks 'image_filter"),
        (case[0] | {"surface_classifier.conv0.weight": torch.ones(1024, 17, 1)}, "PIFuHD"),
    ]:
        torch.save(stored, path := tmp_path / "net_G")
        with pytest.raises(InputError, match=cause):
            Reconstructor.load(path)
    assert not (tmp_path / "ran").exists()
