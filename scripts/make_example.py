"""Makes examples/person.png and examples/wave.npz, and from them the manual's two pictures.

    python scripts/make_example.py DATA

DATA is the generator's folder; see docs/training.md.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from scipy.spatial.transform import Rotation

from topofast import Motion, Reconstructor
from topofast.body.fitting import relaxed_pose
from topofast.body.model import Body
from topofast.body.skeleton import JOINT
from topofast.training.dataset import training_avatars
from topofast.training.people.camera import Viewpoint
from topofast.training.people.generator import People
from topofast.training.people.poses import Poses

ROOT = Path(__file__).parents[1]
SEED, SIZE = (2027, 27), 512
RATE, SECONDS = 30, 2.4


def picture(data: Path, seed: tuple[int, int] = SEED) -> Image.Image:
    body, rng = Body.load(), np.random.default_rng(seed)
    people = People(
        data, body=body, models=training_avatars(data, body, ROOT / "build/fits", 2 * SIZE)
    )
    person = people.person(rng, Poses().draw(rng))
    turn = torch.from_numpy(Rotation.from_euler("y", 15, degrees=True).as_matrix()).float()
    frame = Viewpoint(turn, 8.0).about(person.dressed.vertices)
    hits, colours, _ = people.render(rng, person, frame, 2 * SIZE)
    pixels = hits.image(np.column_stack([colours.clip(0, 1), np.ones(len(colours))]))
    return Image.fromarray(np.round(255 * pixels).astype(np.uint8)).reduce(2)


def wave() -> dict[str, np.ndarray]:
    """Marching on the spot, turning from side to side, and waving; in AMASS's format, with Z up."""
    phase = np.linspace(0, 2 * np.pi, round(RATE * SECONDS), endpoint=False)
    step, poses = np.sin(2 * phase), np.tile(relaxed_pose().numpy(), (len(phase), 1, 1))

    def turn(joint: str, order: str, *angles: np.ndarray | float) -> None:
        columns = np.column_stack(np.broadcast_arrays(phase, *angles)[1:])
        poses[:, JOINT[joint]] = Rotation.from_euler(order, columns).as_rotvec()

    turn("pelvis", "XY", np.pi / 2, 0.7 * np.sin(phase))
    turn("head", "Y", -0.35 * np.sin(phase))
    for side, lift in (("left", step.clip(0) ** 2), ("right", (-step).clip(0) ** 2)):
        turn(f"{side}_hip", "X", -0.8 * lift)
        turn(f"{side}_knee", "X", 1.3 * lift)
    turn("left_shoulder", "XZ", 0.35 * step, -1.25)
    turn("left_elbow", "Y", 0.2 * step - 0.45)
    turn("right_shoulder", "YX", 0.3, -1.3)
    turn("right_elbow", "Y", 1.35 + 0.35 * np.sin(4 * phase))
    return {
        "poses": poses.reshape(len(phase), -1).astype(np.float32),
        "trans": np.tile(np.float32([0, 0, 0.95]), (len(phase), 1)),
        "mocap_frame_rate": np.array(RATE),
    }


if __name__ == "__main__":
    picture(Path(sys.argv[1])).save(ROOT / "examples/person.png", optimize=True)
    np.savez_compressed(ROOT / "examples/wave.npz", allow_pickle=False, **wave())
    result = Reconstructor.load()(ROOT / "examples/person.png")
    result.save(ROOT / "docs/preview.png")
    result.avatar.save(ROOT / "docs/wave.gif", Motion.load(ROOT / "examples/wave.npz"))
