"""Bakes colours into the template's UV layout, and makes up those that were not seen.

Everything is a function on the surface, and only then sampled at texels, so islands meet without a
seam. What was not seen takes the median colour of its ring of the body, never a copy of the other
side: a face, a tie or a print has no business on the back.
"""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from topofast import ops
from topofast.avatar.colouring import Colouring, median
from topofast.avatar.template import Template
from topofast.geometry.mesh import vertex_normals

#: A texel is seen only if all of its triangle is, which keeps a margin about whatever hides it.
_WHOLLY = 0.7
_BLURS = 24


@dataclass(frozen=True)
class Look:
    """
    Attributes:
        colours: (V, 3) bytes.
        texture: (S, S, 3) bytes, first row on top; None for a body without UVs.
        seen: (S, S) bool, or (V,) without a texture: where the colour is real and not made up.
    """

    colours: Tensor
    texture: Tensor | None
    seen: Tensor


def bake(template: Template, colouring: Colouring, size: int) -> Look:
    """With a `size` of 0, only the vertices are coloured."""
    points = colouring.vertices
    normals = vertex_normals(points, template.faces)
    seen = colouring.seen(template, normals)
    colours = colouring.colours(points, normals).nan_to_num()
    made_up = _fill(template, colours, seen)
    colours = _bytes(made_up.lerp(colours, seen[:, None]))
    if size == 0 or template.uv is None:
        return Look(colours, None, seen > 0.5)

    texels = template.texels(size)
    shades, sure = texels.interpolate(torch.cat([made_up, seen[:, None]], 1)).split([3, 1], 1)
    sure = ((sure - _WHOLLY) / (1 - _WHOLLY)).clamp(0, 1)
    some = sure[:, 0].nonzero()[:, 0]
    visible = type(texels)(*(x.index_select(0, some) for x in texels))
    places, facing = visible.interpolate(torch.cat([points, normals], 1)).split(3, 1)
    real = colouring.colours(places, F.normalize(facing, dim=1))
    sure = sure.index_select(0, some) * real[:, :1].isfinite()
    texture = _bytes(made_up.mean(0)).repeat(size * size, 1)
    texture[texels.indices] = _bytes(shades)
    texture[visible.indices] = _bytes(shades.index_select(0, some).lerp(real.nan_to_num(), sure))
    mask = torch.zeros(size * size, dtype=torch.bool)
    mask[visible.indices] = sure[:, 0] > 0.5
    return Look(colours, texture.view(size, size, 3), mask.view(size, size))


def _fill(template: Template, colours: Tensor, seen: Tensor) -> Tensor:
    """Colours (V, 3) that agree with what is seen nearby, and far from it with their ring."""
    part, along, speaks = template.rings
    weights = template.areas * speaks * (seen > 0.9)
    usual = torch.full_like(colours, 0.6)
    for index in range(4):
        own = part == index
        # A face that looks away has the hands' colour; failing all else, that of the whole person.
        choices = own & (weights > 0), template.hands & (weights > 0) & (index == 3), weights > 0
        if (voters := next((c for c in choices if c.sum() > 8), None)) is None:
            continue
        rings, shades, votes = (along * own).round()[voters], colours[voters], weights[voters]
        stations = rings.unique()
        medians = [median(shades[rings == s], votes[rings == s]) for s in stations]
        channels = [np.interp(along[own], stations, channel) for channel in np.transpose(medians)]
        usual[own] = torch.from_numpy(np.column_stack(channels)).float()

    spread = torch.cat([colours, torch.ones_like(seen)[:, None]], 1) * seen[:, None] ** 2
    total = torch.zeros_like(spread)
    for step in range(_BLURS):  # Wider blurs count for less, so the nearest colours prevail.
        total.add_(spread, alpha=0.7**step)
        spread = ops.resample(spread, template.blur)
    return (total[:, :3] + 0.002 * usual) / (total[:, 3:] + 0.002)


def _bytes(colours: Tensor) -> Tensor:
    return (255 * colours).round().to(torch.uint8)
