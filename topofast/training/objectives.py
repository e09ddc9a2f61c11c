"""What each stage of training minimises.

An objective is made once for a stage. It is then called with a batch, and returns `loss` with other
figures that are only reported. Each is a mean over the samples, so that processes can share them.
"""

import os
import zlib
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from safetensors.torch import load, save
from torch import Tensor

from topofast import losses
from topofast.body.skeleton import JOINT
from topofast.geometry.camera import Camera, front_camera
from topofast.io.files import writing
from topofast.nn.markers import SIDES
from topofast.nn.patches import PATCHES, Patches
from topofast.pipelines.models import Model, PaperModel, SmallModel
from topofast.training import pictures
from topofast.training.batches import Batch, Sources

Objective = Callable[[Batch], dict[str, Tensor]]


def normals(model: Model, sources: Sources) -> Objective:
    """Eq. 1."""

    def objective(batch: Batch) -> dict[str, Tensor]:
        arrays = sources.pictures(model, batch.indices, "normals")
        maps = arrays["image"], arrays["mask"], arrays["normals"].movedim(-1, 1) / 127
        image, mask, target = _windows(batch, *maps)[1] if model.preset == "small" else maps
        with sources.autocast():
            predicted = model.normals(image)
        mask = mask & (target.abs().amax(1) > 0)  # A ragged mask takes in some background.
        if batch.show:
            batch.pictures += [image, predicted.float() * mask[:, None], target]
        return {"loss": losses.normal_map(predicted.float(), target, mask)}

    return objective


def autoencoder(model: Model, sources: Sources) -> Objective:
    """Eq. 5, between a body and its own reconstruction."""
    network = model.autoencoder
    if not network.mean.any():
        network.calibrate(sources.bodies(model, [np.random.default_rng(0)] * 256, level=0))

    def objective(batch: Batch) -> dict[str, Tensor]:
        # A decoder that only interpolates the finest level seldom needs to see it.
        level = int(network.top > 1 and batch.shared.random() < 0.95)
        bodies = sources.bodies(model, batch.rngs, level)
        return _mesh_terms(model, batch, network(bodies, level), bodies, level)

    return objective


def joint(model: PaperModel, sources: Sources, with_registration: bool = False) -> Objective:
    """Eq. 2: the field from every stack, and the mesh through the frozen decoder.

    Section 4.1 leaves registration to inference. `with_registration` adds Eq. 8 at zero offsets.
    """

    def objective(batch: Batch) -> dict[str, Tensor]:
        arrays = sources.pictures(model, batch.indices, "points", "inside", "body")
        with sources.autocast():
            maps, latent = model.encode(model.with_normals(arrays["image"], arrays["mask"]))
        vertices = model.decode(latent.float())
        stacks = [_field_terms(model, batch, one, front_camera(), arrays) for one in maps]
        terms = stacks[-1] | _mesh_terms(model, batch, vertices, arrays["body"], level=0)
        terms["loss"] = terms["loss"] + torch.stack([stack["loss"] for stack in stacks]).mean()
        if with_registration:
            occupancies = model.field(maps[-1].float(), front_camera())(vertices)
            terms["loss"] = terms["loss"] + losses.SURFACE_WEIGHT * losses.surface(occupancies)
        return terms

    return objective


