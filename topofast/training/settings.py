"""What a training run is told, in a TOML file or on the command line."""

import tomllib
from pathlib import Path
from typing import Any, Literal

import pydantic
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt

from topofast.errors import InputError
from topofast.io.files import reading


class _Strict(pydantic.BaseModel, extra="forbid", frozen=True):
    pass


class Schedule(_Strict, frozen=True):
    """Changes to a stage's own schedule. `batch` is for each process."""

    steps: PositiveInt | None = None
    batch: PositiveInt | None = None
    rate: PositiveFloat | None = None


class Settings(_Strict, frozen=True):
    """docs/training.md describes each. Paths in a file are relative to that file."""

    preset: Literal["small", "paper"] = "small"
    samples: Path | None = None
    data: Path | None = None
    motions: Path | None = None
    body: Path | None = None
    pretrained: Path | None = None
    device: str = "cpu"
    mixed: bool = False
    seed: NonNegativeInt = 0
    save_every: PositiveInt = 250
    model: dict[str, Any] = pydantic.Field(default_factory=dict)
    stages: dict[str, Schedule] = pydantic.Field(default_factory=dict)


def read_settings(path: Path | None, **overrides: Any) -> Settings:
    """A file's settings, under those of the overrides that are not None."""
    given: dict[str, Any] = {}
    if path:
        with reading(path, "training settings"):
            given = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        paths = dict(checked(Settings, given, str(path)))
        given |= {key: path.parent / one for key, one in paths.items() if isinstance(one, Path)}
    given |= {key: value for key, value in overrides.items() if value is not None}
    return checked(Settings, given, "the settings")


def checked(kind: type, values: dict[str, Any], source: str) -> Any:
    """`values` as an instance of a typed class, or one line that names what is wrong with them."""
    try:
        return pydantic.TypeAdapter(kind).validate_python(values)
    except pydantic.ValidationError as error:
        faults = (f"{'.'.join(map(str, e['loc']))}: {e['msg'].lower()}" for e in error.errors())
        raise InputError(f"in {source}, {'; '.join(faults)}") from error
