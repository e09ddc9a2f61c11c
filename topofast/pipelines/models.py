"""The two presets of one pipeline: normals, an encoder, an implicit field and a graph decoder."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from topofast.body.model import Body
from topofast.body.skeleton import STICKS
from topofast.errors import InputError
from topofast.geometry.camera import Camera
from topofast.geometry.hierarchy import Hierarchy
from topofast.io import checkpoint
from topofast.io.files import PathLike, reading
from topofast.nn.autoencoder import AutoencoderConfig, MeshAutoencoder
from topofast.nn.field import OccupancyMLP, PixelAlignedField
from topofast.nn.hourglass import LatentRegressor, StackedHourglass
from topofast.nn.markers import MarkerLifter, MarkerLocator, describe, load_backbone
from topofast.nn.pix2pix import GlobalGenerator
from topofast.nn.stick_figure import draw_sticks
from topofast.nn.unet import NormalUNet, UNet

SHIPPED = Path(__file__).parents[1] / "assets" / "small.safetensors"
DEPTH_SCALE = 10.0


@dataclass(frozen=True)
class PaperConfig:
    """The paper's sizes."""

    size: int = 512
    normal_width: int = 64
    normal_blocks: int = 9
    width: int = 256
    stacks: int = 4
    regressor: tuple[int, ...] = (1024, 1024)
    hidden: tuple[int, ...] = (1024, 512, 256, 128)
    skips: tuple[int, ...] = (2, 3, 4)
    autoencoder: AutoencoderConfig = field(default_factory=AutoencoderConfig)


@dataclass(frozen=True)
class SmallConfig:
    """The sizes of the shipped model."""

    size: int = 256
    unet: tuple[int, ...] = (32, 48, 64, 96, 96)
    backbone: str = "facebook/dinov2-small"
    backbone_width: int = 384
    markers: int = 96
    locator_width: int = 192
    locator_layers: int = 4
    lifter_width: int = 384
    width: int = 48
    hidden: tuple[int, ...] = (128, 64, 64)
    skips: tuple[int, ...] = (2,)
    autoencoder: AutoencoderConfig = field(
        default_factory=lambda: AutoencoderConfig(((), (), (32,), (48,)), 4, 24, 192)
    )


