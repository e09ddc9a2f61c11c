"""What clothes hide: toes, nipples and the navel.

Registration keeps whatever is finer than its target, so a person would wear their toes on the
outside of their shoes. These parts are cut out, and a membrane is spanned over each hole.
"""

from functools import lru_cache

import numpy as np
import scipy.sparse
import torch
import torch.nn.functional as F
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import splu
from scipy.spatial import ConvexHull
from torch import Tensor

from topofast.body.fitting import BodyFit
from topofast.body.model import Body, skin
from topofast.body.skeleton import JOINT, SIDES
from topofast.geometry.mesh import Mesh, area_vectors, sum_at_vertices, vertex_areas
from topofast.geometry.raycast import Scene

#: A toe cap's length, over that of the toes.
_ROOM = 1.15
#: How far a scan is looked for beyond a membrane: in toe caps, and at least in metres.
_LONGEST, _BULGE = 2.0, 0.025


class Covering:
    """
    Attributes:
        faces: those of the body, subdivided or not, that are left to register.
        fixed: (V,), the face and hands, and the vertices that `faces` leave out.
    """

    def __init__(self, body: Body, subdivided: bool) -> None:
        self.body, self.subdivided, template = body, subdivided, body.template.cpu()
        self.feet = [body.region(f"{side}_ankle").cpu().numpy() for side in SIDES]
        ahead = template[:, 2].numpy() > float(body.joint_template[JOINT["left_foot"], 2]) - 0.015
        self.toes = [foot & ahead for foot in self.feet]
        limbs = body.region("neck", *(f"{s}_{j}" for s in SIDES for j in ("shoulder", "knee")))
        trunk = (vertex_areas(template, body.faces.cpu()) * ~limbs.cpu()).numpy()
        usual = trunk @ trunk / trunk.sum()
        self.hidden = ((trunk > 0) & (trunk < 0.2 * usual)) | np.logical_or(*self.toes)

        # With even weights, a toe's tip would shrink to microns. Roomy neighbours must pull harder.
        links = (body.topology.laplacian.scipy[self.hidden] < 0).astype(float)
        count, hole = connected_components(links[:, self.hidden])
        self._holes = [np.flatnonzero(self.hidden)[hole == index] for index in range(count)]
        own, pulls = scipy.sparse.eye_array(len(template)).tocsr()[self.hidden], 1.0
        for _ in range(6):
            self.rows = own - links * pulls / ((links * pulls).sum(1)[:, None] + 1e-300)
            # A loose part has no rim to hang from, and would make the system singular.
            self.membrane = splu((self.rows + 1e-9 * own)[:, self.hidden].tocsc())
            areas = vertex_areas(torch.from_numpy(self._spanned(template)), body.faces.cpu())
            pulls = pulls * (areas.numpy() / usual).clip(1e-9, 0.02) ** 0.4

        faces, fixed = body.faces, body.uncovered
        self._replaced = torch.from_numpy(self.hidden).to(faces.device)
        if subdivided:
            faces = body.subdivision.faces.to(faces.device)
            fixed, self._replaced = map(body.subdivision.mask, (fixed, self._replaced))
        self.faces = faces[~self._replaced[faces].all(1)]
        self.fixed = fixed | torch.ones_like(fixed).index_fill_(0, self.faces.flatten(), False)

    def bare(self, fit: BodyFit) -> Mesh:
        """A fit's own mesh, with the vertices that the rest of this class is about."""
        mesh = fit.mesh(self.body)
        return self.body.subdivision(mesh) if self.subdivided else mesh

    def toe_caps(self, fit: BodyFit) -> Tensor:
        """The way (V, 3) from the membrane over a fit's toes to about their convex hull."""
        shape, pose = self.body.checked(fit.shape, fit.pose)
        bare = self.body.shaped(shape).cpu()
        spanned, caps = self._spanned(bare), np.zeros(bare.shape)
        for foot, toes in zip(self.feet, self.toes, strict=True):
            if toes.any():
                planes = ConvexHull(bare[foot], qhull_options="QJ").equations
                planes = planes[planes[:, 2] > 0.02]
                ways = -(spanned[toes] @ planes[:, :3].T + planes[:, 3]) / planes[:, 2]
                caps[toes, 2] = _ROOM * ways.min(1).clip(0)
        turns = self.body.transforms(shape, pose) * pose.new_tensor([1, 1, 1, 0])
        return fit.scale * skin(torch.from_numpy(caps).to(pose), self.body.weights, turns)

    def caps_on(self, scan: Scene, fit: BodyFit, vertices: Tensor) -> Tensor:
        """The way (V, 3) from every membrane to a scan in metres, given the registered vertices."""
        caps, bare = self.toe_caps(fit).cpu().numpy(), fit.mesh(self.body).to("cpu")
        spanned = self._spanned(vertices[: len(caps)])
        outward = sum_at_vertices(area_vectors(bare.vertices, bare.faces), bare.faces, len(caps))
        for hole in self._holes:
            ahead = F.normalize(outward[hole].sum(0), dim=0).numpy()
            reach = max(_LONGEST * np.linalg.norm(caps[hole], axis=1).max(), _BULGE)
            distances, normals = scan.cast(spanned[hole] + reach * ahead, -ahead)
            met = (distances < reach + _BULGE / 2) & (scan.winding * normals @ ahead > 0)
            caps[hole[met]] = np.outer(reach - distances[met], ahead)
        return torch.from_numpy(caps).to(vertices)

    def close(self, vertices: Tensor, caps: Tensor) -> Tensor:
        """Registered vertices, with each hole closed."""
        closed = torch.from_numpy(self._spanned(vertices[: len(caps)])).to(caps) + caps
        if self.subdivided:
            closed = self.body.subdivision(Mesh(closed, self.body.faces)).vertices
        return torch.where(self._replaced[:, None], closed, vertices)

    def _spanned(self, vertices: Tensor) -> np.ndarray:
        spanned = vertices.cpu().numpy().astype(float)
        spanned[self.hidden] -= self.membrane.solve(self.rows @ spanned)
        return spanned


covering_of = lru_cache(4)(Covering)
