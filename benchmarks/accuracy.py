"""Accuracy beyond `topofast evaluate`, on data that nothing was tuned to.

    python -m benchmarks.accuracy DATA {outfits,scans,avatars,photos,reposing}

DATA is the folder that docs/training.md describes.
"""

import json
import subprocess
import sys
import tempfile
import time
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image

import topofast
from benchmarks.avatars import HELD_OUT, Avatar, captured_poses
from benchmarks.outfits import Outfit
from topofast import metrics
from topofast.avatar.export import top_four
from topofast.body.skeleton import JOINT, SIDES
from topofast.cli.evaluation import markdown
from topofast.evaluation import cases, scores
from topofast.geometry.raycast import Scene
from topofast.io.meshes import read_mesh, write_mesh
from topofast.pipelines.finder import Finder
from topofast.training.people.generator import People

SUITS = "male_casualsuit05", "male_elegantsuit01", "male_worksuit01", "female_elegantsuit01"
LIMBS = "shoulder", "elbow", "wrist", "hip", "knee", "ankle"


def outfits(data):
    people = People(data, held_out=True)
    for suit in SUITS:
        rows = []
        for seed in range(3):
            outfit = Outfit(people, suit, seed)
            mesh = topofast.register(outfit.start, outfit, fixed=outfit.pinned).mesh
            rows.append(
                [
                    1e3 * outfit.chamfer(outfit.start),
                    1e3 * outfit.chamfer(mesh),
                    100 * metrics.turned_over(mesh, outfit.start),
                ]
            )
        start, end, turned = np.mean(rows, 0)
        worst = np.max(rows, 0)[1]
        print(f"{suit}: {start:.1f} mm to {end:.2f}, at worst {worst:.2f}; {turned:.2f}% turned")


def scans(data):
    body, known = topofast.Body.load(), {}
    with tempfile.TemporaryDirectory() as folder:
        paths, out = sorted((data / "scans").glob("*.ply")), Path(folder, "out")
        for index, name in enumerate(HELD_OUT):
            avatar = Avatar(data / f"valid-avatars/{name}.glb")
            for number, pose in enumerate(captured_poses(data, 20, held_out=True, seed=index)):
                paths.append(Path(folder, f"{name}-{number}.ply"))
                mesh, known[paths[-1].stem] = avatar.posed(pose)
                write_mesh(paths[-1], mesh)
        for label, some in (
            ("one scan from a cold start", paths[-1:]),
            (f"all {len(paths)}", paths),
        ):
            start = time.perf_counter()
            subprocess.run([sys.executable, "-m", "topofast", "register", *some, "-o", out])
            print(f"{label}: {time.perf_counter() - start:.1f} s")

        errors, swapped = {}, []
        for path in (path for path in paths if (out / path.name).exists()):
            mesh = read_mesh(out / path.name)
            errors[path.stem] = 1e3 * metrics.outer_chamfer(mesh, read_mesh(path))
            found, truth = (
                body.joints(mesh.vertices[: len(body.template)].float()).numpy(),
                known.get(path.stem),
            )
            for limb in LIMBS if truth else ():
                ours = found[[JOINT[f"{side}_{limb}"] for side in SIDES]]
                theirs = np.array([truth[f"{side}_{limb}"] for side in SIDES])
                if (
                    np.linalg.norm(ours - theirs[::-1], axis=1).sum()
                    < np.linalg.norm(ours - theirs, axis=1).sum()
                ):
                    swapped.append(f"{path.stem} {limb}")
    for label, posed in (("artists' scans", False), ("posed avatars", True)):
        some = {name: error for name, error in errors.items() if (name in known) == posed}
        worst = max(some, key=some.get)
        mean = np.mean([*some.values()])
        print(f"{len(some)} {label}: mean {mean:.2f} mm, worst {some[worst]:.2f} ({worst})")
    print(f"refused: {len(paths) - len(errors)}; swapped: {swapped}")


