"""From the body in a photo to its clothes."""

from dataclasses import replace
from functools import lru_cache

from torch import Tensor

from topofast.body.fitting import BodyFit
from topofast.body.model import Body
from topofast.geometry.camera import front_camera
from topofast.geometry.mesh import Mesh
from topofast.geometry.outline import Outline
from topofast.geometry.topology import Topology
from topofast.nn.field import PixelAlignedField
from topofast.register.api import Registration, register
from topofast.register.covering import Covering, covering_of
from topofast.register.details import Details


def dress(
    body: Body,
    fit: BodyFit,
    field: PixelAlignedField,
    outline: Outline,
    normals: Tensor | None,
    subdivide: bool,
) -> Registration:
    """Registers a fitted body to the field, and then to what the photo shows more sharply."""
    covering = covering_of(body, subdivide)
    bare, caps, details = covering.bare(fit), covering.toe_caps(fit), _details(covering)
    found = register(Mesh(bare.vertices, covering.faces), field, fixed=covering.fixed)
    vertices = covering.close(found.mesh.vertices, caps)
    to_crop = front_camera().matrix.to(vertices) @ field.camera.matrix
    unit, origin = to_crop[0, 0], to_crop[:3, 3]
    moves = details(Mesh(unit * vertices + origin, bare.faces), outline, normals).to(unit) / unit
    mesh = Mesh(covering.close(vertices + moves, caps), bare.faces)
    return replace(found, mesh=mesh, offsets=mesh.vertices - bare.vertices)


@lru_cache(4)
def _details(covering: Covering) -> Details:
    topology = Topology(covering.faces.cpu(), len(covering.fixed))
    return Details(topology, covering.fixed, covering.body.region("left_wrist", "right_wrist"))