class Model(nn.Module):
    """What the presets share. All of it works in the frame of the crop; see `geometry.crop`."""

    preset: str
    normals: nn.Module

    def __init__(self, config: PaperConfig | SmallConfig, body: Body, hierarchy: Hierarchy | None):
        super().__init__()
        self.config, self.body = config, body
        shape = config.autoencoder
        hierarchy = hierarchy or Hierarchy.build(body(), len(shape.widths), shape.factor)
        self.autoencoder = MeshAutoencoder(hierarchy, shape)
        self.mlp = OccupancyMLP((config.width + 1, *config.hidden, 1), config.skips)

    def forward(self, image: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """A feature map and the body's vertices, for images (B, 3, S, S) and masks (B, S, S)."""
        raise NotImplementedError

    def with_normals(self, image: Tensor, mask: Tensor) -> Tensor:
        """The encoder's input, (B, 6, H, W)."""
        with torch.no_grad():
            return torch.cat([image, self.normals(image) * mask[:, None]], 1)

    def field(self, features: Tensor, camera: Camera) -> PixelAlignedField:
        return PixelAlignedField(features, self.mlp, camera, DEPTH_SCALE)

    def save(self, path: PathLike, half: bool = False) -> None:
        """Writes the weights, in float16 if `half`, with the configuration and the hierarchy."""
        tensors = self.state_dict()
        if half:
            tensors |= {name: weight.half() for name, weight in self.named_parameters()}
        tensors |= {f"hierarchy.{k}": v for k, v in self.autoencoder.hierarchy.state().items()}
        about = {"preset": self.preset, "config": asdict(self.config)}
        checkpoint.write_checkpoint(path, tensors, about)


class PaperModel(Model):
    """Figure 2: one hourglass encoder serves both the field and the mesh."""

    preset = "paper"

    def __init__(self, config: PaperConfig, body: Body, hierarchy: Hierarchy | None = None):
        super().__init__(config, body, hierarchy)
        self.normals = GlobalGenerator(config.normal_width, blocks=config.normal_blocks)
        self.encoder = StackedHourglass(6, config.width, config.stacks)
        widths = (4 * config.width, *config.regressor, config.autoencoder.latent)
        self.regressor = LatentRegressor(widths)

    def forward(self, image: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        maps, latent = self.encode(image, mask)
        return maps[-1], self.autoencoder.decode(latent)

    def encode(self, image: Tensor, mask: Tensor) -> tuple[list[Tensor], Tensor]:
        """The feature map of every stack, and the body's latent."""
        maps, pooled = self.encoder(self.with_normals(image, mask))
        return maps, self.regressor(pooled)


class SmallModel(Model):
    """Finds the body with a frozen backbone first, and then the clothes about that body."""

    preset = "small"
    markers: Tensor

    def __init__(self, config: SmallConfig, body: Body, hierarchy: Hierarchy | None = None):
        super().__init__(config, body, hierarchy)
        self.backbone, bones = config.backbone, len(STICKS)
        self.normals = NormalUNet(config.unet)
        self.locator = MarkerLocator(
            config.backbone_width, config.markers, config.locator_width, config.locator_layers
        )
        self.lifter = MarkerLifter(config.markers, config.autoencoder.latent, config.lifter_width)
        self.encoder = UNet(4 * 6 + 2 * bones, config.width - 2 * bones, config.unet)

        # Markers index the finest level that the autoencoder convolves.
        hierarchy = self.autoencoder.hierarchy
        candidates = hierarchy.rest[hierarchy.origins[self.autoencoder.top]]
        self.register_buffer("markers", _spread_out(candidates, config.markers))

        # The first units start as "how far before or behind this bone", which is slow to discover.
        first = self.mlp.tensors()[0][0].data
        first[:, -bones - 1 :] *= 0.1
        behind = F.pad(torch.eye(bones), (0, 1), value=-1)
        first[: 2 * bones, -bones - 1 :] = torch.cat([behind, -behind])

    def forward(self, image: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        votes = self.locator(*self.patches(image, mask))
        vertices = self.autoencoder.decode(self.lifter(votes.markers()))
        return self.features(image, mask, self.sticks(vertices)), vertices

    @property
    def marker_vertices(self) -> Tensor:
        """The markers as indices (M,) of the body's own vertices."""
        return self.autoencoder.hierarchy.origins[self.autoencoder.top][self.markers.cpu()]

    def patches(self, image: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        return describe(load_backbone(self.backbone, image.device), image, mask)

    def sticks(self, vertices: Tensor) -> Tensor:
        return self.body.joints(vertices)[:, torch.tensor(STICKS)]

    def features(
        self, image: Tensor, mask: Tensor, sticks: Tensor, left: Tensor | None = None
    ) -> Tensor:
        """The map at half the resolution of a crop, or of windows from its columns `left` (B,)."""
        ticks = torch.linspace(-1, 1, image.shape[2] // 2, device=image.device)
        columns = torch.arange(image.shape[3] // 2, device=image.device).expand(len(image), -1)
        x = ticks[columns if left is None else columns + left[:, None] // 2]
        distance, depth = draw_sticks(sticks, x, -ticks)
        near = (1 - 5 * distance).clamp(min=0)
        pixels = F.pixel_unshuffle(self.with_normals(image, mask), 2)
        learned = self.encoder(torch.cat([pixels, near, 3 * near * depth], 1))
        parts = learned.float(), -2 * near, DEPTH_SCALE * depth
        return torch.cat([part.movedim(1, -1) for part in parts], -1).movedim(-1, 1)


PRESETS: dict[str, tuple[Any, Any]] = {
    "paper": (PaperModel, PaperConfig),
    "small": (SmallModel, SmallConfig),
}


def load_model(path: PathLike, body: Body) -> Model:
    tensors, about = checkpoint.read_checkpoint(path)
    # Random initial weights are about to be replaced, and must not use up the caller's seed.
    with reading(path, checkpoint.KIND), torch.random.fork_rng([]), torch.inference_mode(False):
        names = [name for name in tensors if name.startswith("hierarchy.")]
        hierarchy = Hierarchy.from_state({n.partition(".")[2]: tensors.pop(n) for n in names})
        if not torch.equal(hierarchy.topologies[0].faces, body.faces.cpu()):
            raise InputError(
                f"{path} was trained on a body of {len(hierarchy.rest)} vertices whose faces "
                f"differ from those of this one, which has {len(body.template)}"
            )
        model_type, config_type = PRESETS[about["preset"]]
        settings = {name: _tuples(value) for name, value in about["config"].items()}
        shape = {name: _tuples(value) for name, value in settings.pop("autoencoder").items()}
        config = config_type(**settings, autoencoder=AutoencoderConfig(**shape))
        model = model_type(config, body, hierarchy)
        model.load_state_dict(tensors)
    return model.eval()


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value


def _spread_out(points: Tensor, count: int) -> Tensor:
    """The indices of `count` points, each as far as can be from those before it."""
    chosen = [int(points[:, 1].argmax())]
    distances = torch.full((len(points),), torch.inf)
    while len(chosen) < count:
        distances = distances.minimum((points - points[chosen[-1]]).norm(dim=1))
        chosen.append(int(distances.argmax()))
    return torch.tensor(chosen)
