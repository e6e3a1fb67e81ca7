"""The names under which tools store masks and depth maps, and finding a photo's mask by them."""

import os
import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from ngp.io.images.formats import READABLE_SUFFIXES
from ngp.io.paths import PHOTO_FOLDER, fold_name, visible_names

# A word may also end where a capital starts the next, as in "depthImages".
_SIDE_WORD = re.compile(
    r"(?:(?<![A-Za-z])|(?<=[a-z])(?=[A-Z]))(?i:(mask|depth|matte|segmentation)(_?map)?s?)(?![a-z])"
)
# A mask of something else, such as sky_masks, is as likely to mark what to leave out.
_MASK_FOLDER = re.compile(r"(?:(?:images?|fg|foreground|object)[_ -]?)?masks?(?:_(\d+))?")
_MASK_AFFIX = re.compile(r"^mask[._-]|[._ -]mask$")
_MASK_SUFFIXES = (*READABLE_SUFFIXES, ".npy")
_SIDE_SUFFIXES = (*_MASK_SUFFIXES, ".npz", ".exr", ".pfm", ".pgm", ".pbm", ".gif", ".dmb")


def is_side_name(name: str) -> bool:
    """Whether a file or folder is called like masks or depth maps."""
    return bool(_SIDE_WORD.search(name))


class MaskFinder:
    """Finds the masks of the photos under `root`, listing each folder once.

    For images/a.jpg, that is a.jpg.png, a.png, a.jpg.mask.png, a_mask.png or mask_a.png in masks/,
    or one of the last three beside the photo.
    """

    def __init__(self, root: Path) -> None:
        self._root = root
        self._folders: dict[Path, list[Path]] = {}
        self._files: dict[tuple[Path, bool], dict[str, Path]] = {}

    def find(self, photo: Path) -> Path | None:
        for folder in [*self._mirrors(photo.parent), photo.parent]:
            files = self._masks_in(folder, need_affix=folder == photo.parent)
            for key in (photo.name, photo.stem):
                if mask := files.get(fold_name(key)):
                    return mask
        return None

    def _mirrors(self, folder: Path) -> list[Path]:
        """The folders that hold the masks for the photos in `folder`."""
        if folder not in self._folders:
            self._folders[folder] = list(self._find_mirrors(folder))
        return self._folders[folder]

    def _find_mirrors(self, folder: Path) -> Iterator[Path]:
        root = self._root if folder.is_relative_to(self._root) else folder.parent
        parts = folder.relative_to(root).parts
        for level in range(len(parts) + 1):
            parent, below = root.joinpath(*parts[:level]), parts[level:]
            names = {name: fold_name(name) for name in visible_names(parent)}
            matches = [(m, name) for name in names if (m := _MASK_FOLDER.fullmatch(names[name]))]
            for _, name in sorted(matches, key=lambda match: int(match[0][1] or 1)):
                yield parent.joinpath(name, *below)
                # Other names tell photos apart, as train/0.png from test/0.png.
                if below and PHOTO_FOLDER.fullmatch(below[0]):
                    yield parent.joinpath(name, *below[1:])
            for name in names if below else ():
                if names[name].removesuffix("s") == f"{fold_name(below[0])}_mask":
                    yield parent.joinpath(name, *below[1:])

    def _masks_in(self, folder: Path, *, need_affix: bool) -> dict[str, Path]:
        """By the folded name or stem of the photo that each belongs to."""
        if (folder, need_affix) not in self._files:
            files = self._files[folder, need_affix] = {}
            for name in visible_names(folder):
                stem, suffix = os.path.splitext(fold_name(name))
                bare = _MASK_AFFIX.sub("", stem, count=1)
                keys = {bare} - {stem} if need_affix else {bare, stem}
                for key in keys if suffix in _MASK_SUFFIXES else ():
                    if key not in files or suffix == ".png":
                        files[key] = folder / name
        return self._files[folder, need_affix]


def unused_side_files(
    root: Path, masks: Mapping[Path, Path | None], used: Collection[Path]
) -> list[str]:
    """What is called like masks or depth maps, beside or above the photos, and is not `used`.

    `masks` has each photo's, or None. A folder counts as used if a file in it, or in another size
    of it, is. Masks that are left over in it count only while a photo has none, since those of
    photos without a pose are common.
    """
    used = {Path(os.path.normpath(path)) for path in used}
    used_folders = {_full_size(parent) for path in {p.parent for p in used} for parent in _up(path)}
    homes = {root, *(folder for home in {p.parent for p in masks} for folder in _up(home))}
    entries = [
        home / name
        for home in sorted(home for home in homes if home.is_relative_to(root))
        for name in filter(is_side_name, visible_names(home))
    ]
    if None in masks.values():
        folders = sorted({mask.parent for mask in masks.values() if mask} - homes)
        entries += [folder / name for folder in folders for name in visible_names(folder)]
    unused = []
    for path in (Path(os.path.normpath(entry)) for entry in entries):
        name = (path.relative_to(root) if path.is_relative_to(root) else path).as_posix()
        if path.suffix.lower() in _SIDE_SUFFIXES and path not in used:
            unused.append(name)
        elif visible_names(path) and _full_size(path) not in used_folders:
            unused.append(f"{name}/")
    return unused


def _up(folder: Path) -> list[Path]:
    return [folder, *folder.parents]


def _full_size(folder: Path) -> str:
    return re.sub(r"_\d+$", "", str(folder))
