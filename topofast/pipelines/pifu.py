"""Runs a PIFu checkpoint (Saito et al., 2019) on our kernels."""

import re

import torch
from torch import Tensor, nn

from topofast.errors import InputError
from topofast.geometry.arrays import as_floats
from topofast.geometry.camera import Camera, front_camera
from topofast.io.files import MOST_EXPANDED, PathLike, reading, require_modest_archive
from topofast.nn.field import OccupancyMLP, PixelAlignedField
from topofast.nn.hourglass import StackedHourglass
from topofast.ops.checks import as_device, check_shape

SIZE, DEPTH_SCALE = 512, 1.28
_KIND = "a topofast checkpoint or a PIFu net_G"
#: From our names to PIFu's, in turn.
_NAMES = (
    (r"^mlp\.layers\.", "surface_classifier.conv"),
    (r"^encoder\.stem\.0", "image_filter.conv1"),
    (r"^encoder\.stem\.1", "image_filter.bn1"),
    *((rf"^encoder\.stem\.{i}", f"image_filter.conv{n}") for i, n in ((3, 2), (5, 3), (6, 4))),
    *(
        (rf"^encoder\.tops\.(\d+)\.{i}", rf"image_filter.{name}\1")
        for i, name in enumerate(("top_m_", "conv_last", "bn_end"))
    ),
    *(
        (rf"^encoder\.{ours}\.", f"image_filter.{theirs}")
        for ours, theirs in (
            ("hourglasses", "m"),
            ("outputs", "l"),
            ("from_top", "bl"),
            ("from_output", "al"),
        )
    ),
    (r"\.inner\.inner\.", ".b2_plus_1."),
    *((rf"\.inner\.{way}\.", f".b{n + 1}_1.") for n, way in enumerate(("across", "down", "up"))),
    *((rf"\.{way}\.", f".b{n + 1}_2.") for n, way in enumerate(("across", "down", "up"))),
    *((rf"\.convs\.{n}\.0", f".bn{n + 1}") for n in range(3)),
    *((rf"\.convs\.{n}\.2", f".conv{n + 1}") for n in range(3)),
    (r"\.shortcut\.", ".downsample."),
)


class Pifu(nn.Module):
    """PIFu's shape network, with group norm and average pooling as in its released weights."""

    def __init__(self, stacks: int = 4) -> None:
        super().__init__()
        self.encoder = StackedHourglass(3, 256, stacks, pooled=True)
        self.mlp = OccupancyMLP(skips=(1, 2, 3, 4))

    def field(self, image: Tensor) -> PixelAlignedField:
        """The person in an RGB image (3, 512, 512) in [-1, 1] that is 0 outside their mask."""
        image = as_floats(image, "image").to(self.mlp.tensors()[0][0])
        check_shape("image", image, 3, SIZE, SIZE)
        if not image.abs().max() <= 1.001:
            raise InputError(f"image must lie in [-1, 1], but reaches {image.abs().max():.3g}")
        features = self.encoder(image[None])[0][-1][0]
        return PixelAlignedField(
            features, self.mlp, Camera(front_camera().matrix.to(image)), DEPTH_SCALE
        )


def load_pifu(path: PathLike, device: torch.device | str = "cpu") -> Pifu:
    """Opens a `net_G` file. Only tensors are read from it, so it cannot run code."""
    with reading(path, _KIND, MOST_EXPANDED), torch.inference_mode(False):
        require_modest_archive(path)
        try:
            stored = torch.load(path, "cpu", weights_only=True)
        except OSError:
            raise
        except Exception as error:  # torch's own message suggests running the file after all.
            raise ValueError("it is no plain dictionary of tensors") from error
        stored = {name.removeprefix("module."): tensor for name, tensor in stored.items()}
        if any("running_mean" in name for name in stored):
            raise ValueError("it was trained with batch norm, and only group norm is supported")
        with torch.device("meta"):
            pifu = Pifu(
                sum(bool(re.fullmatch(r"image_filter\.l\d+\.bias", n)) for n in stored) or 4
            )
        tensors = {}
        for ours, wanted in pifu.state_dict().items():
            theirs = ours
            for pattern, replacement in _NAMES:
                theirs = re.sub(pattern, replacement, theirs)
            if stored[theirs].squeeze().shape != wanted.squeeze().shape:
                raise ValueError(
                    f"{theirs} is {tuple(stored[theirs].shape)}, and not {tuple(wanted.shape)}. "
                    "For PIFuHD, ICON or PaMIR, pass their own function to `register`"
                )
            tensors[ours] = stored[theirs].float().reshape(wanted.shape)
        pifu.load_state_dict(tensors, assign=True)
    return pifu.to(as_device(device)).eval().requires_grad_(False)
