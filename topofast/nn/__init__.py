"""The networks, and the field that they predict."""

from topofast.nn.autoencoder import MeshAutoencoder
from topofast.nn.field import OccupancyMLP
from topofast.nn.graph import ChebConv
from topofast.nn.hourglass import LatentRegressor, StackedHourglass
from topofast.nn.pix2pix import GlobalGenerator

__all__ = [
    "ChebConv",
    "GlobalGenerator",
    "LatentRegressor",
    "MeshAutoencoder",
    "OccupancyMLP",
    "StackedHourglass",
]
