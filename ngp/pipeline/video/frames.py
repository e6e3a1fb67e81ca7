"""Rendering a camera path to an MP4 video, one PNG file, or a folder that never mixes two paths."""

import math
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, Literal

import torch
from PIL import Image
from PIL.PngImagePlugin import PngInfo
from torch import Tensor

from ngp.errors import InputError
from ngp.geometry.cameras import Cameras
from ngp.io.camera_path import TimedCameras
from ngp.io.files.atomic import (
    all_or_none,
    naming_write_errors,
    remove_partial_files,
    write_atomically,
)
from ngp.io.files.limits import MAX_FRAMES, check_count
from ngp.io.files.outputs import check_not_inputs, claim_file, claim_folder
from ngp.io.images.codec import encode_png, quantize
from ngp.io.images.formats import READABLE_SUFFIXES
from ngp.io.video.writer import DEFAULT_FPS, VideoWriter
from ngp.pipeline.distributed.ranks import current_ranks, together
from ngp.pipeline.interrupts import deferred_interrupts
from ngp.pipeline.progress import ProgressBar
from ngp.pipeline.run.folder import VIDEO_NAME
from ngp.pipeline.run.inputs import may_replace, scene_inputs
from ngp.pipeline.scene.editing import keeps
from ngp.pipeline.scene.pictures import Background, depth_picture, normal_picture, thumbnail_camera
from ngp.pipeline.scene.rendering import MAX_SIDE, render_splats
from ngp.pipeline.scene.scene import Scene
from ngp.pipeline.video.camera_paths import camera_path
from ngp.splats import Splats

_OTHER_MEDIA = (*READABLE_SUFFIXES, ".avi", ".exr", ".gif", ".m4v", ".mkv", ".mov", ".webm")
_FLY_THROUGH_SIDE = 960
_N_DEPTH_PROBES = 16
_DEPTH_PROBE_SIDE = 96

# Our frames carry this PNG text entry, which tells them from photos with the same names.
_KEY, _SIGNATURE = "Software", "fused-ngp"


@together()
def write_frames(
    scene: Scene,
    cameras: Cameras,
    out: str | os.PathLike[str],
    *,
    splats: Splats | None = None,
    output: Literal["color", "depth", "normal"] = "color",
    background: Background = "scene",
    preview: bool = False,
    fps: float | None = None,
    progress: bool = True,
) -> None:
    """Render `cameras` one at a time into 8-bit pictures. For numbers, use `scene.render`.

    Under torchrun the ranks share the first one's cameras, and that one writes all frames.

    Args:
        scene: A trained scene.
        cameras: In the dataset's frame, for example from `camera_path`.
        out: An .mp4 file, a .png file for one camera, or a folder for 00000.png, 00001.png, ...
            The frames of an earlier render in that folder are replaced once all new ones are
            done; other files are left alone. It must not be one of the scene's inputs.
        splats: To draw in place of the field, less what is cropped or erased from the scene.
        output: Depth runs from yellow (near) to dark blue (far) over one range for all frames.
            Normals are in the dataset's frame and shown as (normal + 1) / 2.
        background: As in `Scene.render`. "transparent" needs PNG files.
        preview: Render a field faster, at lower quality.
        fps: A video's frames a second. By default those of the cameras' file, or else 30.
        progress: Report progress on stderr.
    """
    if fps is None:
        fps = cameras.fps if isinstance(cameras, TimedCameras) else DEFAULT_FPS
    ranks, path = current_ranks(), Path(out).expanduser()
    sink = _open(scene, path, cameras, background, fps) if ranks.is_first else nullcontext()
    # A signal waits for the frame, so that no half-written files stay. Torchrun cannot wait.
    signals: Any = deferred_interrupts() if ranks.size == 1 else nullcontext([])
    with signals as interrupts, sink as write, ProgressBar("Rendering", enabled=progress) as bar:
        views, is_video = ranks.broadcast(lambda: (cameras, _is_video(path)))
        shown = ranks.broadcast(lambda: _kept(scene, splats))
        shown = None if shown is None else shown.to(scene.device)

        def render(camera: Cameras, output: str, preview: bool = False) -> Tensor:
            if shown is not None:
                return render_splats(shown, camera, output, background).cpu()
            frames = scene.render(camera, output=output, background=background, preview=preview)
            return frames[0].cpu()

        if output == "depth":
            near, far = ranks.broadcast(lambda: _depth_range(scene, views, render))

        def draw(index: int) -> Any:
            frame = render(views[index], output, preview)
            if output == "depth":
                frame = depth_picture(frame, near, far, background)
            elif output == "normal":
                frame = normal_picture(frame, background)
            return torch.from_numpy(quantize(frame)) if is_video else _encode_frame(frame)

        for i, frame in enumerate(ranks.map(draw, len(views))):
            if interrupts:
                raise interrupts[0]
            assert write is not None
            write(frame)
            bar.update((i + 1) / len(views))
    if interrupts:
        raise interrupts[0]


def write_fly_through(
    scene: Scene, run: str | os.PathLike[str], *, overwrite: bool = False, progress: bool = True
) -> Path | None:
    """Write a small, quick orbit.mp4 into the folder `run`, as `ngp train` does for new footage.

    A file of that name stays, and None is returned, unless `overwrite` is given and the file is
    neither a link nor one of the scene's inputs.
    """
    video = Path(run).expanduser() / VIDEO_NAME
    if current_ranks().broadcast(
        lambda: os.path.lexists(video) and not (overwrite and may_replace(scene, video))
    ):
        return None
    cameras = thumbnail_camera(camera_path(scene), _FLY_THROUGH_SIDE)
    write_frames(scene, cameras, video, preview=True, progress=progress)
    return video


