"""What all avatars of one body share: its faces, weights, regions and UV layout."""

from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
import scipy.sparse
import torch
import torch.nn.functional as F
from scipy import ndimage
from torch import Tensor

from topofast import ops
from topofast.body.model import Body
from topofast.body.skeleton import JOINT
from topofast.geometry.mesh import Mesh, vertex_areas
from topofast.geometry.raycast import Scene
from topofast.geometry.subdivision import Subdivision
from topofast.geometry.topology import Topology

#: Texels by which each island of a texture is extended, so that filtering finds no void beside it.
GUTTER = 4
_RING = 0.025  # Metres


class Texels(NamedTuple):
    """Where on the mesh the N texels in and about the UV islands lie."""

    indices: Tensor  # (N,), into the flattened texture
    corners: Tensor  # (N, 3), vertices
    weights: Tensor  # (N, 3)

    def interpolate(self, values: Tensor) -> Tensor:
        """Per-vertex values (V, C) at the texels, (N, C)."""
        return F.embedding_bag(self.corners, values, mode="sum", per_sample_weights=self.weights)


class Template:
    """A body, subdivided or not, on the CPU.

    Attributes:
        edges: (E, 2), the ends of each midpoint; none without subdivision.
        uv, uv_faces: (T, 2) and (F, 3), if the body has a layout.
    """

    def __init__(self, body: Body, subdivided: bool) -> None:
        self.body, self.faces = body, body.faces.cpu()
        self.edges = torch.zeros(0, 2, dtype=torch.long)
        self.uv, self.uv_faces = body.uv, body.uv_faces
        if subdivided:
            self.faces, self.edges = body.subdivision.faces, body.subdivision.edges
            if self.uv is not None:
                layout = Subdivision(Topology(self.uv_faces, len(self.uv)))
                self.uv, self.uv_faces = layout.values(self.uv), layout.faces
        self.weights = self.spread(body.weights)
        self.rest = self.spread(body.template)
        self.areas = vertex_areas(self.rest, self.faces)
        self.hands = self.region(body.region("left_wrist", "right_wrist"))
        self.texels = lru_cache(1)(self._texels)

    def spread(self, values: Tensor) -> Tensor:
        """Values (V, C) of the body's own vertices, with their means at the midpoints."""
        return with_midpoints(values.cpu(), self.edges)

    def region(self, mask: Tensor) -> Tensor:
        return self.spread(mask[:, None].float())[:, 0] > 0.5

    @cached_property
    def blur(self) -> ops.Sparse:
        laplacian = Topology(self.faces, len(self.rest)).laplacian.scipy
        return ops.Sparse(scipy.sparse.eye_array(len(self.rest)) - 0.9 * laplacian)

    @cached_property
    def rings(self) -> tuple[Tensor, Tensor, Tensor]:
        """Which vertices (V,) are likely to share a colour: a part, and a ring along that part.

        The parts are the trunk with the legs, the arms, the hair, and the face. Left and right are
        one. The third tensor marks the vertices that speak for their ring.
        """
        body = self.body
        arms, head = body.region("left_shoulder", "right_shoulder"), body.region("head")
        up, ahead = (self.rest - body.eyes.cpu())[:, 1:].T
        # The hairline, from the brow back over the ears to the nape.
        hairline = np.interp(ahead, (-0.12, -0.085, -0.03), (-0.075, 0.005, 0.055))
        above = up - torch.from_numpy(hairline)
        part = torch.where(self.region(head), 3 - (above > 0).long(), self.region(arms).long())
        wrist = float(body.joint_template[JOINT["left_wrist"], 0])
        out = self.rest[:, 0].abs().clamp(max=wrist + 2 * _RING)  # A whole hand is one ring.
        along = torch.where(part == 1, out, self.rest[:, 1]) * (part < 2)
        return part, along / _RING, (part < 2) | (above.abs() > 0.02)

    def _texels(self, size: int) -> Texels:
        assert self.uv is not None
        flat = Mesh(F.pad((2 * self.uv - 1) * size / (size - 1), (0, 1)), self.uv_faces)
        hits = Scene(flat).look(size)
        number = np.cumsum(hits.mask, dtype=np.int32).reshape(size, size) * hits.mask
        nearby = np.where(hits.mask, number, ndimage.maximum_filter(number, 3))
        nearby = np.where(nearby, nearby, ndimage.maximum_filter(number, 2 * GUTTER + 1)).ravel()
        indices = torch.from_numpy(np.flatnonzero(nearby))
        hit = torch.from_numpy(nearby)[indices] - 1
        face, weights = (
            torch.from_numpy(x).index_select(0, hit) for x in (hits.face, hits.weights)
        )
        return Texels(indices, self.faces.index_select(0, face), weights)


@lru_cache(4)
def template_of(body: Body, subdivided: bool) -> Template:
    return Template(body, subdivided)


def with_midpoints(values: Tensor, edges: Tensor) -> Tensor:
    """Values (..., V, C), followed by the mean of each edge's (E, 2) ends."""
    a, b = (values.index_select(-2, end) for end in edges.T)
    return torch.cat([values, (a + b) / 2], -2)
