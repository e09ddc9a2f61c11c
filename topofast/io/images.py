"""Photos and masks."""

import os
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageOps

from topofast.errors import InputError
from topofast.io.files import reading

#: A path, a PIL image, or an array or tensor (H, W) or (H, W, channels) of bytes or of [0, 1].
Picture = Any
_ORIENTATION = ExifTags.Base.Orientation


def read_person(photo: Picture, mask: Picture | None = None) -> Image.Image:
    """The upright photo in RGBA, whose alpha is 255 on the person and 0 elsewhere."""
    stored = _open(photo, "photo")
    image = _rgba(ImageOps.exif_transpose(stored))
    if mask is None:
        if not _has_transparency(image):
            raise InputError(
                f"{_name(photo, 'photo')} has no transparent background, so it needs a mask that "
                "is white on the person"
            )
        weights = image.getchannel("A")
    else:
        outline = _open(mask, "mask")
        if outline.size == stored.size != image.size and _ORIENTATION not in outline.getexif():
            outline.getexif()[_ORIENTATION] = stored.getexif()[
                _ORIENTATION
            ]  # Drawn on the raw pixels.
        outline = _rgba(ImageOps.exif_transpose(outline))
        if outline.size != image.size:
            raise InputError(
                f"{_name(mask, 'mask')} is {outline.width} x {outline.height} pixels, but "
                f"{_name(photo, 'photo')} is {image.width} x {image.height}"
            )
        weights = outline.getchannel("A") if _has_transparency(outline) else outline.convert("L")
    brightest = int(np.asarray(weights).max())
    if brightest == 0:
        name = f"the alpha of {_name(photo, 'photo')}" if mask is None else _name(mask, "mask")
        raise InputError(f"{name} is empty: no pixel belongs to a person")
    image.putalpha(weights.point(lambda value: 255 * (2 * value > brightest)))
    return image


def _name(picture: Picture, role: str) -> str:
    return (
        f"the {role} {os.fspath(picture)}"
        if isinstance(picture, str | os.PathLike)
        else f"the {role}"
    )


def _open(picture: Picture, role: str) -> Image.Image:
    if isinstance(picture, str | os.PathLike):
        with reading(picture, f"a {role}"), Image.open(picture) as image:
            image.load()
            image.getexif()
            return image.copy()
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


def _rgba(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I") or image.mode == "F":  # Pillow would clip these, not scale them.
        values = np.asarray(image, np.float32)
        full = next(top for top in (1, 255, 65535, np.inf) if not values.max() > top)
        image = Image.fromarray(np.round(values.clip(0) * (255 / full)).astype(np.uint8))
    return image.convert("RGBA")


def _has_transparency(image: Image.Image) -> bool:
    return bool(np.asarray(image.getchannel("A")).min() < 128)
