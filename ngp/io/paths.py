"""The path resolver: from an image's name in a dataset file to the file on this machine."""

import os
import re
import unicodedata
from collections.abc import Sequence
from itertools import product, takewhile
from pathlib import Path

from ngp.errors import InputError
from ngp.io.files.repairs import Repairs, first_few
from ngp.io.images.formats import IMAGE_SUFFIXES, OTHER_SUFFIXES, READABLE_SUFFIXES

PHOTO_FOLDER = re.compile(r"(image|img|photo|frame|rgb|colou?r|input)s?(_\d+)?", re.IGNORECASE)

# In an undoubled "images\r_0.png", JSON takes the separator and the next letter for an escape.
_SEPARATORS = str.maketrans({"\\": "/", "\b": "/b", "\f": "/f", "\n": "/n", "\r": "/r", "\t": "/t"})
_ABSOLUTE = re.compile(r"/|[A-Za-z]:/")
# Python holds a name's bytes that are not UTF-8 as surrogates. Most such names come from Windows.
_RAW_BYTES = {0xDC00 + byte: bytes([byte]).decode("cp1252", "replace") for byte in range(128, 256)}
_N_TRIED = 50


def absolute_path(path: str | os.PathLike[str]) -> Path:
    """`path` from the root. Links stay, since images lie beside a linked file, not its target."""
    return Path(os.path.abspath(os.path.expanduser(path)))


def exists(path: Path) -> bool:
    """Like `Path.exists`, which however raises for an overlong name or a closed folder."""
    return os.path.exists(path)


def list_folder(folder: Path) -> list[Path]:
    """The entries by name, without hidden ones such as `.DS_Store` and `._IMG_1.JPG`."""
    try:
        # By their names, since Windows compares paths without their case.
        return [folder / name for name in sorted(os.listdir(folder)) if not name.startswith(".")]
    except OSError as error:
        raise InputError(
            f"Cannot read {folder}: {error.strerror}. Check its permissions."
        ) from error


def visible_names(folder: Path) -> list[str]:
    """Like `list_folder`, but only the names, and none for what cannot be listed."""
    try:
        return sorted(name for name in os.listdir(folder) if not name.startswith("."))
    except OSError:
        return []


def fold_name(name: str) -> str:
    """Equal for names that differ only in case, Unicode form or encoding."""
    return unicodedata.normalize("NFD", name.translate(_RAW_BYTES)).casefold()


def normalize_path(listed: str) -> str:
    """A path from any system with forward slashes and no empty or "." parts."""
    text = listed.strip().translate(_SEPARATORS)
    parts = [part for part in text.split("/") if part not in ("", ".")]
    return "/" * text.startswith("/") + "/".join(parts)


