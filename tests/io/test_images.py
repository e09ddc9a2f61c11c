import numpy as np
import pytest
import torch
from PIL import Image

from topofast import InputError
from topofast.io.images import read_person

GREY = np.add.outer(np.arange(48) * 3, np.arange(32) * 3).astype(np.uint8)
RGB = np.dstack([GREY] * 3)
MASK = np.zeros((48, 32), bool)
MASK[8:40, 8:16] = True
EXPECTED = np.dstack([RGB, MASK * np.uint8(255)])


def saved(image, path, **options):
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(path, **options)
    return path


def assert_right(image, tolerance=0):
    assert np.abs(np.asarray(image, int) - EXPECTED).max() <= tolerance


@pytest.mark.parametrize(
    ("mode", "name", "tolerance"),
    [
        *((mode, "a.png", 0) for mode in ("RGB", "RGBA", "L", "LA", "P")),
        ("CMYK", "a.tiff", 0),
        ("CMYK", "é 'a'.JPG", 4),
        ("RGB", "a.webp", 6),
    ],
)
def test_photos_in_any_mode_and_format(tmp_path, mode, name, tolerance):
    assert_right(
        read_person(saved(Image.fromarray(GREY).convert(mode), tmp_path / name), MASK), tolerance
    )


def test_16_bits_and_arrays(tmp_path):
    deep = GREY.astype(np.uint16) * 257
    for photo in (
        saved(deep, tmp_path / "a.png"),
        deep,
        RGB,
        RGB / 255,
        torch.tensor(RGB),
        Image.fromarray(RGB),
    ):
        assert_right(read_person(photo, torch.tensor(MASK)))


@pytest.mark.parametrize(
    ("mask", "name"),
    [
        (MASK, "m.png"),
        (MASK.astype(np.uint8), "m.png"),
        (MASK.astype(np.uint16) * 65535, "m.png"),
        (EXPECTED[..., 3], "m.jpg"),
        (EXPECTED[..., [3, 3, 3]], "m.png"),
        (np.dstack([0 * RGB, EXPECTED[..., 3]]), "m.png"),
    ],
)
def test_masks_however_they_are_saved(tmp_path, mask, name):
    assert_right(read_person(RGB, saved(mask, tmp_path / name)))


def test_alpha_is_the_mask(tmp_path):
    assert_right(read_person(saved(EXPECTED, tmp_path / "a.png")))


@pytest.mark.parametrize("mask_is", ["upright", "raw", "tagged"])
@pytest.mark.parametrize("suffix", ["jpg", "tiff"])
def test_exif_rotation(tmp_path, mask_is, suffix):
    exif = Image.Exif()
    exif[0x0112] = 6
    photo = saved(np.rot90(RGB), tmp_path / f"a.{suffix}", exif=exif)
    if (mask_is, suffix) == ("raw", "tiff"):  # Pillow never shows a TIFF's raw pixels.
        mask_is = "upright"
    options = {"exif": exif} if mask_is == "tagged" else {}
    mask = saved(MASK if mask_is == "upright" else np.rot90(MASK), tmp_path / "m.png", **options)
    assert_right(read_person(photo, mask), tolerance=4)


def test_bad_files_are_named_with_their_cause(tmp_path):
    photo = saved(RGB, tmp_path / "photo.png")
    (tmp_path / "text.png").write_text("not a picture")
    (tmp_path / "cut.png").write_bytes(photo.read_bytes()[:60])
    for arguments, cause in [
        ((tmp_path / "none.png",), r"none\.png.*No such file"),
        ((tmp_path / "text.png",), r"text\.png.*none of JPEG"),
        ((tmp_path / "cut.png",), r"cut\.png.*truncated"),
        ((photo, saved(0 * GREY, tmp_path / "empty.png")), r"empty\.png is empty"),
        ((photo, saved(GREY[1:], tmp_path / "short.png")), r"short\.png is 32 x 47.*32 x 48"),
        ((np.zeros((3, 48, 32)), MASK), r"shape \(3, 48, 32\)"),
        ((RGB * 1.0, MASK), r"must lie in \[0, 1\]"),
    ]:
        with pytest.raises(InputError, match=cause):
            read_person(*arguments)
