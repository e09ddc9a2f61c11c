import pytest
import torch

from benchmarks import scenes
from topofast import ops


@pytest.mark.parametrize(
    "contender", ["native", "native avx2", "two CSR products", "reference", "CUDA graph"]
)
@pytest.mark.parametrize(
    ("vertices", "batch", "channels"),
    [(53386, 1, 3), (53386, 1, 1), (500, 1, 3), (13348, 64, 3), (500_000, 1, 3)],
)
def test_energy_and_gradient(race, contender, device, vertices, batch, channels):
    operator = scenes.topology(vertices).laplacian
    offsets = torch.randn(batch, vertices, channels, device=device)
    matrix, transpose = (m.as_torch(device, torch.float32) for m in (operator, operator.T))
    columns = offsets.transpose(0, 1).reshape(vertices, -1).contiguous()

    def bare():
        """Not even the energy, nor the gradient's scale."""
        return transpose @ (matrix @ columns)

    def check(found):
        if contender != "two CSR products":
            found = found[1].transpose(0, 1).reshape(vertices, -1) * (batch * vertices / 2)
        torch.testing.assert_close(found, bare())

    race(
        f"laplacian, {batch} x {vertices:,} x {channels}",
        bare if contender == "two CSR products" else lambda: ops.laplacian(offsets, operator),
        check,
        targets={"two CSR products": 2} if vertices == 53386 else None,
    )