def avatars(data):
    def posed():
        for index, name in enumerate(HELD_OUT):
            avatar = Avatar(data / f"valid-avatars/{name}.glb")
            for number, pose in enumerate(captured_poses(data, 10, held_out=True, seed=index)):
                yield cases.rendered(avatar.posed(pose)[0], avatar.paint, 0, 10 * index + number)

    rows = scores.over(topofast.Reconstructor.load(), posed())[0]
    print(markdown({"The held-out avatars, in 10 poses each": rows}))


def photos(data):
    def overlap(a, b):
        return (a & b).sum() / (a | b).sum()

    model, errors = topofast.Reconstructor.load(), []
    finder = Finder(None, torch.device("cpu"))
    for photo in json.loads((data / "photos/annotations.json").read_text()):
        picture, mask = (
            Image.open(data / f"photos/{photo['id']}{end}") for end in (".jpg", "_mask.png")
        )
        result, truth = model(picture, mask), np.array(mask) > 0
        marked = torch.tensor(photo["keypoints"]).view(17, 3)[5:]
        joints = torch.stack([result.joints[f"{side}_{limb}"] for limb in LIMBS for side in SIDES])
        missed = (result.to_pixels(joints) - marked[:, :2]).norm(dim=1) / photo["bbox"][3]
        errors += missed[marked[:, 2] > 0].tolist()

        flat = F.pad(result.to_pixels(result.mesh.vertices), (0, 1))
        rays = np.column_stack([np.argwhere(np.ones_like(truth))[:, ::-1], np.ones(truth.size)])
        covered = (
            Scene(topofast.Mesh(flat, result.mesh.faces)).meet(rays, np.array([0, 0, -1])).mask
        )
        with warnings.catch_warnings(record=True) as several:
            warnings.simplefilter("always")
            box, (x, y, width, height) = finder.box(picture), photo["bbox"]
            found = finder.mask(picture, (x, y, x + width, y + height) if several else box)
        ours, theirs = (
            float(points[-2, 0] - points[-1, 0]) for points in (result.to_pixels(joints), marked)
        )
        print(
            f"{photo['id']}: joints {np.median(missed[marked[:, 2] > 0]):.1%}, "
            f"silhouette IoU {overlap(covered.reshape(truth.shape), truth):.3f}, "
            f"automatic mask IoU {overlap(np.array(found) > 0, truth):.3f} "
            f"from {'the annotated box' if several else 'its own box'}, "
            f"faces {'us' if joints[0, 0] > joints[1, 0] else 'away'} and should face "
            f"{'us' if marked[0, 0] > marked[1, 0] else 'away'}, "
            f"ankles {ours:.0f} px apart and should be {theirs:.0f}"
        )
    print(f"median limb-joint error: {np.median(errors):.1%} of the person's height")


def reposing(data):
    people, rows = People(data, held_out=True), []
    for seed in range(20):
        rng = np.random.default_rng([3, seed])
        first = people.person(rng)
        second = people.posed(first.layers, first.shape, people.poses.draw(rng))
        result = topofast.register_scan(first.dressed)
        avatar, (weights, joints) = result.avatar, top_four(result.avatar.weights)
        four = replace(avatar, weights=0 * avatar.weights)
        four.weights.scatter_add_(1, joints, weights)
        reposed = avatar.pose(second.pose)
        dropped = (four.pose(second.pose).vertices - reposed.vertices).norm(dim=1)
        before, after = (
            metrics.outer_chamfer(result.mesh, first.dressed),
            metrics.outer_chamfer(reposed, second.dressed),
        )
        back = (avatar.pose().vertices - result.mesh.vertices).norm(dim=1).max()
        rows.append([before, after, back, dropped.mean(), dropped.max()])
    (before, after, _, mean, _), (_, _, back, _, most) = (
        1e3 * np.mean(rows, 0),
        1e3 * np.max(rows, 0),
    )
    print(f"Chamfer {before:.1f} mm as scanned, and {after:.1f} mm in a second pose")
    print(f"the fitted pose gives the mesh back to {back:.4f} mm")
    print(f"four weights a vertex move it by {mean:.3f} mm on average, and {most:.1f} at most")


if __name__ == "__main__":
    checks = {check.__name__: check for check in (outfits, scans, avatars, photos, reposing)}
    for name in sys.argv[2:]:
        checks[name](Path(sys.argv[1]))
