"""The small model's body branch: from image patches to surface markers, and on to the latent."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from topofast.errors import InputError

GRID = 18  # Patches across the crop.
PATCHES = 128  # Those that are kept: the rest of the crop is masked out anyway.
_PATCH, _OUTLINE = 14, 6  # Pixels across a patch, for the backbone and for the mask.
_IMAGENET_MEAN, _IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@cache
def load_backbone(name: str, device: torch.device) -> nn.Module:
    """A frozen DINOv2, by its name on the Hugging Face hub or from a folder."""
    from transformers import Dinov2Model

    try:
        cached = Path(name).is_dir() or _is_cached(name)  # Then the hub need not be asked.
        backbone: nn.Module = Dinov2Model.from_pretrained(
            name, use_safetensors=True, local_files_only=cached
        )
    except (OSError, ValueError) as error:
        raise InputError(
            f"cannot load the image backbone {name!r}, which must be a model on the Hugging Face "
            "hub or a folder; with no network, download it elsewhere and pass that folder as the "
            "backbone"
        ) from error
    return backbone.to(device).eval().requires_grad_(False)


def _is_cached(name: str) -> bool:
    from huggingface_hub import try_to_load_from_cache

    return isinstance(try_to_load_from_cache(name, "model.safetensors"), str)


def describe(backbone: nn.Module, image: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """The patches on and about the person, as the backbone sees them.

    Args:
        image: (B, 3, S, S) in [-1, 1].
        mask: (B, S, S).

    Returns:
        Descriptors (B, PATCHES, D), each ending in its patch of the mask, and their indices
        (B, PATCHES) in the grid.
    """
    outline = F.interpolate(mask[:, None].float(), GRID * _OUTLINE, mode="bilinear", antialias=True)
    cover = F.avg_pool2d(outline, _OUTLINE)
    priority = cover + 0.1 * F.avg_pool2d(cover, 5, stride=1, padding=2)
    cells = priority.flatten(1).argsort(descending=True, stable=True)[:, :PATCHES]

    mean, std = image.new_tensor([_IMAGENET_MEAN, _IMAGENET_STD])[..., None, None]
    image = F.interpolate(image, GRID * _PATCH, mode="bilinear", antialias=True)
    tokens = backbone.get_submodule("embeddings")((image / 2 + 0.5 - mean) / std)
    tokens = tokens.take_along_dim(F.pad(cells + 1, (1, 0))[..., None], 1)  # Class token first.
    tokens = backbone.get_submodule("encoder")(tokens).last_hidden_state
    tokens = backbone.get_submodule("layernorm")(tokens)[:, 1:]
    outlines = (
        F.pixel_unshuffle(outline, _OUTLINE).flatten(2).mT.take_along_dim(cells[..., None], 1)
    )
    return torch.cat([tokens, (4 * outlines - 2).to(tokens)], -1), cells


@dataclass(frozen=True)
class Votes:
    """What each of P patches says of each of M markers."""

    centres: Tensor  # (B, P, 2), of the patches, in the crop's frame
    logits: Tensor  # (B, M, P), for the marker being in the patch
    positions: Tensor  # (B, M, 3, P)

    def markers(self) -> Tensor:
        """(B, M, 3), from the votes near the strongest: averaging two legs would give neither."""
        best = self.positions.take_along_dim(self.logits.argmax(-1)[..., None, None], -1)
        apart = (self.positions - best)[:, :, :2].square().sum(2)
        return (self.positions * (self.logits - apart / 0.02).softmax(-1)[:, :, None]).sum(-1)


class MarkerLocator(nn.Module):
    """A small transformer over the backbone's patches."""

    def __init__(self, backbone_width: int, markers: int, width: int, layers: int) -> None:
        super().__init__()
        self.input = nn.Linear(backbone_width + _OUTLINE**2, width)
        self.place = nn.Sequential(nn.Linear(2, width), nn.GELU(), nn.Linear(width, width))
        self.layers = nn.Sequential(
            *(
                nn.TransformerEncoderLayer(
                    width, width // 48, 2 * width, 0.0, "relu", batch_first=True, norm_first=True
                )
                for _ in range(layers)
            ),
            nn.LayerNorm(width),
        )
        self.output = nn.Linear(width, 4 * markers)

    def forward(self, descriptors: Tensor, cells: Tensor) -> Votes:
        centres = (torch.stack([cells % GRID, GRID - 1 - cells // GRID], -1) + 0.5) * 2 / GRID - 1
        x = self.layers(0.5 * self.input(descriptors).float() + self.place(6 * centres))
        said = self.output(x).mT.contiguous().float().unflatten(1, (-1, 4))
        positions = 0.15 * said[:, :, 1:] + F.pad(centres, (0, 1)).mT[:, None]
        return Votes(centres, 2 * said[:, :, 0], positions)


class MarkerLifter(nn.Module):
    """Noisy markers (B, M, 3) to the latent of the body that explains them."""

    def __init__(self, markers: int, latent: int, width: int, blocks: int = 3) -> None:
        super().__init__()
        self.input = nn.Linear(3 * markers, width)
        self.blocks = nn.ModuleList(
            nn.Sequential(
                nn.LayerNorm(width), nn.Linear(width, width), nn.GELU(), nn.Linear(width, width)
            )
            for _ in range(blocks)
        )
        self.output = nn.Linear(width, latent)

    def forward(self, markers: Tensor) -> Tensor:
        x = self.input(4 * markers.flatten(1))
        for block in self.blocks:
            x = x + block(x)
        return self.output(x)