def is_picture(out: Path) -> bool:
    return out.suffix.lower() == ".png" and not out.expanduser().is_dir()


def _is_video(out: Path) -> bool:
    return out.suffix.lower() == ".mp4"


@contextmanager
def _open(
    scene: Scene, out: Path, cameras: Cameras, background: Background, fps: float
) -> Iterator[Callable[[Any], None]]:
    """Claims `out`, and yields the function that takes each frame."""
    _check(out, cameras, background)
    if _is_video(out):
        with claim_file(out, scene_inputs(scene, out)), VideoWriter(out, fps=fps) as video:
            yield video.write
    elif is_picture(out):
        with claim_file(out, scene_inputs(scene, out)):
            yield partial(write_atomically, out)
    else:
        with _frame_folder(out, scene_inputs(scene, out)) as write:
            yield write


def _check(out: Path, cameras: Cameras, background: Background) -> None:
    if not isinstance(cameras, Cameras):
        raise TypeError(f"cameras must be ngp.Cameras, got {type(cameras).__name__}")
    if not len(cameras):
        raise InputError(f"Cannot write {out}: there are no cameras to render.")
    check_count(len(cameras), f"frames for {out}", MAX_FRAMES)
    largest = int(cameras.sizes.amax(dim=1).argmax())
    width, height = cameras.sizes[largest].tolist()
    if max(width, height) > MAX_SIDE:
        raise InputError(
            f"Cannot write {out}: frame {largest} is {width}x{height}, and a picture may have up "
            f"to {MAX_SIDE} pixels a side. Make it smaller."
        )
    if is_picture(out) and len(cameras) > 1:
        raise InputError(
            f"Cannot write {len(cameras)} frames to {out}: give a folder, or an .mp4 file."
        )
    if out.suffix.lower() in _OTHER_MEDIA and not (out.is_dir() or is_picture(out)):
        raise InputError(f"Cannot write {out}: give a folder, an .mp4 file or a .png file.")
    if _is_video(out) and background == "transparent":
        raise InputError(f"Cannot write {out}: MP4 has no transparency. Give a folder instead.")
    if _is_video(out) and (cameras.sizes != cameras.sizes[0]).any():
        raise InputError(f"Cannot write {out}: the frames differ in size. Give a folder instead.")


def _kept(scene: Scene, splats: Splats | None) -> Splats | None:
    if splats is None:
        return None
    if not isinstance(splats, Splats):
        raise TypeError(f"splats must be as from ngp.io.read_splats, got {type(splats).__name__}")
    if not (kept := keeps(scene, splats.positions)).any():
        raise InputError("No splat is left to draw. Are they of this run, and in the crop box?")
    return splats[kept].to("cpu")


def _depth_range(
    scene: Scene, cameras: Cameras, render: Callable[[Cameras, str], Tensor]
) -> tuple[float, float]:
    """Near and far for the whole path, from small renders, ignoring stray outliers."""
    probes = cameras[:: math.ceil(len(cameras) / _N_DEPTH_PROBES)]
    small = (thumbnail_camera(camera, _DEPTH_PROBE_SIDE) for camera in probes)
    depths = torch.cat([render(camera, "depth").flatten() for camera in small])
    depths = depths[depths > 0]
    if not len(depths):
        return scene.bounds.radius, 4 * scene.bounds.radius
    near, far = depths.quantile(torch.tensor([0.005, 0.995])).tolist()
    return near, max(far, 1.001 * near)


@contextmanager
def _frame_folder(folder: Path, inputs: Iterable[Path]) -> Iterator[Callable[[bytes], None]]:
    """Yields a function that writes frames from `_encode_frame` as 00000.png, 00001.png, ...

    The frames of an earlier render stay until the block has ended normally, and then all go.
    Without any, each frame appears at once.

    Raises:
        InputError: The folder is not writable or in use, or holds numbered PNG files that are from
            elsewhere or among `inputs`.
    """
    with claim_folder(folder, "frames"):
        earlier = _earlier_frames(folder)
        check_not_inputs(earlier, inputs)
        remove_partial_files(folder / f"{'[0-9]' * 5}.png", is_pattern=True)
        numbers = count()
        with all_or_none() if earlier else nullcontext():
            yield lambda png: write_atomically(folder / f"{next(numbers):05}.png", png)
        n_written = next(numbers)
        for file in earlier:
            if int(file.stem) >= n_written:
                with naming_write_errors(file):
                    file.unlink(missing_ok=True)


def _encode_frame(frame: Tensor) -> bytes:
    """The PNG file of `frame` [H, W, 3 or 4], floats in 0..1."""
    signature = PngInfo()
    signature.add_text(_KEY, _SIGNATURE)
    return encode_png(frame, pnginfo=signature)


def _earlier_frames(folder: Path) -> list[Path]:
    # Where names ignore case, 00000.PNG is the same file as 00000.png.
    files = sorted(f for f in folder.iterdir() if re.fullmatch(r"[0-9]{5}\.png", f.name.lower()))
    for file in files:
        if not _is_our_frame(file):
            raise InputError(
                f"{file} is not from an earlier render, and would be overwritten or mixed in "
                "with the frames. Move it away, or choose another folder."
            )
    return files


def _is_our_frame(file: Path) -> bool:
    if file.is_symlink() or not file.is_file() or file.suffix != ".png":
        return False
    try:
        with Image.open(file, formats=["PNG"]) as image:
            return image.info.get(_KEY) == _SIGNATURE
    except (OSError, ValueError, Image.DecompressionBombError):
        return False
