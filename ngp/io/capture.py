"""What a phone or a camera leaves behind: a folder of photos, or a video."""

import re
from pathlib import Path

from ngp.io.image_formats import OTHER_SUFFIXES, READABLE_SUFFIXES, VIDEO_SUFFIXES
from ngp.io.paths import exists, list_folder

__all__ = ["find_capture", "is_video"]

_PHOTO_SUFFIXES = (*READABLE_SUFFIXES, *OTHER_SUFFIXES)
_FEWEST_PHOTOS = 3


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


def find_capture(source: Path) -> list[Path]:
    """The photos in a folder or under its `images`, else its videos, in the order of counting.

    A video file stands for itself. Anything else gives an empty list.
    """
    if not source.is_dir():
        return [source] if is_video(source) else []
    entries = list_folder(source)
    photos = _photos(entries)
    if len(photos) < _FEWEST_PHOTOS and exists(source / "images"):
        photos = _photos(_files_under(source / "images")) or photos
    # A live photo brings a clip with it, and a video may bring a thumbnail.
    videos = [entry for entry in entries if is_video(entry)]
    return sorted(photos if len(photos) >= _FEWEST_PHOTOS else videos or photos, key=_by_number)


def _photos(entries: list[Path]) -> list[Path]:
    """One file for each shot: of a JPEG and its raw or HEIC original, the former."""
    plain = {e.with_suffix("") for e in entries if e.suffix.lower() in READABLE_SUFFIXES}
    return [
        entry
        for entry in entries
        if entry.suffix.lower()
        in (READABLE_SUFFIXES if entry.with_suffix("") in plain else _PHOTO_SUFFIXES)
    ]


def _files_under(folder: Path) -> list[Path]:
    entries = list_folder(folder)
    return entries + [file for entry in entries if entry.is_dir() for file in list_folder(entry)]


def _by_number(path: Path) -> list[str]:
    """A key that puts 2.jpg before 10.jpg."""
    return [part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", str(path))]
