import pytest
import torch

from tests.avatar.conftest import dressed
from topofast.geometry.mesh import area_vectors
from topofast.register.covering import Covering


@pytest.mark.parametrize("subdivided", [False, True])
def test_closing_follows_the_rim_and_leaves_no_slivers(body, subdivided):
    covering, fit = Covering(body, subdivided), dressed(body)[1]
    bare = body.subdivision(fit.mesh(body)) if subdivided else fit.mesh(body)
    caps = covering.toe_caps(fit)
    closed = covering.close(bare.vertices, caps)
    moved = (closed - bare.vertices).norm(dim=1)[: len(body.template)]
    assert moved[~covering.hidden].max() == 0 < 0.01 < moved.max() < 0.1  # A foot's width.
    smallest = (area_vectors(x, bare.faces).norm(dim=1).min() for x in (closed, bare.vertices))
    assert next(smallest) > 0.1 * next(smallest)

    # Registration leaves the vertices in a hole behind, and they must catch up.
    shifted = bare.vertices + 0.1 * ~covering.fixed[:, None]
    caught_up = (covering.close(shifted, caps) - closed)[: len(body.template)][covering.hidden]
    torch.testing.assert_close(caught_up, torch.full_like(caught_up, 0.1), atol=1e-4, rtol=0)
