"""Graph convolutions on a mesh."""

import torch
from torch import Tensor, nn

from topofast import ops
from topofast.errors import InputError
from topofast.geometry.topology import Topology, require_topology

SLOPE = 0.2


class ChebConv(nn.Module):
    """y = sum over k < terms of T_k(L) x weight[k], where L = -D^-1/2 A D^-1/2.

    One term is a linear map of each vertex. The paper's "order two" is two terms.

    Attributes:
        weight: (terms, in_channels, out_channels).
        bias: (out_channels,), or None.
    """

    def __init__(self, in_channels: int, out_channels: int, terms: int = 2, bias: bool = False):
        super().__init__()
        if min(in_channels, out_channels, terms) < 1:
            raise InputError(
                f"channels and terms must be positive, not {in_channels}, {out_channels}, {terms}"
            )
        bound = (6 / (terms * in_channels + out_channels)) ** 0.5
        weight = torch.empty(terms, in_channels, out_channels).uniform_(-bound, bound)
        self.weight = nn.Parameter(weight)
        self.bias = nn.Parameter(torch.zeros(out_channels)) if bias else None

    def forward(
        self, x: Tensor, topology: Topology, *, shortcut: Tensor | None = None, slope: float = 1.0
    ) -> Tensor:
        """leaky_relu(y + shortcut, slope) in one pass, for x (..., V, in_channels)."""
        operator = require_topology(topology).chebyshev
        return ops.cheb_conv(x, self.weight, operator, self.bias, shortcut, slope)

    def extra_repr(self) -> str:
        terms, in_channels, out_channels = self.weight.shape
        return f"{in_channels}, {out_channels}, terms={terms}, bias={self.bias is not None}"


class ResidualBlock(nn.Module):
    """Two convolutions, or with `bottleneck` one at half width between two linear maps."""

    def __init__(self, in_channels: int, width: int, bottleneck: bool = False) -> None:
        super().__init__()
        half = width // 2
        shapes = [(in_channels, width, 2), (width, width, 2)]
        if bottleneck:
            shapes = [(in_channels, half, 1), (half, half, 2), (half, width, 1)]
        self.convs = nn.ModuleList(ChebConv(*shape) for shape in shapes)
        self.shortcut = ChebConv(in_channels, width, 1) if in_channels != width else None
        # The block starts near its shortcut, which keeps a deep stack without norms trainable.
        self.get_parameter(f"convs.{len(shapes) - 1}.weight").data *= 0.1

    def forward(self, x: Tensor, topology: Topology) -> Tensor:
        shortcut = x if self.shortcut is None else self.shortcut(x, topology)
        *inner, last = self.convs
        for conv in inner:
            x = conv(x, topology, slope=SLOPE)
        return last(x, topology, shortcut=shortcut, slope=SLOPE)
