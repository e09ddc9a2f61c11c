"""How well registration fits, on data that nothing was tuned to.

    python -m benchmarks.accuracy DATA outfits
    python -m benchmarks.accuracy DATA scans
    python -m benchmarks.accuracy DATA photos

DATA is the folder that docs/training.md describes.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

import topofast
from benchmarks.avatars import HELD_OUT, Avatar, captured_poses
from benchmarks.outfits import Outfit
from topofast import metrics
from topofast.body.skeleton import JOINT, JOINTS, SIDES
from topofast.io.meshes import read_mesh, write_mesh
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
    body, cases = topofast.Body.load(), {}
    with tempfile.TemporaryDirectory() as folder:
        paths, out = sorted((data / "scans").glob("*.ply")), Path(folder, "out")
        for index, name in enumerate(HELD_OUT):
            avatar = Avatar(data / f"valid-avatars/{name}.glb")
            for number, pose in enumerate(captured_poses(data, 20, held_out=True, seed=index)):
                paths.append(Path(folder, f"{name}-{number}.ply"))
                mesh, cases[paths[-1].stem] = avatar.posed(pose)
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
                cases.get(path.stem),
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
        some = {name: error for name, error in errors.items() if (name in cases) == posed}
        worst = max(some, key=some.get)
        mean = np.mean([*some.values()])
        print(f"{len(some)} {label}: mean {mean:.2f} mm, worst {some[worst]:.2f} ({worst})")
    print(f"refused: {len(paths) - len(errors)}; swapped: {swapped}")


def photos(data):
    model, people, errors = topofast.Reconstructor.load(), People(data, held_out=True), []
    for seed in range(100):
        (sample,) = people.samples(np.random.default_rng([1, 1, seed]), 256, 8)
        result = model(sample["image"], sample["mask"])
        truth = torch.from_numpy(sample["body"]).float()
        truth = people.body.joints(truth * 1.75 / people.body.stature(truth))[:22]
        found = torch.stack([result.joints[name] for name in JOINTS[:22]])
        errors.append(((found - found[0]) - (truth - truth[0])).norm(dim=1).mean())
    print(
        f"MPJPE on {len(errors)} generated people with unseen clips: {1e3 * np.mean(errors):.0f} mm"
    )

    errors = []
    for photo in json.loads((data / "photos/annotations.json").read_text()):
        result = model(data / f"photos/{photo['id']}.jpg", data / f"photos/{photo['id']}_mask.png")
        marked = torch.tensor(photo["keypoints"]).view(17, 3)[5:]
        found = result.to_pixels(
            torch.stack([result.joints[f"{side}_{limb}"] for limb in LIMBS for side in SIDES])
        )
        errors += ((found - marked[:, :2]).norm(dim=1) / photo["bbox"][3])[
            marked[:, 2] > 0
        ].tolist()
    print(f"median limb-joint error on real photos: {np.median(errors):.1%} of the person's height")


if __name__ == "__main__":
    {"outfits": outfits, "scans": scans, "photos": photos}[sys.argv[2]](Path(sys.argv[1]))
