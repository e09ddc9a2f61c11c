"""The usual alternative to a graph decoder: regress the body's parameters (the paper's Table 3)."""

import torch
from torch import Tensor, nn

from topofast.body.fitting import POSED, relaxed_pose
from topofast.body.model import Body


class ParameterDecoder(nn.Module):
    """Latents (B, latent) to rotations, shape, scale and translation, and so to vertices."""

    def __init__(self, latent: int, shapes: int) -> None:
        super().__init__()
        self.output = nn.Linear(latent, 6 * POSED + shapes + 4)
        nn.init.zeros_(self.output.weight)
        nn.init.zeros_(self.output.bias)

    def forward(self, latent: Tensor, body: Body, subset: Tensor) -> Tensor:
        import roma  # It imports torch's compiler, which takes over a second.

        axes, shape, scale, shift = self.output(latent).tensor_split([6 * POSED, -4, -3], 1)
        # Two columns of each matrix: unlike angles, they never jump (Zhou et al., 2019).
        turns = roma.special_gramschmidt(axes.unflatten(1, (-1, 3, 2)) + torch.eye(3, 2).to(axes))
        pose = relaxed_pose().to(latent).repeat(len(latent), 1, 1)
        pose[:, 1:POSED] = roma.rotmat_to_rotvec(turns[:, 1:])
        vertices = body.vertices(shape, pose, subset) @ turns[:, 0].mT
        return vertices * (0.3 * scale).exp()[:, None] + shift[:, None]
