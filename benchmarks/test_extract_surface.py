import numpy as np
import pytest
import torch
from scipy import ndimage
from scipy.spatial import KDTree

import topofast
from benchmarks import scenes
from topofast.body.skeleton import JOINT

SIZE = 512


@pytest.mark.parametrize("contender", ["native", "same algorithm", "dense grid"])
def test_a_person_at_512(race, contender, device, learned):
    field, person, body = learned
    field, ticks = scenes.on(device, field), torch.linspace(-1, 1, SIZE, device=device)

    def has_the_dense_grids_hand(mesh):
        centre = (body.joints(person.body)[JOINT["left_middle1"]] + 1) / 2 * (SIZE - 1)
        axes = [ticks[max(int(c) - 28, 0) : int(c) + 28] for c in centre]
        with topofast.backend("native"):
            inside = field(torch.cartesian_prod(*axes)).view(*map(len, axes)) > 0.5
        # Wherever the hand ends along z, a vertex must lie on that edge. Specks may be missed.
        parts = ndimage.label(inside.cpu())[0]
        inside = torch.from_numpy(parts == np.bincount(parts[parts > 0]).argmax()).to(device)
        edges = inside.diff(dim=2).nonzero().T
        middles = torch.stack([axis[i] for axis, i in zip(axes, edges, strict=True)], 1)
        middles[:, 2] += 1 / (SIZE - 1)
        assert len(middles) > 500
        assert KDTree(mesh.vertices.cpu()).query(middles.cpu())[0].max() < 1.001 / (SIZE - 1)

    def one_slab_is_occupied(occupancies):
        assert occupancies.max() > 0.5

    case, targets = "extract_surface, paper size, 512^3", {"same algorithm": 2.5, "dense grid": 100}
    if contender == "dense grid":  # Only the field, with no meshing.
        slab = torch.cartesian_prod(ticks[SIZE // 2, None], ticks[::2], ticks)
        race(case, lambda: field(slab), one_slab_is_occupied, scale=2 * SIZE, targets=targets)
    else:
        memory = race(
            case,
            lambda: topofast.extract_surface(field, (-1, 1), SIZE),
            has_the_dense_grids_hand,
            targets=targets,
        )
        assert not memory > 2e9