class PathResolver:
    """Finds images relative to `folder`, listing each directory at most once."""

    def __init__(self, folder: Path, repairs: Repairs) -> None:
        self.folder = folder
        self._repairs = repairs
        self._listings: dict[Path, dict[str, list[str]]] = {}
        self._listed_under, self._found_under = "", ""

    def locate_images(self, listed: Sequence[str], homes: Sequence[str] = ("", "images")) -> bool:
        """Learn where the `listed` images lie, for `find_image`. Returns whether any do.

        A list may have been written from another working folder or on another machine. So the
        folders that all its names start with give way, as few as possible, to one of `homes`, or
        else to a folder of a usual name.
        """
        names = [normalize_path(name) for name in listed]
        levels = zip(*(name.split("/")[:-1] for name in names), strict=False)
        shared = [level[0] for level in takewhile(lambda level: len(set(level)) == 1, levels)]
        tried = names[:: len(names) // _N_TRIED + 1]
        quiet = PathResolver(self.folder, Repairs(self.folder))
        quiet._listings = self._listings
        usual = filter(PHOTO_FOLDER.fullmatch, visible_names(self.folder))
        for n_dropped, home in product(range(len(shared) + 1), [*homes, *usual]):
            old, new = "".join(f"{part}/" for part in shared[:n_dropped]), home and f"{home}/"
            if any(quiet._fits_a_file(new + name.removeprefix(old)) for name in tried):
                self._listed_under, self._found_under = old, new
                if old or home not in ("", homes[0]):
                    self._repairs.note(f"found images in ./{new} instead of", old or "./")
                return True
        return False

    def find_image(self, listed: str) -> tuple[Path, int] | None:
        """`find_or_reduced`, in the place that `locate_images` has learned."""
        name = normalize_path(listed)
        if name.startswith(self._listed_under):
            name = self._found_under + name.removeprefix(self._listed_under)
        return self.find_or_reduced(name) or self.find_or_reduced(listed)

    def find_side_file(self, listed: str) -> tuple[Path, int] | None:
        """`find_or_reduced`, for a file that was listed from the same folder as the images."""
        moved = normalize_path(listed).removeprefix(self._listed_under)
        return self.find_or_reduced(listed) or self.find_or_reduced(moved)

    def find(self, listed: str) -> Path | None:
        """The image that `listed` stands for, if any. Raises `InputError` if several fit."""
        name = normalize_path(listed)
        parts = name.lstrip("/").split("/")
        if not _ABSOLUTE.match(name):
            return self._find_under(self.folder, parts)
        if Path(name).is_absolute():
            anchor, *rest = Path(name).parts
            if rest and (found := self._find_under(Path(anchor), rest)):
                return found
        for start in range(len(parts)):
            if found := self._find_under(self.folder, parts[start:]):
                old_root = name.removesuffix("/".join(parts[start:]))
                self._repairs.note("found images in the dataset's folder instead of", old_root)
                return found
        return None

    def find_or_reduced(self, listed: str) -> tuple[Path, int] | None:
        """Like `find`, but if `images/a.png` is missing, takes the largest `images_N/a.png`.

        Returns the file and N, which is 1 for the listed file itself.
        """
        if found := self.find(listed):
            return found, 1
        first, _, rest = normalize_path(listed).partition("/")
        for factor, folder in self.reduced_folders(first) if rest else ():
            if found := self._find_under(self.folder / folder, rest.split("/")):
                self._repairs.note("used reduced copies, as the full-size ones are missing", folder)
                return found, factor
        return None

    def reduced_folders(self, name: str) -> list[tuple[int, str]]:
        """Each N and `name`_N that the folder holds, from the largest copies to the smallest."""
        pattern = re.compile(re.escape(fold_name(name)) + r"_([1-9][0-9]?)")
        listing = self._listing(self.folder).items()
        return sorted(
            (int(m[1]), names[0]) for key, names in listing if (m := pattern.fullmatch(key))
        )

    def name_of(self, path: Path) -> str:
        """A name for a found image that is distinct within the dataset."""
        inside = path.is_relative_to(self.folder)
        return (path.relative_to(self.folder) if inside else path).as_posix()

    def _fits_a_file(self, listed: str) -> bool:
        try:
            return self.find_or_reduced(listed) is not None
        except InputError:  # It fits several.
            return True

    def _find_under(self, folder: Path, parts: Sequence[str]) -> Path | None:
        *folders, name = parts
        for part in folders:
            inner = folder / part if part == ".." else self._match(folder, [part])
            if inner is None:
                return None
            folder = inner

        stem, suffix = Path(name).stem, Path(name).suffix
        # Only an image suffix is replaceable: the ".001" of "r_0.001" belongs to the name.
        stems = [name, stem] if suffix.lower() in IMAGE_SUFFIXES else [name]
        found = self._match(folder, [name])
        if found and exists(found) and found.is_file():
            return found
        for suffixes in (READABLE_SUFFIXES, OTHER_SUFFIXES):
            for base in stems:
                if found := self._match(folder, [base + other for other in suffixes]):
                    if base != name:
                        self._repairs.note("used images with another extension", found.name)
                    return found
        return None

    def _match(self, folder: Path, names: Sequence[str]) -> Path | None:
        """The entry of `folder` called one of `names`, exactly or else whatever its case."""
        listing = self._listing(folder)
        similar = [entry for name in names for entry in listing.get(fold_name(name), ())]
        matches = [entry for entry in similar if entry in names] or similar
        if len(matches) > 1:
            raise InputError(
                f"the name is ambiguous: {folder} holds {first_few(sorted(matches))}. "
                "Write the exact name, with its extension."
            )
        if not matches:
            # A folder may let us through without letting us list it.
            return folder / names[0] if exists(folder / names[0]) else None
        if matches[0] not in names:
            self._repairs.note("matched names that differ in case or Unicode form", matches[0])
        return folder / matches[0]

    def _listing(self, folder: Path) -> dict[str, list[str]]:
        if folder not in self._listings:
            try:
                entries = [entry.name for entry in folder.iterdir()]
            except OSError:
                entries = []
            listing = self._listings[folder] = {}
            for entry in entries:
                listing.setdefault(fold_name(entry), []).append(entry)
        return self._listings[folder]
