"""The two presets of one pipeline: normals, an encoder, an implicit field and a graph decoder."""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, Literal, NamedTuple

import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import Tensor, nn

from topofast.body.model import Body, as_body
from topofast.body.regression import ParameterDecoder
from topofast.body.skeleton import STICKS
from topofast.errors import InputError
from topofast.geometry.camera import Camera, front_camera
from topofast.geometry.hierarchy import Hierarchy
from topofast.io import checkpoint
from topofast.io.files import PathLike, reading
from topofast.io.pretrained import pretrained
from topofast.nn.autoencoder import AutoencoderConfig, MeshAutoencoder
from topofast.nn.backbone import Backbone
from topofast.nn.field import OccupancyMLP, PixelAlignedField
from topofast.nn.hourglass import LatentRegressor, StackedHourglass
from topofast.nn.markers import MarkerLifter, MarkerLocator
from topofast.nn.patches import TAPS, Patches, describe
from topofast.nn.pix2pix import GlobalGenerator
from topofast.nn.stick_figure import draw_sticks
from topofast.nn.unet import NormalUNet, UNet
from topofast.ops.dispatch import quick_dtype

SHIPPED = Path(__file__).parents[1] / "assets" / "small.safetensors"
DEPTH_SCALE = 10.0
#: Pixels by which a picture, and its mirror image, are moved against the grid of patches.
_LOOKS = (0, 0), (4, 3)


@dataclass(frozen=True)
class Variant:
    """The paper's ablations: without the normal map, and with body parameters from a linear map."""

    use_normals: bool = True
    decoder: Literal["graph", "linear"] = "graph"


@dataclass(frozen=True)
class PaperConfig(Variant):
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
class SmallConfig(Variant):
    """The sizes of the shipped model."""

    size: int = 256
    unet: tuple[int, ...] = (32, 48, 64, 96, 96)
    backbone: str = "facebook/dinov2-small"
    backbone_width: int = 384
    markers: int = 96
    locator_width: int = 192
    locator_layers: int = 5
    lifter_width: int = 384
    width: int = 48
    hidden: tuple[int, ...] = (128, 64, 64)
    skips: tuple[int, ...] = (2,)
    autoencoder: AutoencoderConfig = field(
        default_factory=lambda: AutoencoderConfig(((), (), (32,), (48,)), 4, 24, 192)
    )


class Sight(NamedTuple):
    """What a model makes of one picture.

    Attributes:
        vertices: (V, 3), the decoder's.
        normals: (3, S, S), if the model predicts any.
        field: given the body's joints (55, 3), once they are fitted, makes the clothed shape.
    """

    vertices: Tensor
    normals: Tensor | None
    field: Callable[[Tensor], PixelAlignedField]


