"""Finds a person in a photo with DETR, and cuts them out with SAM 2."""

import gc
import math
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from scipy import ndimage
from torch import Tensor

from topofast.errors import ReconstructionError
from topofast.io.files import PathLike
from topofast.io.pretrained import pretrained
from topofast.nn.patches import imagenet
from topofast.ops.dispatch import quick_dtype

DETECTOR, SEGMENTER = "facebook/detr-resnet-50", "facebook/sam2.1-hiera-tiny"
#: Left, top, right and bottom, in pixels.
Box = tuple[float, float, float, float]

_PERSON = 1
#: All who are sure count as people; failing any, the best who is likely.
_LIKELY, _SURE = 0.6, 0.85
#: The pixels that the detector is shown. It looks closer only if it finds nobody.
_DETECTOR_AREAS = (384 * 512, 768 * 1024)
#: Half of what SAM was trained at, and a quarter of its time: the person fills the picture.
_SEGMENTER_SIZE = 512
#: The detector's ResNet is stored under timm's names, and timm would need torchvision.
_RESNET_NAMES = {
    r"model\.conv1\.": "model.embedder.embedder.convolution.",
    r"model\.bn1\.": "model.embedder.embedder.normalization.",
    r"downsample\.0": "shortcut.convolution",
    r"downsample\.1": "shortcut.normalization",
    **{rf"(?<=\d)\.conv{n + 1}\.": f".layer.{n}.convolution." for n in range(3)},
    **{rf"(?<=\d)\.bn{n + 1}\.": f".layer.{n}.normalization." for n in range(3)},
    **{rf"model\.layer{n + 1}\.": f"model.encoder.stages.{n}.layers." for n in range(4)},
}


class Finder:
    """Each network is loaded when it is first needed; a photo with a mask needs neither."""

    def __init__(self, folder: PathLike | None, device: torch.device) -> None:
        self.folder, self.device, self.dtype = folder, device, quick_dtype(device)

    @torch.no_grad()
    def box(self, photo: Image.Image) -> Box:
        """The most prominent person: the largest, unless they are far off to one side."""
        boxes = next(filter(len, (self._detect(photo, area) for area in _DETECTOR_AREAS)), None)
        if boxes is None:
            raise ReconstructionError(
                "no person was found in the photo; if there is one, give their box or their mask"
            )
        off_centre = (boxes[:, :2] - 0.5).norm(dim=1)
        centre, extent = boxes[(boxes[:, 2:].prod(1) * (1 - off_centre)).argmax()].view(2, 2)
        corners = torch.stack([centre - extent / 2, centre + extent / 2]).clamp(0, 1)
        left, top, right, bottom = (corners * torch.tensor(photo.size)).flatten().round().tolist()
        if len(boxes) > 1:
            warnings.warn(
                f"the photo shows {len(boxes)} people; took the most prominent, in the box "
                f"{left:.0f},{top:.0f},{right:.0f},{bottom:.0f}. Give a box to choose another",
                stacklevel=7,
            )
        return left, top, right, bottom

    @torch.no_grad()
    def mask(self, photo: Image.Image, box: Box) -> Image.Image:
        """The person in a box: 255 on them and 0 elsewhere, at the photo's size."""
        corners = np.reshape(box, (2, 2))
        margin = 0.6 * np.ptp(corners, axis=0).max()
        low = np.maximum(corners.mean(0) - margin, 0).astype(int)
        high = np.minimum(corners.mean(0) + margin + 1, photo.size).astype(int)
        prompt = torch.from_numpy((corners - low) / (high - low) * _SEGMENTER_SIZE)
        found = self._segmenter(
            pixel_values=self._pixels(photo, (_SEGMENTER_SIZE,) * 2, (*low, *high)),
            input_boxes=prompt.view(1, 1, 4).to(self.device, torch.float32),
            multimask_output=False,
        )
        doubled = F.interpolate(found.pred_masks[0].float(), scale_factor=2, mode="bicubic")
        logits = doubled[0, 0].cpu().numpy()

        for side in (1, -1):  # Specks, and then pinholes.
            parts, _ = ndimage.label(side * logits > 0)
            sizes = np.bincount(parts.ravel())
            small = sizes[parts] < (0.02 if side > 0 else 0.003) * (logits > 0).sum()
            logits[small & (parts > 0)] *= -1
        soft = Image.fromarray((127.5 + 12 * logits).clip(0, 255).astype(np.uint8))
        soft = soft.resize(tuple(high - low), Image.Resampling.BILINEAR)
        mask = Image.new("L", photo.size)
        mask.paste(soft.point(lambda value: 255 * (value > 127)), tuple(low))
        return mask

    def _detect(self, photo: Image.Image, area: int) -> Tensor:
        """People's centres and extents (N, 4), as shares of the photo."""
        scale = math.sqrt(area / (photo.width * photo.height))
        # Few distinct sizes: each new one leaves the heap a little more fragmented.
        width, height = (64 * min(max(round(side * scale / 64), 1), 64) for side in photo.size)
        found = self._detector(self._pixels(photo, (width, height)))
        odds = found.logits.float().softmax(-1)[..., _PERSON]
        return found.pred_boxes[odds >= odds.max().clamp(_LIKELY, _SURE)].float().cpu()

    def _pixels(self, photo: Image.Image, size: tuple[int, ...], box: Any = None) -> Tensor:
        small = photo.resize((size[0], size[1]), Image.Resampling.BILINEAR, box, reducing_gap=2)
        pixels = torch.from_numpy(np.array(small.convert("RGB"))).to(self.device)
        return imagenet(pixels[None].movedim(-1, 1) / 255).to(self.dtype)

    @cached_property
    def _detector(self) -> torch.nn.Module:
        with _loading(DETECTOR, self.folder) as place:
            from transformers import DetrConfig, DetrForObjectDetection, ResNetConfig

            config = DetrConfig(
                backbone_config=ResNetConfig(out_features=["stage4"]), num_labels=91
            )
            detector, report = DetrForObjectDetection.from_pretrained(
                place, config=config, key_mapping=_RESNET_NAMES, output_loading_info=True
            )
            if missing := report["missing_keys"]:
                raise ValueError(f"it lacks {min(missing)}")
        return detector.to(self.device, self.dtype, memory_format=torch.channels_last)

    @cached_property
    def _segmenter(self) -> torch.nn.Module:
        with _loading(SEGMENTER, self.folder) as place:
            from transformers import Sam2Config, Sam2Model

            config = Sam2Config.from_pretrained(place)
            config.prompt_encoder_config.image_size = _SEGMENTER_SIZE
            sizes = [[_SEGMENTER_SIZE // stride] * 2 for stride in (4, 8, 16)]
            config.vision_config.backbone_feature_sizes = sizes
            return Sam2Model.from_pretrained(place, config=config).to(self.device, self.dtype)


@contextmanager
def _loading(name: str, folder: PathLike | None) -> Iterator[Path]:
    """A model's files, with `transformers` silent, and no garbage collection to slow its import."""
    with pretrained(name, folder) as place, ExitStack() as restore:
        if gc.isenabled():
            gc.disable()
            restore.callback(gc.enable)
        from transformers.utils import logging

        if logging.is_progress_bar_enabled():
            logging.disable_progress_bar()
            restore.callback(logging.enable_progress_bar)
        restore.callback(logging.set_verbosity, logging.get_verbosity())
        logging.set_verbosity_error()
        yield place
