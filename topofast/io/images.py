"""Photos and masks."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from topofast.errors import InputError
from topofast.io.files import PathLike, reading

#: A path, a PIL image, or an array or tensor (H, W) or (H, W, channels) of bytes or of [0, 1].
Picture = Any
_ORIENTATION = ExifTags.Base.Orientation
#: Not all that Pillow knows: to read an EPS file, it would run it.
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "AVIF", "BMP", "GIF", "PPM")


def read_person(photo: Picture, mask: Picture | None = None) -> Image.Image:
    """The upright photo: in RGB, or if the person is marked, with an alpha of 255 or 0."""
    image = _open(photo, "photo")
    stored, turn = image.size, image.getexif().get(_ORIENTATION)
    image = _eight_bits(image)
    if mask is None:
        if not _has_transparency(image):
            return image.convert("RGB") if image.mode != "RGB" else image
        weights = image.getchannel("A")
    else:
        outline = _open(mask, "mask")
        if outline.size == stored != image.size and _ORIENTATION not in outline.getexif():
            outline.getexif()[_ORIENTATION] = turn  # It was drawn on the raw pixels.
        outline = _eight_bits(outline, grey=True)
        if outline.size != image.size:
            raise InputError(
                f"{_name(mask, 'mask')} is {outline.width} x {outline.height} pixels, but "
                f"{_name(photo, 'photo')} is {image.width} x {image.height}"
            )
        weights = outline.getchannel("A") if _has_transparency(outline) else outline.convert("L")
    brightest = max(value for value, count in enumerate(weights.histogram()) if count)
    if brightest == 0:
        name = f"the alpha of {_name(photo, 'photo')}" if mask is None else _name(mask, "mask")
        raise InputError(f"{name} is empty: no pixel belongs to a person")
    image.putalpha(weights.point(lambda value: 255 * (2 * value > brightest)))
    return image


def check_header(photo: PathLike, mask: PathLike | None) -> None:
    """Refuses files that are no pictures, or too large, without decoding them."""
    for path, role in ((photo, "photo"), (mask, "mask"))[: 1 + bool(mask)]:
        with _opened(path, role):
            pass


@contextmanager
def _opened(path: Any, role: str) -> Iterator[Image.Image]:
    with reading(path, f"a {role}"), open(path, "rb") as file, warnings.catch_warnings():
        # Pillow refuses more than 179 megapixels, and warns from half of that.
        warnings.simplefilter("ignore", Image.DecompressionBombWarning)
        try:
            yield Image.open(file, formats=_FORMATS)
        except UnidentifiedImageError:
            raise ValueError(f"it is none of {', '.join(_FORMATS)}") from None


def _name(picture: Picture, role: str) -> str:
    return (
        f"the {role} {os.fspath(picture)}"
        if isinstance(picture, str | os.PathLike)
        else f"the {role}"
    )


def _open(picture: Picture, role: str) -> Image.Image:
    if isinstance(picture, str | os.PathLike):
        with _opened(picture, role) as image:
            image.load()
            image.getexif()
            return image
    if isinstance(picture, Image.Image):
        return picture.copy()
    array = np.asarray(picture.detach().cpu() if hasattr(picture, "detach") else picture)
    if (
        array.shape[2:] not in ((), (1,), (3,), (4,))
        or array.ndim < 2
        or array.dtype.kind not in "biuf"
        or not array.size
    ):
        raise InputError(
            f"the {role} must be a path, a PIL image, or an array (H, W) or (H, W, 3 or 4), "
            f"not {array.dtype} of shape {array.shape}"
        )
    top = 1 if array.dtype.kind in "bf" else 65535 if array.dtype == np.uint16 else 255
    if role == "mask":  # Only its brighter half counts, whatever the scale.
        top = max(array.max(), 1)
    if not 0 <= array.min() <= array.max() <= top:
        raise InputError(
            f"the {role} is {array.dtype}, so it must lie in [0, {top}], "
            f"not in [{array.min()}, {array.max()}]"
        )
    pixels = np.round(array * np.float32(255 / top)).astype(np.uint8)
    return Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)


def _eight_bits(image: Image.Image, grey: bool = False) -> Image.Image:
    """Upright, in RGB or RGBA; or in L, if `grey` allows it."""
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith("I") or image.mode == "F":  # Pillow would clip these, not scale them.
        values = np.asarray(image, np.float32)
        full = next(top for top in (1, 255, 65535, np.inf) if not values.max() > top)
        image = Image.fromarray(np.round(values.clip(0) * (255 / full)).astype(np.uint8))
    plain = "L" if grey and image.mode in ("1", "L") else "RGB"
    mode = "RGBA" if image.has_transparency_data else plain
    return image if image.mode == mode else image.convert(mode)


def _has_transparency(image: Image.Image) -> bool:
    return image.mode == "RGBA" and any(image.getchannel("A").histogram()[:128])
