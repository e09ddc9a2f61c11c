"""The surface of an implicit field, without visiting the rest of the volume.

A coarse grid finds places where the field changes sign. From each, the surface is followed on the
fine grid, cell by cell, through every face that it crosses. So the field is evaluated at little
more than the corners of the surface's own cells, and a finger is found by way of its hand, however
thin it is.
"""

from typing import Any

import torch
from torch import Tensor

from topofast.errors import InputError
from topofast.geometry.arrays import as_floats
from topofast.geometry.marching_cubes import AXIS_STEPS, CORNERS, to_keys, to_nodes, triangulate
from topofast.geometry.mesh import Mesh
from topofast.geometry.targets import Field, insideness

MAX_RESOLUTION = 2048
_CHUNK = 1 << 17
_FAR = 1e30


@torch.no_grad()
def extract_surface(
    field: Field,
    bounds: tuple[Any, Any] = (-1.0, 1.0),
    resolution: int = 512,
    *,
    seed_resolution: int | None = None,
) -> Mesh:
    """The closed mesh that marching cubes gives on a dense grid; empty if there is no surface.

    Where the inside reaches the bounds, it is capped there.

    Args:
        field: a `PixelAlignedField`, a `SignedDistance`, or any function from points (N, 3) to
            occupancy. Such a function is called on the device of `bounds`.
        bounds: the lowest and the highest corner, each a number or three.
        resolution: samples along each axis, the bounds included.
        seed_resolution: of the grid that finds the separate parts. One that touches no other and
            fits between its samples is missed; `resolution` misses nothing. By default 64 for a
            `PixelAlignedField` and 128 for other fields.
    """
    if not isinstance(resolution, int) or not 2 <= resolution <= MAX_RESOLUTION:
        raise InputError(f"resolution must be from 2 to {MAX_RESOLUTION}, not {resolution!r}")
    features = getattr(field, "features", None)
    if seed_resolution is None:
        seed_resolution = 64 if isinstance(features, Tensor) else 128
    if seed_resolution < 2:
        raise InputError(f"seed_resolution must be at least 2, not {seed_resolution}")
    box = _box(bounds)
    if isinstance(features, Tensor):
        box = box.to(features.device, torch.promote_types(features.dtype, torch.float32))
    grid = _Grid(field, box, resolution)
    seeds = _seeds(grid, min(seed_resolution, resolution))
    if len(seeds) == 0:
        return Mesh(box.new_zeros(0, 3), seeds.new_zeros(0, 3))
    nodes, ways, faces = triangulate(*_follow(grid, seeds))
    return Mesh(grid.points(nodes) + ways * grid.spacing, faces)


def _box(bounds: tuple[Any, Any]) -> Tensor:
    corners = [as_floats(corner, "bounds") for corner in bounds]
    if len(corners) != 2 or any(corner.shape not in ((), (3,)) for corner in corners):
        raise InputError("bounds must be (low, high), each a number or three")
    box = torch.stack([corner.to(corners[0]).expand(3) for corner in corners])
    if not (box.isfinite().all() and (box[0] < box[1]).all()):
        raise InputError(f"bounds must be finite with low below high, not {box.tolist()}")
    return box


class _Grid:
    """Nodes 1 to `size` span the bounds. Nodes 0 and size + 1 are a skin of outside."""

    def __init__(self, field: Field, box: Tensor, size: int) -> None:
        self.field, self.size, self.device = field, size, box.device
        self.low, self.high = box
        self.spacing = (self.high - self.low) / (size - 1)

    def points(self, nodes: Tensor) -> Tensor:
        return torch.lerp(self.low, self.high, (nodes - 1).to(self.low) / (self.size - 1))

    def evaluate(self, nodes: Tensor) -> Tensor:
        points = self.points(nodes.clamp(1, self.size))
        values = torch.cat([insideness(self.field, part) for part in points.split(_CHUNK)])
        within = (nodes.amin(1) > 0) & (nodes.amax(1) <= self.size)
        return values.clamp(-_FAR, _FAR).where(within, -_FAR)


