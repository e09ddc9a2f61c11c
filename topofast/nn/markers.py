"""The small model's body branch: from image patches to surface markers, and on to the latent.

Markers that are each found on their own can disagree about which way round the person is: both
feet land on one leg, and the body collapses. So the locator first settles `SIDES`, three questions
of the form "is the left one farther to the picture's right?", and is then told the answers.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from topofast.nn.patches import OUTLINE, TAPS, Patches

#: For each question, the pairs of joints that it is about.
SIDES = (("shoulder", "hip"), ("knee", "ankle"), ("elbow", "wrist"))
_HEAD = 64
_OCTAVES = 4


@dataclass(frozen=True)
class Votes:
    """What each of P patches says of each of M markers."""

    centres: Tensor  # (B, P, 2), of the patches, in the crop's frame
    logits: Tensor  # (B, P, M), for the marker being in the patch
    steps: Tensor  # (B, P, 3, M), from the patch to the marker
    sides: Tensor  # (B, 3) logits

    def positions(self, patches: Tensor) -> Tensor:
        """Where K patches (B, K, M) put each marker, (B, K, 3, M)."""
        which = patches[:, :, None]
        origins = F.pad(self.centres, (0, 1))[..., None].take_along_dim(which, 1)
        return origins + 0.2 * self.steps.take_along_dim(which, 1).float()

    def markers(self) -> Tensor:
        """(B, M, 3), from the votes near the strongest: averaging two legs would give neither."""
        logits, patches = self.logits.topk(6, 1)
        positions = self.positions(patches)
        apart = (positions - positions[:, :1])[:, :, :2].square().sum(2)
        return (positions * (logits - apart / 0.02).softmax(1)[:, :, None]).sum(1).mT


class _Block(nn.Module):
    """Attention and an MLP. At this size, torch's fused attention slows a CPU's training."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.mix, self.merge = nn.Linear(width, 3 * width, False), nn.Linear(width, width, False)
        self.widen, self.narrow = nn.Linear(width, 2 * width), nn.Linear(2 * width, width, False)
        nn.init.zeros_(self.merge.weight)
        nn.init.zeros_(self.narrow.weight)

    def forward(self, x: Tensor) -> Tensor:
        heads = self.mix(_normalised(x)).unflatten(-1, (3, -1, _HEAD)).permute(2, 0, 3, 1, 4)
        queries, keys, values = heads.flatten(1, 2)
        attention = torch.baddbmm(x.new_zeros(()), queries, keys.mT, beta=0, alpha=_HEAD**-0.5)
        mixed = (attention.softmax(-1) @ values).unflatten(0, (len(x), -1))
        x = x + self.merge(mixed.transpose(1, 2).flatten(2))
        return x + self.narrow(F.relu(self.widen(_normalised(x)), inplace=True))


def _normalised(x: Tensor) -> Tensor:
    return F.layer_norm(x, x.shape[-1:])


class MarkerLocator(nn.Module):
    """A small transformer over the backbone's patches."""

    def __init__(self, backbone_width: int, markers: int, width: int, layers: int) -> None:
        super().__init__()
        self.input = nn.Linear(len(TAPS) * backbone_width + OUTLINE**2, width)
        self.place = nn.Linear(3 + 4 * _OCTAVES + len(SIDES), width)
        self.blocks = nn.Sequential(*(_Block(width) for _ in range(layers)))
        self.output = nn.Linear(width, 4 * markers)
        self.output_sides = nn.Linear(width, len(SIDES))

    def forward(self, patches: Patches, sides: Tensor) -> Votes:
        """`sides` (B, 3) are 1 for yes, -1 for no, and 0 where unknown."""
        centres, width = patches.places.split([2, 1], -1)
        phases = (centres[..., None] * 2.0 ** torch.arange(1, _OCTAVES + 1).to(centres)).flatten(2)
        told = sides[:, None].expand(-1, centres.shape[1], -1)
        place = torch.cat([4 * centres, 30 * width - 3, phases.sin(), phases.cos(), 2 * told], -1)
        x = _normalised(self.blocks(self.input(patches.descriptors) + self.place(place)))
        logits, steps = self.output(x).unflatten(-1, (4, -1)).split([1, 3], 2)
        return Votes(
            centres, 2 * logits[:, :, 0].float(), steps, self.output_sides(x.mean(1)).float()
        )

    def locate(self, patches: Patches, together: bool) -> Tensor:
        """Markers (B, M, 3). `together` says that all B are looks at one picture, or its mirror."""
        sides = patches.places.new_zeros(len(patches.places), len(SIDES))
        for questions in (slice(0, 1), slice(1, None)):
            logits = self(patches, sides).sides[:, questions]
            sides[:, questions] = (logits.mean(0) if together else logits).sign()
        return self(patches, sides).markers()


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