class Model(nn.Module):
    """What the presets share. All of it works in the frame of the crop; see `geometry.crop`."""

    preset: str
    normals: nn.Module
    #: A folder with the pretrained networks, instead of the hub.
    pretrained: Any = None

    def __init__(self, config: PaperConfig | SmallConfig, body: Body, hierarchy: Hierarchy | None):
        super().__init__()
        self.config, self.body = config, body
        shape = config.autoencoder
        hierarchy = hierarchy or Hierarchy.build(body(), len(shape.widths), shape.factor)
        self.autoencoder = MeshAutoencoder(hierarchy, shape)
        self.mlp = OccupancyMLP((config.width + 1, *config.hidden, 1), config.skips)
        self.linear: nn.Module = nn.Identity()
        if config.decoder == "linear":
            self.linear = ParameterDecoder(shape.latent, min(body.shape_directions.shape[-1], 16))

    def forward(self, image: Tensor, mask: Tensor) -> Sight:
        """Looks at an image (3, S, S) with its mask (S, S)."""
        raise NotImplementedError

    def preload(self) -> None:
        """Loads the pretrained parts now, and not at the first picture."""

    def decode(self, latent: Tensor, level: int = 0) -> Tensor:
        """The vertices (B, V, 3) of a level of the hierarchy."""
        if self.config.decoder == "linear":
            return self.linear(latent, self.body, self.autoencoder.hierarchy.origins[level])
        return self.autoencoder.decode(latent, level)

    def with_normals(self, image: Tensor, mask: Tensor) -> Tensor:
        """The encoder's input, (B, 6, H, W)."""
        with torch.no_grad():
            normals = self.normals(image) * mask[:, None] if self.config.use_normals else 0 * image
        return torch.cat([image, normals], 1)

    def _sight(
        self, vertices: Tensor, inputs: Tensor, features: Callable[[Tensor], Tensor]
    ) -> Sight:
        normals = inputs[0, 3:] if self.config.use_normals else None
        camera = Camera(front_camera().matrix.to(vertices))
        return Sight(vertices, normals, lambda joints: self.field(features(joints)[0], camera))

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

    def forward(self, image: Tensor, mask: Tensor) -> Sight:
        inputs = self.with_normals(image[None], mask[None])
        maps, latent = self.encode(inputs)
        return self._sight(self.decode(latent)[0], inputs, lambda joints: maps[-1])

    def encode(self, inputs: Tensor) -> tuple[list[Tensor], Tensor]:
        """The feature map of every stack, and the body's latent."""
        maps, pooled = self.encoder(inputs)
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

    def forward(self, image: Tensor, mask: Tensor) -> Sight:
        inputs = self.with_normals(image[None], mask[None])
        return self._sight(
            self.find_body(image, mask),
            inputs,
            lambda joints: self.features(inputs, joints[None, torch.tensor(STICKS)]),
        )

    def find_body(self, image: Tensor, mask: Tensor) -> Tensor:
        """The decoder's vertices (V, 3): the mean of two looks, one of them in a mirror."""
        images, masks = (torch.stack([x, x.flip(-1)]) for x in (image, mask))
        patches = self.patches(images, masks, torch.tensor(_LOOKS))
        direct, mirrored = self.decode(self.lifter(self.locator.locate(patches, together=True)))
        return (direct + self.body.mirrored(mirrored)) / 2

    @property
    def marker_vertices(self) -> Tensor:
        """The markers as indices (M,) of the body's own vertices."""
        return self.autoencoder.hierarchy.origins[self.autoencoder.top][self.markers.cpu()]

    def preload(self) -> None:
        load_backbone(self.backbone, self.pretrained, self.markers.device)

    def patches(self, image: Tensor, mask: Tensor, shifts: Tensor | None = None) -> Patches:
        backbone = load_backbone(self.backbone, self.pretrained, image.device)
        return describe(backbone, image, mask, shifts)

    def sticks(self, vertices: Tensor) -> Tensor:
        return self.body.joints(vertices)[:, torch.tensor(STICKS)]

    def features(self, inputs: Tensor, sticks: Tensor, left: Tensor | None = None) -> Tensor:
        """The map at half the resolution of a crop, or of windows from its columns `left` (B,)."""
        ticks = torch.linspace(-1, 1, inputs.shape[2] // 2, device=inputs.device)
        columns = torch.arange(inputs.shape[3] // 2, device=inputs.device).expand(len(inputs), -1)
        x = ticks[columns if left is None else columns + left[:, None] // 2]
        distance, depth = draw_sticks(sticks, x, -ticks)
        near = (1 - 5 * distance).clamp(min=0)
        pixels = F.pixel_unshuffle(inputs, 2)
        learned = self.encoder(torch.cat([pixels, near, 3 * near * depth], 1))
        parts = learned.float(), -2 * near, DEPTH_SCALE * depth
        return torch.cat([part.movedim(1, -1) for part in parts], -1).movedim(-1, 1)


PRESETS: dict[str, tuple[Any, Any]] = {
    "paper": (PaperModel, PaperConfig),
    "small": (SmallModel, SmallConfig),
}


@cache
def load_backbone(name: str, folder: PathLike | None, device: torch.device) -> Backbone:
    with pretrained(name, folder) as place, torch.inference_mode(False):
        config = json.loads((place / "config.json").read_bytes())
        stored = load_file(place / "model.safetensors")
        weights = {name: tensor.to(device, torch.float32) for name, tensor in stored.items()}
        return Backbone(config, weights, TAPS, quick_dtype(device))


def load_model(path: PathLike, body: Body) -> Model:
    """A checkpoint that was trained on `body`, or else on the free body."""
    tensors, about = checkpoint.read_checkpoint(path)
    # Random initial weights are about to be replaced, and must not use up the caller's seed.
    with reading(path, checkpoint.KIND), torch.random.fork_rng([]), torch.inference_mode(False):
        names = [name for name in tensors if name.startswith("hierarchy.")]
        hierarchy = Hierarchy.from_state({n.partition(".")[2]: tensors.pop(n) for n in names})
        own = (as_body(one, body.template.device) for one in (body, None))
        trained = next(
            (b for b in own if torch.equal(hierarchy.topologies[0].faces, b.faces.cpu())), None
        )
        if trained is None:
            raise InputError(
                f"{path} was trained on a body of {len(hierarchy.rest)} vertices whose faces "
                f"differ from those of this one, which has {len(body.template)}; give it that body"
            )
        model_type, config_type = PRESETS[about["preset"]]
        settings = {name: _tuples(value) for name, value in about["config"].items()}
        shape = {name: _tuples(value) for name, value in settings.pop("autoencoder").items()}
        config = config_type(**settings, autoencoder=AutoencoderConfig(**shape))
        model = model_type(config, trained, hierarchy)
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