def markers(model: SmallModel, sources: Sources) -> Objective:
    """Each marker's patch, its position from the patches near it, and the sides not told."""

    def objective(batch: Batch) -> dict[str, Tensor]:
        descriptors, places, target, apart = _described(model, sources, batch.indices)
        # Dropping patches, mostly the emptier ones, and channels regularises and saves time.
        order = torch.linspace(0, 2.5, PATCHES, device=batch.device) + batch.noise(PATCHES)
        some = torch.arange(len(order))[:, None], order.argsort()[:, : PATCHES * 7 // 8]
        channels = (batch.noise(1, descriptors.shape[-1]) < 1.5) / 0.933
        patches = Patches(descriptors[some] * channels.to(descriptors), places[some])
        told = batch.noise(1) > apart.new_tensor([-0.4, 0.0, 0.0])
        with sources.autocast():
            votes = model.locator(patches, apart.sign() * told)

        distances = torch.cdist(votes.centres, target[..., :2]) / places[:, :1, 2:]
        closeness, near = (-1.8 * distances.square()).topk(5, 1)
        nearness = closeness.softmax(1)
        # Depth counts for more: the outline later mends the rest, and nothing mends that.
        costs = target.new_tensor([15, 15, 26])
        errors = (votes.positions(near) - target.mT[:, None]).abs().mT @ costs
        each = nearness * (errors - votes.logits.log_softmax(1).gather(1, near))
        sides = F.binary_cross_entropy_with_logits(votes.sides, (apart / 0.02).sigmoid(), ~told)
        with torch.no_grad():
            found = votes.markers()
        if batch.show:
            batch.pictures.append(pictures.dots(found, target))
        missed = (found - target).norm(dim=-1).mean()
        return {"loss": each.sum(1).mean() + 1.5 * sides, "mm": 1e3 * missed, "sides": sides}

    return objective


def _described(model: SmallModel, sources: Sources, indices: np.ndarray) -> list[Tensor]:
    """Samples' descriptors, places and markers, and how far their left sides are to the right.

    The backbone is frozen and costs more than all that follows it, so it sees a sample once.
    """

    def kept(index: int) -> Path:
        path = sources.samples.paths[index]
        stamp = zlib.crc32(os.fsencode(f"{path.stat().st_mtime_ns}{model.config}"))
        return sources.cache / f"{path.stem}-{stamp:08x}.safetensors"

    paths = {index: kept(index) for index in indices}
    if new := [index for index, path in paths.items() if not path.exists()]:
        sources.cache.mkdir(parents=True, exist_ok=True)
        arrays = sources.pictures(model, np.array(new), "body")
        with sources.autocast():
            descriptors, places = model.patches(arrays["image"], arrays["mask"])
        x = model.body.joints(arrays["body"])[..., 0]
        left, right = (
            x[:, torch.tensor([[JOINT[f"{side}_{name}"] for name in pair] for pair in SIDES])]
            for side in ("left", "right")
        )
        found = arrays["body"][:, model.marker_vertices], (left - right).mean(2)
        for index, *row in zip(new, descriptors.bfloat16(), places, *found, strict=True):
            with writing(paths[index]) as scratch:
                scratch.write_bytes(save({str(k): x.cpu().contiguous() for k, x in enumerate(row)}))
    rows = [load(paths[index].read_bytes()) for index in indices]
    described = [torch.stack([row[key] for row in rows]).to(sources.device) for key in "0123"]
    return described if sources.settings.mixed else [x.float() for x in described]


def lifter(model: SmallModel, sources: Sources) -> Objective:
    """Eq. 5 through the frozen decoder, from markers that err as the locator's do."""
    level, hierarchy = model.autoencoder.top, model.autoencoder.hierarchy
    rest = hierarchy.rest[hierarchy.origins[level]].to(sources.device)[model.markers]
    together = (-torch.cdist(rest, rest).square() / (2 * 0.12**2)).exp()
    together /= together.norm(dim=1, keepdim=True)

    def objective(batch: Batch) -> dict[str, Tensor]:
        bodies, count = sources.bodies(model, batch.rngs, level), len(rest)
        # Neighbours err together, most of all in depth, and now and then a marker is lost.
        errors = together @ batch.noise(count, 3) * rest.new_tensor([0.006, 0.006, 0.018])
        errors += batch.noise(count, 3) * 0.007
        errors += batch.noise(count, 3) * 0.12 * (batch.noise(count, 1) > 2.3)
        found = bodies[:, model.markers] + errors * (0.5 * batch.noise(1, 1)).exp()
        return _mesh_terms(model, batch, model.decode(model.lifter(found), level), bodies, level)

    return objective


def field(model: SmallModel, sources: Sources) -> Objective:
    """Eq. 4, given a body that is right in depth and a little off in the image."""
    cells = model.config.size // 2

    def objective(batch: Batch) -> dict[str, Tensor]:
        arrays = sources.pictures(model, batch.indices, "points", "inside", "body")
        sticks = model.sticks(arrays["body"])
        sticks += batch.noise(*sticks.shape[1:]) * sticks.new_tensor([0.012, 0.012, 0.004])
        left, (image, mask) = _windows(batch, arrays["image"], arrays["mask"])
        with sources.autocast():
            features = model.features(model.with_normals(image, mask), sticks, left)

        # Each window's camera takes the crop's x to where it falls among the window's cells.
        span = features.shape[-1] - 1
        matrix = front_camera().matrix.to(sticks).repeat(len(left), 1, 1)
        matrix[:, 0, 0], matrix[:, 0, 3] = (cells - 1) / span, (cells - 1 - left) / span - 1
        return _field_terms(model, batch, features, Camera(matrix), arrays)

    return objective


def _windows(batch: Batch, image: Tensor, mask: Tensor, *more: Tensor) -> tuple[Tensor, list]:
    """Three eighths of each crop's width, about a column of the person. The rest is emptier."""
    size = mask.shape[-1]
    width, columns = 3 * size // 8, mask.sum(1).sqrt().cpu().double().numpy() + 1e-6
    middles = [r.choice(size, p=p / p.sum()) for r, p in zip(batch.rngs, columns, strict=True)]
    lefts = (np.array(middles) - width // 2).clip(0, size - width) // 2 * 2
    cut = [
        torch.stack([one[..., left : left + width] for one, left in zip(maps, lefts, strict=True)])
        for maps in (image, mask, *more)
    ]
    return torch.from_numpy(lefts).to(batch.device), cut


def _field_terms(
    model: Model, batch: Batch, features: Tensor, camera: Camera, arrays: dict[str, Tensor]
) -> dict[str, Tensor]:
    field = model.field(features.float(), camera)
    logits, inside = field.logits(arrays["points"]), arrays["inside"]
    seen = camera.sees(arrays["points"])
    if batch.show:
        batch.pictures.append(pictures.x_rays(field))
    right = ((logits > 0) == inside)[seen].float().mean()
    return {"loss": losses.occupancy(logits, inside, seen), "accuracy": right}


def _mesh_terms(
    model: Model, batch: Batch, vertices: Tensor, target: Tensor, level: int
) -> dict[str, Tensor]:
    faces = model.autoencoder.hierarchy.topologies[level].faces.to(target.device)
    if batch.show:
        batch.pictures.append(pictures.dots(vertices, target))
    missed = (vertices.detach() - target).norm(dim=-1).mean()
    return {"loss": losses.mesh(vertices, target, faces), "mm": 1e3 * missed}
