"""Rendering a camera path to a folder of PNG files or an MP4 video."""

import math
import os
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, Literal

import torch

from ngp.errors import InputError
from ngp.geometry.cameras import Cameras
from ngp.io.image_formats import READABLE_SUFFIXES
from ngp.io.images import quantize
from ngp.io.video import VideoWriter
from ngp.pipeline.frame_folder import FrameFolder, encode_frame
from ngp.pipeline.pictures import Background, depth_picture, normal_picture, thumbnail_camera
from ngp.pipeline.progress import ProgressBar
from ngp.pipeline.ranks import current_ranks, together
from ngp.pipeline.scene import Scene

__all__ = ["write_frames"]

_OTHER_MEDIA = (*READABLE_SUFFIXES, ".avi", ".exr", ".gif", ".m4v", ".mkv", ".mov", ".webm")
_N_DEPTH_PROBES = 16
_DEPTH_PROBE_SIDE = 96


@together()
def write_frames(
    scene: Scene,
    cameras: Cameras,
    out: str | os.PathLike[str],
    *,
    output: Literal["color", "depth", "normal"] = "color",
    background: Background = "white",
    preview: bool = False,
    fps: float = 30,
    progress: bool = True,
) -> None:
    """Render `cameras` one at a time into 8-bit pictures. For numbers, use `scene.render`.

    Under torchrun the ranks share the first one's cameras, and that one writes all frames.

    Args:
        scene: A trained scene.
        cameras: In the dataset's frame, for example from `camera_path`.
        out: An .mp4 file, or a folder for 00000.png, 00001.png, ... The frames of an earlier
            render in that folder are replaced; other files are left alone.
        output: Depth runs from yellow (near) to dark blue (far) over one range for all frames.
            Normals are in the dataset's frame and shown as (normal + 1) / 2.
        background: What shows where nothing is hit. "transparent" needs a folder.
        preview: Render faster, at lower quality.
        fps: A video's frames a second.
        progress: Report progress on stderr.
    """
    ranks, path = current_ranks(), Path(out).expanduser()
    sink = _open(path, cameras, background, fps) if ranks.is_first else nullcontext()
    with sink as writer, ProgressBar("Rendering", enabled=progress) as bar:
        views, is_video = ranks.first(lambda: (cameras, isinstance(writer, VideoWriter)))
        if output == "depth":
            near, far = ranks.first(lambda: _depth_range(scene, views))

        def draw(index: int) -> Any:
            frame = scene.render(
                views[index], output=output, background=background, preview=preview
            )
            frame = frame[0].cpu()
            if output == "depth":
                frame = depth_picture(frame, near, far, background)
            elif output == "normal":
                frame = normal_picture(frame, background)
            return torch.from_numpy(quantize(frame)) if is_video else encode_frame(frame)

        for i, frame in enumerate(ranks.deal(draw, len(views))):
            assert writer is not None
            writer.write(frame)
            bar.update((i + 1) / len(views))


def _open(
    out: Path, cameras: Cameras, background: Background, fps: float
) -> AbstractContextManager[FrameFolder | VideoWriter]:
    if not len(cameras):
        raise InputError(f"Cannot write {out}: there are no cameras to render.")
    if out.suffix.lower() in _OTHER_MEDIA and not out.is_dir():
        raise InputError(f"Cannot write {out}: give a folder for PNG frames, or an .mp4 file.")
    if out.suffix.lower() != ".mp4":
        return nullcontext(FrameFolder(out))
    if background == "transparent":
        raise InputError(f"Cannot write {out}: MP4 has no transparency. Give a folder instead.")
    if (cameras.sizes != cameras.sizes[0]).any():
        raise InputError(f"Cannot write {out}: the frames differ in size. Give a folder instead.")
    return VideoWriter(out, fps=fps)


def _depth_range(scene: Scene, cameras: Cameras) -> tuple[float, float]:
    """Near and far for the whole path, from small renders, ignoring stray outliers."""
    probes = cameras[:: math.ceil(len(cameras) / _N_DEPTH_PROBES)]
    small = (thumbnail_camera(camera, _DEPTH_PROBE_SIDE) for camera in probes)
    depths = torch.cat([scene.render(camera, output="depth").flatten() for camera in small])
    depths = depths[depths > 0].cpu()
    if not len(depths):
        return scene.bounds.radius, 4 * scene.bounds.radius
    near, far = depths.quantile(torch.tensor([0.005, 0.995])).tolist()
    return near, max(far, 1.001 * near)
