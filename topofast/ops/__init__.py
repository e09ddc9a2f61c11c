"""The three ops on plain tensors. Each checks its arguments, and runs a kernel or a reference."""

from topofast.ops.cheb_conv import cheb_conv, resample
from topofast.ops.laplacian import laplacian
from topofast.ops.pixel_mlp import pixel_mlp
from topofast.ops.rays import Rays
from topofast.ops.smoother import Smoother
from topofast.reference.sparse import Sparse

__all__ = ["Rays", "Smoother", "Sparse", "cheb_conv", "laplacian", "pixel_mlp", "resample"]
