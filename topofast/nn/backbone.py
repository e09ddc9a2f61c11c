"""DINOv2 (Oquab et al., 2023), frozen, for patches that need not fill a grid.

It reads the weights that `transformers` publishes. That package's own class takes only whole
pictures, and longer to import than a photo takes to reconstruct.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor


class Backbone:
    """
    Args:
        config, weights: the model's `config.json`, and its tensors on the device to run on.
        taps: the blocks whose outputs are wanted.
        dtype: for the matrix products. The sums between the blocks stay in float32.
    """

    def __init__(
        self,
        config: dict[str, Any],
        weights: dict[str, Tensor],
        taps: tuple[int, ...],
        dtype: torch.dtype,
    ) -> None:
        self.heads, self.epsilon = config["num_attention_heads"], config["layer_norm_eps"]
        self.taps, self.dtype = taps, dtype
        table = weights["embeddings.position_embeddings"]
        side = round(table.shape[1] ** 0.5)
        self.first = weights["embeddings.cls_token"] + table[:, :1]
        self.positions = table[:, 1:].unflatten(1, (side, side)).movedim(-1, 1)

        def pair(name: str) -> tuple[Tensor, Tensor]:
            return weights[f"{name}.weight"], weights[f"{name}.bias"]

        def linear(*names: str) -> tuple[Tensor, ...]:
            return tuple(torch.cat(x).to(dtype) for x in zip(*map(pair, names), strict=True))

        kernel, bias = pair("embeddings.patch_embeddings.projection")
        self.projection = kernel.flatten(1), bias
        self.blocks: list[dict[str, Any]] = [
            {
                "norms": [pair(f"{block}.norm{n}") for n in (1, 2)],
                "gains": [weights[f"{block}.layer_scale{n}.lambda1"] for n in (1, 2)],
                "mix": linear(
                    *(f"{block}.attention.attention.{x}" for x in ("query", "key", "value"))
                ),
                "merge": linear(f"{block}.attention.output.dense"),
                "widen": linear(f"{block}.mlp.fc1"),
                "narrow": linear(f"{block}.mlp.fc2"),
            }
            for block in (f"encoder.layer.{index}" for index in range(max(taps) + 1))
        ]

    def __call__(self, pixels: Tensor, centres: Tensor) -> list[Tensor]:
        """The patches' tokens (B, P, D) after each tap.

        Args:
            pixels: (B, P, 3 * 14 * 14), normalised as for ImageNet.
            centres: (B, P, 2), right and down, with the picture's edges at -1 and 1.
        """
        positions = F.grid_sample(
            self.positions, centres[None], padding_mode="border", align_corners=False
        )
        x = F.linear(pixels, *self.projection) + positions[0].movedim(0, -1)
        x, tapped = torch.cat([self.first.expand(len(x), -1, -1), x], 1), []
        for index, block in enumerate(self.blocks):
            for part, (weight, bias), gain in zip(
                (self._attend, self._feed), block["norms"], block["gains"], strict=True
            ):
                normalised = F.layer_norm(x, x.shape[-1:], weight, bias, self.epsilon)
                x = x.addcmul(part(block, normalised.to(self.dtype)), gain)
            if index in self.taps:
                tapped.append(x[:, 1:])
        return tapped

    def _attend(self, block: dict[str, Any], x: Tensor) -> Tensor:
        heads = F.linear(x, *block["mix"]).unflatten(-1, (3, self.heads, -1))
        mixed = F.scaled_dot_product_attention(*heads.permute(2, 0, 3, 1, 4))
        return F.linear(mixed.transpose(1, 2).flatten(2), *block["merge"])

    def _feed(self, block: dict[str, Any], x: Tensor) -> Tensor:
        return F.linear(F.gelu(F.linear(x, *block["widen"])), *block["narrow"])
