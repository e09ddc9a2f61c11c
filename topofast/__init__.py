"""A photo, a scan or an implicit field in; a clothed human mesh with a fixed topology out."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from topofast import losses, nn, ops
    from topofast.avatar.model import Avatar
    from topofast.avatar.motion import Motion
    from topofast.body.fitting import BodyFit
    from topofast.body.model import Body
    from topofast.errors import BackendError, InputError, ReconstructionError
    from topofast.geometry.camera import Camera
    from topofast.geometry.mesh import Mesh
    from topofast.geometry.subdivision import Subdivision
    from topofast.geometry.surface import extract_surface
    from topofast.geometry.targets import SignedDistance
    from topofast.geometry.topology import Topology
    from topofast.nn.field import PixelAlignedField
    from topofast.ops.dispatch import backend
    from topofast.pipelines.body import fit_body
    from topofast.pipelines.pifu import load_pifu
    from topofast.pipelines.reconstruct import Reconstruction, Reconstructor
    from topofast.pipelines.scan import ScanRegistration, register_scan
    from topofast.register import Registration, register

__version__ = "0.2.0"

# Names resolve on first use, so that `topofast --help` never waits for torch.
_HOMES = {
    "Avatar": "avatar.model",
    "BackendError": "errors",
    "Body": "body.model",
    "BodyFit": "body.fitting",
    "Camera": "geometry.camera",
    "InputError": "errors",
    "Mesh": "geometry.mesh",
    "Motion": "avatar.motion",
    "PixelAlignedField": "nn.field",
    "Reconstruction": "pipelines.reconstruct",
    "ReconstructionError": "errors",
    "Reconstructor": "pipelines.reconstruct",
    "Registration": "register",
    "ScanRegistration": "pipelines.scan",
    "SignedDistance": "geometry.targets",
    "Subdivision": "geometry.subdivision",
    "Topology": "geometry.topology",
    "backend": "ops.dispatch",
    "extract_surface": "geometry.surface",
    "fit_body": "pipelines.body",
    "load_pifu": "pipelines.pifu",
    "register_scan": "pipelines.scan",
}

__all__ = [
    "Avatar",
    "BackendError",
    "Body",
    "BodyFit",
    "Camera",
    "InputError",
    "Mesh",
    "Motion",
    "PixelAlignedField",
    "Reconstruction",
    "ReconstructionError",
    "Reconstructor",
    "Registration",
    "ScanRegistration",
    "SignedDistance",
    "Subdivision",
    "Topology",
    "backend",
    "extract_surface",
    "fit_body",
    "load_pifu",
    "losses",
    "nn",
    "ops",
    "register",
    "register_scan",
]


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"topofast.{_HOMES[name]}"), name)
    if name in __all__:
        return import_module(f"topofast.{name}")
    raise AttributeError(f"module 'topofast' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
