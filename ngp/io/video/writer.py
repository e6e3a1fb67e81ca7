"""Writing MP4 video frame by frame, through the ffmpeg that imageio-ffmpeg ships."""

import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import TracebackType
from typing import IO, Self

import numpy as np
from PIL import Image
from torch import Tensor

from ngp.errors import InputError
from ngp.io.files.atomic import atomic_path, check_writable
from ngp.io.images.codec import quantize

DEFAULT_FPS, MAX_FPS = 30, 1000

# H.264 in 4:2:0 plays everywhere. Without the colour tags, players guess the matrix from the size.
_ENCODING = (
    "-vf scale=out_color_matrix=bt709:flags=accurate_rnd,format=yuv420p,"
    "setparams=colorspace=bt709:color_primaries=bt709:color_trc=iec61966-2-1 "
    "-c:v libx264 -preset veryfast -crf 17 -movflags +faststart -f mp4"
)


class VideoWriter:
    """Streams frames into an H.264 file, which appears when the `with` block ends normally.

    >>> with VideoWriter("orbit.mp4", fps=30) as video:  # doctest: +SKIP
    ...     for frame in frames:
    ...         video.write(frame)
    """

    def __init__(self, path: str | os.PathLike[str], *, fps: float = DEFAULT_FPS) -> None:
        if not 0 < fps <= MAX_FPS:
            raise InputError(f"Cannot write {path}: fps must be from 0 to {MAX_FPS}, got {fps}.")
        check_writable(path)
        self._path, self._fps = path, fps
        self._stack = ExitStack()
        self._pipe: IO[bytes] | None = None
        self._size = (0, 0)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._stack.__exit__(kind, error, traceback)
        if error is None and self._pipe is None:
            raise InputError(f"Cannot write {self._path}: a video needs at least one frame.")

    def write(self, frame: Tensor) -> None:
        """Append `frame` [H, W, C], with 1, 3 or 4 channels of uint8 or of floats in 0..1.

        RGBA goes over white. An odd side grows by a copy of its last row or column, since the
        format stores colour per 2x2 block.
        """
        pixels = quantize(frame)
        height, width, n_channels = pixels.shape
        if self._pipe is None:
            self._size = width, height
            partial = self._stack.enter_context(atomic_path(self._path))
            encoder = _encoder(partial, width + width % 2, height + height % 2, self._fps)
            self._pipe = self._stack.enter_context(encoder)
        if (width, height) != self._size:
            raise InputError(
                f"Cannot write {self._path}: a frame is {width}x{height}, but the first was "
                f"{self._size[0]}x{self._size[1]}. Write frames of mixed sizes to a folder."
            )
        if n_channels == 4:
            white = Image.new("RGBA", self._size, "white")
            pixels = np.asarray(Image.alpha_composite(white, Image.fromarray(pixels)))[..., :3]
        pixels = np.broadcast_to(pixels, (height, width, 3))
        self._pipe.write(
            np.pad(pixels, ((0, height % 2), (0, width % 2), (0, 0)), "edge").tobytes()
        )


def ffmpeg_program() -> str:
    import imageio_ffmpeg

    try:
        return imageio_ffmpeg.get_ffmpeg_exe()
    except RuntimeError as error:
        raise InputError("Video needs ffmpeg: install it, or use a folder of frames.") from error


@contextmanager
def _encoder(path: Path, width: int, height: int, fps: float) -> Iterator[IO[bytes]]:
    """A pipe that takes RGB frames. Raises `OSError` with ffmpeg's words if encoding fails."""
    source = f"-f rawvideo -pix_fmt rgb24 -s {width}x{height} -framerate {fps} -i -"
    command = [
        ffmpeg_program(),
        "-y",
        "-v",
        "error",
        *source.split(),
        *_ENCODING.split(),
        str(path),
    ]
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=log, stderr=log)
        assert process.stdin is not None
        try:
            yield process.stdin
        except BaseException as error:
            # A pipe that breaks because ffmpeg gave up is reported below, with ffmpeg's reason.
            # On Windows that is no BrokenPipeError.
            if not isinstance(error, OSError) or not _has_failed(process):
                process.kill()
                raise
        finally:
            with suppress(OSError):
                process.stdin.close()
            process.wait()
        if process.returncode != 0:
            log.seek(0)
            reason = log.read().decode(errors="replace").strip() or f"status {process.returncode}"
            raise OSError(f"ffmpeg failed ({reason.splitlines()[0]})")


def _has_failed(process: subprocess.Popen[bytes]) -> bool:
    try:
        return process.wait(timeout=1) != 0
    except subprocess.TimeoutExpired:
        return False
