"""A folder of numbered PNG frames that never mixes two renders or costs the user a file."""

import io
import re
from pathlib import Path

from PIL import Image
from PIL.PngImagePlugin import PngInfo
from torch import Tensor

from ngp.errors import InputError
from ngp.io.atomic import atomic_path, check_writable_folder
from ngp.io.images import quantize

__all__ = ["FrameFolder", "encode_frame"]

# Our frames carry this PNG text entry, which tells them from photos with the same names.
_KEY, _SIGNATURE = "Software", "fused-ngp"


class FrameFolder:
    """Writes 00000.png, 00001.png, ... in place of the frames of any earlier render.

    Raises:
        InputError: The folder is not writable, or holds numbered PNG files from elsewhere.
    """

    def __init__(self, path: Path) -> None:
        check_writable_folder(path)
        self._path = path
        self._n_written = 0
        self._earlier = sorted(f for f in path.iterdir() if re.fullmatch(r"\d{5}\.png", f.name))
        for file in self._earlier:
            if not _is_our_frame(file):
                raise InputError(
                    f"{file} is not from an earlier render, and would be overwritten or mixed in "
                    "with the frames. Move it away, or choose another folder."
                )

    def write(self, png: bytes) -> None:
        """Add a frame from `encode_frame`."""
        with atomic_path(self._path / f"{self._n_written:05}.png") as partial:
            partial.write_bytes(png)
            # The earlier render goes only now that there is something to replace it.
            while self._earlier:
                self._earlier.pop().unlink(missing_ok=True)
        self._n_written += 1


def encode_frame(frame: Tensor) -> bytes:
    """The PNG file of `frame` [H, W, 3 or 4], floats in 0..1."""
    signature, file = PngInfo(), io.BytesIO()
    signature.add_text(_KEY, _SIGNATURE)
    Image.fromarray(quantize(frame)).save(file, "PNG", pnginfo=signature, compress_level=2)
    return file.getvalue()


def _is_our_frame(file: Path) -> bool:
    try:
        with Image.open(file, formats=["PNG"]) as image:
            return image.info.get(_KEY) == _SIGNATURE and not file.is_symlink()
    except (OSError, ValueError, Image.DecompressionBombError):
        return False
