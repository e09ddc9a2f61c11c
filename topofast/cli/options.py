"""Options that several commands take, and what torchrun tells a process."""

import os
from pathlib import Path
from typing import Annotated

from typer import Option

Body = Annotated[Path | None, Option(help="An SMPL-X or SMPL file, instead of the free body.")]
Data = Annotated[Path | None, Option(help="The data folder; see the manual on training.")]
Device = Annotated[str, Option(help="Such as cpu or cuda.")]
Pretrained = Annotated[
    Path | None, Option(help="A folder with the pretrained networks, instead of the hub.")
]


def share() -> tuple[int, int]:
    """This process's rank under torchrun, and how many there are."""
    if "TORCHELASTIC_RUN_ID" not in os.environ:
        return 0, 1
    return int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])


def own_device(device: str) -> str:
    """Under torchrun, "cuda" is this process's own GPU."""
    return f"cuda:{os.environ['LOCAL_RANK']}" if device == "cuda" and share()[1] > 1 else device
