"""Ties a built extension to the sources that it was built from. setup.py runs this file too."""

import hashlib
from pathlib import Path

CSRC = Path(__file__).parents[1] / "csrc"


def source_digest() -> str:
    digest = hashlib.sha256()
    for path in sorted(CSRC.rglob("*")):
        if path.suffix in (".cpp", ".cu", ".cuh", ".h"):
            digest.update(path.read_bytes())
    return digest.hexdigest()[:16]
