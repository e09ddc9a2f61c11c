"""`topofast reconstruct`, `register` and `animate`."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from topofast.cli import batch, options
from topofast.cli.console import console, loading
from topofast.errors import InputError

Out = Annotated[Path, Option("--out", "-o", help="A .glb, .obj, .ply or .npz file, or a folder.")]
Format = Annotated[
    Literal["ply", "obj", "glb", "npz"], Option("--format", help="Of the files in a folder.")
]
Preview = Annotated[bool, Option("--preview", help="Also write NAME.preview.png.")]
Uv = Annotated[Path | None, Option(help="An OBJ with texture coordinates for --body.")]
Subdivide = Annotated[bool, Option(help="Split the body's triangles in four.")]

_PHOTOS = (".jpg", ".jpeg", ".png", ".webp", ".tif", ".tiff", ".bmp")


def reconstruct(
    photos: Annotated[list[Path], Argument(help="Photos of whole people, or folders of them.")],
    out: Out,
    mask: Annotated[Path | None, Option(help="White on the person, if you have one.")] = None,
    box: Annotated[str | None, Option(help="LEFT,TOP,RIGHT,BOTTOM of the person to take.")] = None,
    height: Annotated[float, Option(help="The person's stature, in metres.")] = 1.75,
    preview: Preview = False,
    suffix: Format = "ply",
    model: Annotated[Path | None, Option(help="A checkpoint, or PIFu's net_G.")] = None,
    body: options.Body = None,
    uv: Uv = None,
    method: Annotated[Literal["search", "paper"], Option(help="Of registration.")] = "search",
    subdivide: Subdivide = True,
    pretrained: options.Pretrained = None,
    device: options.Device = "cpu",
) -> None:
    """Turn photos into clothed, rigged meshes that all have the same faces."""
    start, listed = time.perf_counter(), batch.expanded(photos, _PHOTOS)
    # In a folder, NAME_mask.png is the mask of the photo NAME.
    masks = {path: path.with_name(f"{path.stem}_mask.png") for path in set(listed) - set(photos)}
    beside = set(masks.values()) & set(masks)
    photos = [path for path in listed if path not in beside]
    if (mask or box) and len(photos) > 1:
        raise InputError(
            "--mask and --box go with one photo; give a folder's masks as NAME_mask.png"
        )
    try:
        corners: Any = box and [float(number) for number in box.split(",")]
    except ValueError:
        raise InputError(f"--box must be four numbers with commas between, not {box!r}") from None
    jobs = batch.plan(photos, out, suffix, preview, [*listed, mask, model, body, uv])
    batch.check_archives(model, body)
    if len(photos) == 1:  # Loading takes seconds, which a bad file need not wait for.
        from topofast.io.images import check_header

        check_header(photos[0], mask)

    with loading():
        from topofast.body.model import Body
        from topofast.ops.dispatch import describe_backend
        from topofast.pipelines.reconstruct import Reconstructor

        reconstructor = Reconstructor.load(
            model, options.own_device(device), body=Body.load(body, uv=uv), pretrained=pretrained
        )
    backend = describe_backend(reconstructor.device)
    console.print(f"loaded in {time.perf_counter() - start:.2f} s; backend: {backend}")

    def work(photo: Path, announce: Callable[[str], None]) -> tuple[Any, dict[str, float]]:
        own = mask or (masks[photo] if masks.get(photo) in beside else None)
        result = reconstructor(
            photo, own, height, box=corners, method=method, subdivide=subdivide, on_stage=announce
        )
        return result, result.timings

    batch.run(work, jobs)


def register(
    scans: Annotated[list[Path], Argument(help="Scans of whole people, or folders of them.")],
    out: Out,
    preview: Preview = False,
    suffix: Format = "ply",
    body: options.Body = None,
    uv: Uv = None,
    subdivide: Subdivide = True,
    pretrained: options.Pretrained = None,
) -> None:
    """Give scans the body's topology and rig, in their own frame and units."""
    from topofast.io.files import MESH_SUFFIXES

    scans = batch.expanded(scans, MESH_SUFFIXES)
    jobs = batch.plan(scans, out, suffix, preview, [*scans, body, uv])
    batch.check_archives(body)
    if len(scans) == 1:
        from topofast.io.files import check_mesh_header

        check_mesh_header(scans[0])
    with loading():
        from topofast.body.model import Body
        from topofast.pipelines.scan import register_scan

        model = Body.load(body, uv=uv)

    def work(scan: Path, announce: Callable[[str], None]) -> tuple[Any, dict[str, float]]:
        announce("registering")
        start = time.perf_counter()
        result = register_scan(scan, model, subdivide=subdivide, pretrained=pretrained)
        return result, {"registration": time.perf_counter() - start}

    batch.run(work, jobs)


def animate(
    avatar: Annotated[Path, Argument(help="An .npz file from reconstruct or register.")],
    motion: Annotated[Path, Argument(help="An AMASS .npz or a .bvh file.")],
    out: Annotated[Path, Option("--out", "-o", help="A .glb or .gif file.")],
) -> None:
    """Play a motion on an avatar."""
    batch.check_output(out, (".glb", ".gif"), [avatar, motion])
    batch.check_archives(avatar)
    with loading():
        from topofast.avatar.motion import Motion

        loaded = Motion.load(motion)
        from topofast.avatar.model import Avatar

    with console.status("animating"):
        Avatar.load(avatar).save(out, loaded)
    console.print(f"{out}: {loaded.frames} frames at {loaded.rate:.3g} a second")
