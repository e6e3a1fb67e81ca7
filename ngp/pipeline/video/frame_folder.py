"""A folder of numbered PNG frames that never mixes two renders or costs the user a file."""

import io
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from itertools import count
from pathlib import Path

from PIL import Image
from PIL.PngImagePlugin import PngInfo
from torch import Tensor

from ngp.errors import InputError
from ngp.io.files.atomic import (
    all_or_none,
    naming_write_errors,
    remove_partial_files,
    write_atomically,
)
from ngp.io.files.outputs import check_not_inputs, claim_folder
from ngp.io.images.codec import quantize

__all__ = ["encode_frame", "frame_folder"]

# Our frames carry this PNG text entry, which tells them from photos with the same names.
_KEY, _SIGNATURE = "Software", "fused-ngp"


@contextmanager
def frame_folder(folder: Path, inputs: Iterable[Path]) -> Iterator[Callable[[bytes], None]]:
    """Yields a function that writes frames from `encode_frame` as 00000.png, 00001.png, ...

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


def encode_frame(frame: Tensor) -> bytes:
    """The PNG file of `frame` [H, W, 3 or 4], floats in 0..1."""
    signature, file = PngInfo(), io.BytesIO()
    signature.add_text(_KEY, _SIGNATURE)
    Image.fromarray(quantize(frame)).save(file, "PNG", pnginfo=signature, compress_level=2)
    return file.getvalue()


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
