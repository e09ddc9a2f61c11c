"""Pretrained networks, by their names on the Hugging Face hub or from a folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from topofast.errors import InputError
from topofast.io.files import PathLike

_FILES = ["config.json", "model.safetensors"]


@contextmanager
def pretrained(name: str, folder: PathLike | None) -> Iterator[Path]:
    """Yields the files of the model `owner/model`. Failing to load them is an `InputError`.

    They are in `folder/model`, or else in the hub's cache, which is filled with a progress bar.
    """
    place = Path(folder, Path(name).name) if folder else _download(name)
    if missing := [file for file in _FILES if not (place / file).is_file()]:
        raise InputError(
            f"{place} lacks {' and '.join(missing)}; fill it with "
            f"`hf download {name} {' '.join(_FILES)} --local-dir {place}`"
        )
    try:
        yield place
    except Exception as error:
        raise InputError(f"cannot load {name} from {place}: {error}") from error


def _download(name: str) -> Path:
    import huggingface_hub as hub

    found = [hub.try_to_load_from_cache(name, file) for file in _FILES]
    if all(isinstance(path, str) for path in found):  # Then the hub need not be asked.
        return Path(str(found[0])).parent
    try:
        return Path([hub.hf_hub_download(name, file) for file in _FILES][-1]).parent
    except Exception as error:
        raise InputError(
            f"cannot get {name} from the Hugging Face hub ({type(error).__name__}). With no "
            f"network, run `hf download {name} {' '.join(_FILES)} --local-dir "
            f"FOLDER/{Path(name).name}` elsewhere, and pass FOLDER as `pretrained`"
        ) from error
