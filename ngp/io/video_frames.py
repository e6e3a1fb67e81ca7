"""Picking the sharp frames of a video."""

import math
import os
import re
import subprocess
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ngp.errors import InputError, NgpWarning
from ngp.io.video import ffmpeg_program

__all__ = ["choose_frames", "read_frames"]

_PROBE_SIDE = 480
_MOTION_SHRINK = 8
# How much a thumbnail changes between two chosen frames, in its own standard deviations.
_CHANGE_PER_CHOICE = 1.0
_FEWEST_FRAMES, _MOST_FRAMES = 60, 300
_HDR_TO_SRGB = (
    "zscale=t=linear:npl=203,format=gbrpf32le,zscale=p=bt709,tonemap=mobius:param=0.7:desat=0,"
    "zscale=t=iec61966-2-1"
)


def choose_frames(video: Path) -> list[int]:
    """The number of the sharpest frame in each of some stretches of the video.

    Stretches are short where the picture changes fast, so a pause costs few frames and a quick
    turn leaves no gap.
    """
    sharpness, changes, previous = [], [], None
    for frame in _decode(video, _shrink_to(_PROBE_SIDE)):
        grey = frame.convert("L")
        sharpness.append(_sharpness(np.asarray(grey, np.float32)))
        small = np.asarray(grey.reduce(_MOTION_SHRINK), np.float32)
        small = (small - small.mean()) / (small.std() + 1)
        changes.append(0.0 if previous is None else float(np.abs(small - previous).mean()))
        previous = small
    wanted = np.clip(sum(changes) / _CHANGE_PER_CHOICE, _FEWEST_FRAMES, _MOST_FRAMES)
    # Time counts too, since a plain wall passes without changing the picture.
    travelled = np.cumsum(np.add(changes, np.mean(changes) / 2 + 1e-9))
    stretches = np.ceil(travelled / travelled[-1] * math.floor(wanted))
    by_stretch = np.lexsort((np.negative(sharpness), stretches))
    return by_stretch[np.unique(stretches[by_stretch], return_index=True)[1]].tolist()


def read_frames(video: Path, numbers: list[int], longest_side: int) -> Iterator[Image.Image]:
    """The frames with the ascending `numbers`, upright, and shrunk to fit `longest_side`."""

    def any_of(part: list[int]) -> str:  # A tree, as ffmpeg limits an expression's depth.
        if len(part) == 1:
            return f"eq(n,{part[0]})"
        return f"({any_of(part[::2])}+{any_of(part[1::2])})"

    filters = [
        f"select='{any_of(numbers)}'",
        *[_HDR_TO_SRGB] * _is_hdr(video),
        _shrink_to(longest_side),
    ]
    return _decode(video, ",".join(filters))


def _is_hdr(video: Path) -> bool:
    """Recent phones record in HLG or PQ, whose values would look washed out as sRGB."""
    command = [ffmpeg_program(), "-nostdin", "-i", f"file:{os.path.abspath(video)}"]
    described = subprocess.run(command, capture_output=True, check=False).stderr
    return bool(re.search(rb"Stream .* Video: .*(arib-std-b67|smpte2084)", described))


def _shrink_to(side: int) -> str:
    """A filter that also makes pixels square."""
    factor = f"min(1,{side}/max(iw*sar,ih))"
    return f"scale='max(1,iw*sar*{factor})':'max(1,ih*{factor})':flags=area+accurate_rnd"


def _sharpness(grey: NDArray[np.float32]) -> float:
    """The energy of second differences along the blurrier axis, as a shake smears only one."""
    return min(float(np.square(np.diff(grey, 2, axis)).sum()) for axis in (0, 1))


def _decode(video: Path, filters: str) -> Iterator[Image.Image]:
    """Every frame once, whatever its time stamp. ffmpeg applies the file's rotation."""
    source = ["-nostdin", "-v", "error", "-i", f"file:{os.path.abspath(video)}", "-map", "0:V:0"]
    sink = ["-fps_mode", "passthrough", "-pix_fmt", "rgb24", "-c:v", "ppm", "-f", "image2pipe", "-"]
    command, n_frames = [ffmpeg_program(), *source, "-vf", filters, *sink], 0
    with tempfile.TemporaryFile() as log:
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log) as process:
            assert process.stdout is not None
            while frame := _next_frame(process.stdout):
                n_frames += 1
                yield frame
        log.seek(0)
        complaints = log.read(4096).decode(errors="replace").strip().splitlines()
    reason = complaints[0].rpartition("] ")[2] if complaints else "it has no frames"
    if not n_frames:
        raise InputError(f"Cannot read the video {video}: {reason}. Copy or export it again.")
    if complaints:
        warnings.warn(f"{video} is damaged, so parts of it may be missing.", NgpWarning, 2)


def _next_frame(stream: IO[bytes]) -> Image.Image | None:
    """A PPM picture is three lines, of which the second is its size, and then its pixels."""
    _, size, end = (stream.readline() for _ in range(3))
    if not end:
        return None
    width, height = map(int, size.split())
    data = stream.read(3 * width * height)
    return (
        Image.frombytes("RGB", (width, height), data) if len(data) == 3 * width * height else None
    )
