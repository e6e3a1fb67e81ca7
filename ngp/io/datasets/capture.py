"""What a phone or a camera leaves behind: a folder of photos, or a video."""

import re
from pathlib import Path

from ngp.io.datasets.masks import MaskFinder, is_side_name
from ngp.io.images.formats import IMAGE_SUFFIXES, READABLE_SUFFIXES, VIDEO_SUFFIXES
from ngp.io.paths import exists, list_folder, visible_names
from ngp.io.video.reader import has_video

_LOSSLESS_SUFFIXES = (".png", ".tif", ".tiff", ".bmp", ".exr")
_FEWEST_PHOTOS = 3
_DEEPEST_FOLDER = 4  # A camcorder's card has PRIVATE/AVCHD/BDMV/STREAM.
_MOST_PROBED = 8  # files of unknown kind, as each takes a start of ffmpeg
_COPIES = re.compile(r"images_\d+|thumb(nail)?s?|thmbnl|previews?|@eaDir|__MACOSX", re.IGNORECASE)
_DATASET_MARKS = (
    *("transforms*.json", "poses.json", "poses_bounds.npy", "cameras.xml", "cameras.sfm"),
    *("sparse", "colmap*"),
)


def is_dataset(folder: Path) -> bool:
    """Whether a folder seems to hold poses."""
    return any(any(folder.glob(mark)) for mark in _DATASET_MARKS)


def is_photo(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES


def find_capture(source: Path) -> list[Path]:
    """The photos of a folder, else its videos, in the order of counting.

    Those in the folder itself come first, then those under its `images`, and then those in any
    subfolders. A video file stands for itself. Anything else gives an empty list.
    """
    if not source.is_dir():
        return _videos([source])
    entries = [entry for entry in list_folder(source) if not entry.is_dir()]
    photos = _photos(source, entries)
    if len(photos) < _FEWEST_PHOTOS and exists(source / "images"):
        photos = _photos(source, _files_under(source / "images")) or photos
    # A live photo brings a clip with it, and a video may bring a thumbnail.
    if len(photos) < _FEWEST_PHOTOS and not (videos := _videos(entries)):
        entries = _files_under(source)
        photos = _photos(source, entries)
        videos = _videos(entries) if len(photos) < _FEWEST_PHOTOS else []
    return sorted(photos if len(photos) >= _FEWEST_PHOTOS else videos or photos, key=_by_number)


def other_photo_folders(source: Path, capture: list[Path]) -> list[str]:
    """The folders under `source` whose photos `capture` leaves out."""
    folders = {photo.parent for photo in _photos(source, _files_under(source))}
    others = folders - {source, *(file.parent for file in capture)}
    return sorted(f"{folder.relative_to(source).as_posix()}/" for folder in others)


def _photos(source: Path, entries: list[Path]) -> list[Path]:
    """One file for each shot: not its mask or depth map, nor the raw or HEIC original of a JPEG."""
    plain = {e.with_suffix("") for e in entries if e.suffix.lower() in READABLE_SUFFIXES}
    pictures = [
        entry
        for entry in entries
        if entry.suffix.lower()
        in (READABLE_SUFFIXES if entry.with_suffix("") in plain else IMAGE_SUFFIXES)
    ]
    # The subject may itself be a mask, so a name alone does not tell.
    certain = [picture for picture in pictures if not is_side_name(picture.name)]
    if len(certain) in (0, len(pictures)):
        return pictures
    masks = set(map(MaskFinder(source).find, certain))
    doubtful = set(pictures).difference(certain, masks)
    return certain + [x for x in doubtful if x.suffix.lower() not in _LOSSLESS_SUFFIXES]


def _videos(files: list[Path]) -> list[Path]:
    """By suffix, which passes over the small copies that action cameras keep, else by content."""
    if named := [file for file in files if file.suffix.lower() in VIDEO_SUFFIXES]:
        return named
    unknown = [x for x in files if x.is_file() and not is_photo(x) and x.suffix.lower() != ".json"]
    largest = sorted(unknown, key=lambda file: -file.stat().st_size)[:_MOST_PROBED]
    return list(filter(has_video, largest))


def _files_under(folder: Path, depth: int = _DEEPEST_FOLDER) -> list[Path]:
    files = []
    for entry in (folder / name for name in visible_names(folder)):
        if not entry.is_dir():
            files.append(entry)
        elif depth and _may_hold_capture(entry):
            files += _files_under(entry, depth - 1)
    return files


def _may_hold_capture(folder: Path) -> bool:
    if is_side_name(folder.name) or _COPIES.fullmatch(folder.name):
        return False
    is_link_back = folder.is_symlink() and folder.parent.resolve().is_relative_to(folder.resolve())
    is_run = any(folder.glob("*.safetensors"))
    return not (is_link_back or is_run or is_dataset(folder))


def _by_number(path: Path) -> list[str]:
    """A key that puts 2.jpg before 10.jpg."""
    return [part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", str(path))]
