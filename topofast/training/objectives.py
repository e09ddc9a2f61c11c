"""What each stage of training minimises.

An objective is made once for a stage. It is then called with the indices of a batch, and returns
the loss first, followed by figures that are only reported.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from topofast import losses
from topofast.errors import InputError
from topofast.geometry.camera import Camera, front_camera
from topofast.geometry.crop import network_input
from topofast.nn.markers import PATCHES
from topofast.pipelines.models import Model, PaperModel, SmallModel
from topofast.training.dataset import Samples
from topofast.training.people.generator import People

Objective = Callable[[np.ndarray], dict[str, Tensor]]


@dataclass
class Sources:
    """Where a stage finds its data: prepared samples, or bodies generated as it goes."""

    folder: Path | None
    data: Path | None
    rng: np.random.Generator
    device: torch.device
    mixed: bool = False

    def autocast(self) -> torch.autocast:
        """For the image networks only: bfloat16 would blur a position by millimetres."""
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.mixed)

    @cached_property
    def samples(self) -> Samples:
        if self.folder is None:
            raise InputError("this stage trains on pictures: name a folder from `topofast prepare`")
        return Samples(self.folder)

    @cached_property
    def people(self) -> People:
        return People(self.data)

    def pictures(self, model: Model, indices: np.ndarray, *names: str) -> dict[str, Tensor]:
        """A batch with `image` as the networks take it, `mask`, and the named arrays."""
        batch = self.samples.read(indices, "image", "mask", *names)
        if batch["mask"].shape[-1] != model.config.size:
            raise InputError(
                f"the samples in {self.folder} are {batch['mask'].shape[-1]} pixels across, and "
                f"this model takes {model.config.size}; prepare them with the same preset"
            )
        batch = {name: tensor.to(self.device) for name, tensor in batch.items()}
        batch["image"] = network_input(batch["image"], batch["mask"])
        return batch

    def bodies(self, model: Model, count: int, level: int) -> Tensor:
        subset = model.autoencoder.hierarchy.origins[level]
        return self.people.bodies(self.rng, count, subset).to(self.device)

    def noise(self, *shape: int) -> Tensor:
        return torch.from_numpy(self.rng.standard_normal(shape, np.float32)).to(self.device)


def normals(model: Model, sources: Sources) -> Objective:
    """Eq. 1."""

    def objective(indices: np.ndarray) -> dict[str, Tensor]:
        batch = sources.pictures(model, indices, "normals")
        maps = batch["image"], batch["mask"], batch["normals"].movedim(-1, 1)
        image, mask, target = _windows(sources, *maps)[1] if model.preset == "small" else maps
        with sources.autocast():
            predicted = model.normals(image)
        mask = mask & (target.abs().amax(1) > 0)  # A ragged mask takes in some background.
        return {"loss": losses.normal_map(predicted.float(), target / 127, mask)}

    return objective


def autoencoder(model: Model, sources: Sources) -> Objective:
    """Eq. 5, between a body and its own reconstruction."""
    network = model.autoencoder
    if not network.mean.any():
        network.calibrate(sources.bodies(model, 256, level=0))

    def objective(indices: np.ndarray) -> dict[str, Tensor]:
        # A decoder that only interpolates the finest level seldom needs to see it.
        level = int(network.top > 1 and sources.rng.random() < 0.95)
        bodies = sources.bodies(model, len(indices), level)
        return _mesh_terms(model, network(bodies, level), bodies, level)

    return objective


def joint(model: PaperModel, sources: Sources, with_registration: bool = False) -> Objective:
    """Eq. 2: the field from every stack, and the mesh through the frozen decoder.

    Section 4.1 leaves registration to inference. `with_registration` adds Eq. 8 at zero offsets.
    """

    def objective(indices: np.ndarray) -> dict[str, Tensor]:
        batch = sources.pictures(model, indices, "points", "inside", "body")
        with sources.autocast():
            maps, latent = model.encode(batch["image"], batch["mask"])
        vertices = model.autoencoder.decode(latent.float())
        stacks = [_field_terms(model, features, front_camera(), batch) for features in maps]
        terms = stacks[-1] | _mesh_terms(model, vertices, batch["body"], level=0)
        terms["loss"] = terms["loss"] + torch.stack([stack["loss"] for stack in stacks]).mean()
        if with_registration:
            occupancies = model.field(maps[-1].float(), front_camera())(vertices)
            terms["loss"] = terms["loss"] + losses.SURFACE_WEIGHT * losses.surface(occupancies)
        return terms

    return objective


def markers(model: SmallModel, sources: Sources) -> Objective:
    """Each marker's patch, and its position from the patches near it."""
    vertices = model.marker_vertices
    # The backbone is frozen and costs more than all that follows it, so it sees a sample once.
    seen: dict[int, tuple[Tensor, ...]] = {}

    def objective(indices: np.ndarray) -> dict[str, Tensor]:
        new = np.array([index for index in indices if index not in seen])
        if len(new):
            batch = sources.pictures(model, new, "body")
            with sources.autocast():
                descriptors, cells = model.patches(batch["image"], batch["mask"])
            kept = descriptors.bfloat16().cpu(), cells.cpu(), batch["body"][:, vertices].cpu()
            seen.update(zip(new, zip(*kept, strict=True), strict=True))
        rows = zip(*(seen[index] for index in indices), strict=True)
        descriptors, cells, target = (torch.stack(row).to(sources.device) for row in rows)

        # Dropping patches, mostly the emptier ones at the end, regularises and saves time.
        order = torch.linspace(0, 2.5, PATCHES, device=sources.device) + sources.noise(*cells.shape)
        some = order.argsort()[:, : PATCHES * 3 // 4]
        descriptors = descriptors.take_along_dim(some[..., None], 1).float()
        with sources.autocast():
            votes = model.locator(descriptors, cells.gather(1, some))
        apart = (target[:, :, :2, None] - votes.centres.mT[:, None]).square().sum(2)
        nearness = (-apart / (2 * 0.06**2)).softmax(-1)
        errors = (votes.positions - target[..., None]).abs().sum(2)
        cross_entropy = -(nearness * votes.logits.log_softmax(-1)).sum(-1).mean()
        with torch.no_grad():
            missed = (votes.markers() - target).norm(dim=-1).mean()
        return {"loss": cross_entropy + 15 * (nearness * errors).sum(-1).mean(), "mm": 1e3 * missed}

    return objective


def lifter(model: SmallModel, sources: Sources) -> Objective:
    """Eq. 5 through the frozen decoder, from markers that err as the locator's do."""
    level, hierarchy = model.autoencoder.top, model.autoencoder.hierarchy
    rest = hierarchy.rest[hierarchy.origins[level]].to(sources.device)[model.markers]
    together = (-torch.cdist(rest, rest).square() / (2 * 0.12**2)).exp()
    together /= together.norm(dim=1, keepdim=True)

    def objective(indices: np.ndarray) -> dict[str, Tensor]:
        bodies = sources.bodies(model, len(indices), level)
        count, shape = len(indices), (len(indices), len(rest), 3)
        # Neighbours err together, most of all in depth, and now and then a marker is lost.
        errors = together @ sources.noise(*shape) * rest.new_tensor([0.008, 0.008, 0.025])
        errors += sources.noise(*shape) * 0.01
        errors += sources.noise(*shape) * 0.15 * (sources.noise(count, len(rest), 1) > 2.1)
        found = bodies[:, model.markers] + errors * (0.5 * sources.noise(count, 1, 1)).exp()
        vertices = model.autoencoder.decode(model.lifter(found), level)
        return _mesh_terms(model, vertices, bodies, level)

    return objective


def field(model: SmallModel, sources: Sources) -> Objective:
    """Eq. 4, given a body that is right in depth and a little off in the image."""
    cells = model.config.size // 2

    def objective(indices: np.ndarray) -> dict[str, Tensor]:
        batch = sources.pictures(model, indices, "points", "inside", "body")
        sticks = model.sticks(batch["body"])
        sticks += sources.noise(*sticks.shape) * sticks.new_tensor([0.014, 0.014, 0.004])
        left, (image, mask) = _windows(sources, batch["image"], batch["mask"])
        with sources.autocast():
            features = model.features(image, mask, sticks, left)

        # Each window's camera takes the crop's x to where it falls among the window's cells.
        span = features.shape[-1] - 1
        matrix = front_camera().matrix.to(sticks).repeat(len(left), 1, 1)
        matrix[:, 0, 0], matrix[:, 0, 3] = (cells - 1) / span, (cells - 1 - left) / span - 1
        return _field_terms(model, features, Camera(matrix), batch)

    return objective


def _windows(sources: Sources, image: Tensor, mask: Tensor, *more: Tensor) -> tuple[Tensor, list]:
    """Half of each crop's width, about a column of the person; the rest is mostly empty."""
    width = mask.shape[-1] // 2
    columns = mask.sum(1).sqrt().cpu().double().numpy() + 1e-6
    middles = np.array([sources.rng.choice(len(odds), p=odds / odds.sum()) for odds in columns])
    lefts = (middles - width // 2).clip(0, width) // 2 * 2
    cut = [
        torch.stack([one[..., left : left + width] for one, left in zip(maps, lefts, strict=True)])
        for maps in (image, mask, *more)
    ]
    return torch.from_numpy(lefts).to(sources.device), cut


def _field_terms(
    model: Model, features: Tensor, camera: Camera, batch: dict[str, Tensor]
) -> dict[str, Tensor]:
    logits = model.field(features.float(), camera).logits(batch["points"])
    inside, seen = batch["inside"], camera.sees(batch["points"])
    right = ((logits > 0) == inside)[seen].float().mean()
    return {"loss": losses.occupancy(logits, inside, seen), "accuracy": right}


def _mesh_terms(model: Model, vertices: Tensor, target: Tensor, level: int) -> dict[str, Tensor]:
    faces = model.autoencoder.hierarchy.topologies[level].faces.to(target.device)
    missed = (vertices.detach() - target).norm(dim=-1).mean()
    return {"loss": losses.mesh(vertices, target, faces), "mm": 1e3 * missed}