def _seeds(grid: _Grid, count: int) -> Tensor:
    """Cells on the surface: one on each edge of the coarse grid along which the sign changes."""
    ticks = torch.linspace(1, grid.size, count, device=grid.device).round().long()
    slabs = ticks.split(max(_CHUNK // count**2, 1))
    inside = torch.cat([grid.evaluate(torch.cartesian_prod(x, ticks, ticks)) > 0 for x in slabs])
    inside = inside.view(count, count, count)
    if inside.all() or not inside.any():
        return ticks[:0]
    inside = torch.nn.functional.pad(inside, (1, 1) * 3)
    ticks = torch.cat([ticks[:1] - 1, ticks, ticks[-1:] + 1])

    inner, outer = [], []
    for axis, step in enumerate(torch.eye(3, dtype=torch.long, device=grid.device)):
        first = inside.diff(dim=axis).nonzero()
        starts_inside = inside[tuple(first.T)][:, None]
        inner.append(ticks[first + step * ~starts_inside])
        outer.append(ticks[first + step * starts_inside])
    a, b = torch.cat(inner), torch.cat(outer)
    for _ in range((int(ticks.diff().max()) - 1).bit_length()):
        middle = (a + b) // 2
        is_inside = (grid.evaluate(middle) > 0)[:, None]
        a, b = middle.where(is_inside, a), b.where(is_inside, middle)
    return to_keys(a.minimum(b)).unique()


def _follow(grid: _Grid, front: Tensor) -> tuple[Tensor, Tensor]:
    """All cells (N,) that the surface connects to those of `front`, and their values (N, 8)."""
    corners = CORNERS.to(grid.device)
    on_face = torch.cat([1 - corners, corners], 1).to(grid.low.dtype)
    across = torch.cat([-AXIS_STEPS, AXIS_STEPS]).to(grid.device)
    known, cells, values = _Bricks(grid), [], []
    while len(front):
        keys = front[:, None] + to_keys(corners)
        slots = known.slots(keys, create=True)
        known.visited[slots[:, 0]] = True
        # Sorted keys put the points behind one pixel side by side, where the kernel shares work.
        new = keys[known.values[slots].isnan()].unique()
        if len(new):
            known.values[known.slots(new)] = grid.evaluate(to_nodes(new))
        cells.append(front)
        values.append(known.values[slots])
        crossed = ((values[-1] > 0).to(on_face) @ on_face) % 4 != 0
        neighbours = (front[:, None] + across)[crossed]
        front = neighbours[~known.visited[known.slots(neighbours)]].unique()
    return torch.cat(cells), torch.cat(values)


class _Bricks:
    """A value and a flag for each node, kept in bricks of 8^3 nodes that are made on demand."""

    def __init__(self, grid: _Grid) -> None:
        self._side = (grid.size + 1) // 8 + 1
        # Brick 0 stands for all that do not exist, and is never written.
        self._table = torch.zeros(self._side**3, dtype=torch.int32, device=grid.device)
        self._count = 1
        self.values = grid.low.new_full((512,), torch.nan)
        self.visited = torch.zeros(512, dtype=torch.bool, device=grid.device)

    def slots(self, keys: Tensor, create: bool = False) -> Tensor:
        """Where the nodes are in `values` and `visited`."""
        bricks = ((keys >> 43) * self._side + (keys >> 23 & 0x1FFFF)) * self._side + (
            keys >> 3 & 0x1FFFF
        )
        if create:
            new = bricks[self._table[bricks] == 0].unique()
            self._table[new] = torch.arange(self._count, self._count + len(new)).to(self._table)
            self._count += len(new)
            if (lacking := 512 * self._count - len(self.values)) > 0:
                room = 0, lacking + len(self.values)
                self.values = torch.nn.functional.pad(self.values, room, value=torch.nan)
                self.visited = torch.nn.functional.pad(self.visited, room)
        return self._table[bricks].long() << 9 | keys >> 34 & 0o700 | keys >> 17 & 0o70 | keys & 7
