"""Recognising what kind of dataset a folder or a file is."""

from pathlib import Path

from ngp.errors import InputError
from ngp.io.images import READABLE_SUFFIXES, REFUSED_SUFFIXES
from ngp.io.paths import exists
from ngp.io.repairs import first_few

__all__ = ["find_transforms"]

_COLMAP_FOLDERS = (".", "sparse", "sparse/0", "colmap/sparse/0")
_COLMAP_FILES = ("cameras.bin", "cameras.txt")
_MEDIA_SUFFIXES = (*READABLE_SUFFIXES, *REFUSED_SUFFIXES)
_MAKE_TRANSFORMS = (
    "Make a transforms.json with nerfstudio's ns-process-data or instant-ngp's colmap2nerf.py."
)


def find_transforms(scene: Path) -> dict[str, Path]:
    """The transforms files of a folder or file, by split: "train", and perhaps "val" and "test"."""
    if not exists(scene):
        raise InputError(f"{scene} does not exist. Give a dataset's folder or its JSON file.")
    if not scene.is_dir():
        if scene.suffix.lower() in (*_MEDIA_SUFFIXES, ".npy", ".bin", ".zip"):
            raise InputError(f"{scene} is not a JSON file. {_diagnose(scene.parent, [scene])}")
        return {"train": scene}
    try:
        entries = sorted(entry for entry in scene.iterdir() if not entry.name.startswith("."))
    except OSError as error:
        raise InputError(
            f"Cannot read {scene}: {error.strerror}. Check its permissions."
        ) from error

    files = {entry.name.lower(): entry for entry in entries if entry.suffix.lower() == ".json"}
    splits = {
        split: files[name]
        for split in ("train", "val", "test")
        if (name := f"transforms_{split}.json") in files
    }
    if "train" in splits:
        return splits
    if "transforms.json" in files:
        return {"train": files["transforms.json"]}
    others = [file for name, file in files.items() if name.startswith("transforms")]
    if len(others) == 1 and not splits:
        return {"train": others[0]}
    advice = _diagnose(scene, entries)
    raise InputError(f"{scene} has no transforms.json or transforms_train.json. {advice}")


def _diagnose(folder: Path, entries: list[Path]) -> str:
    """What `entries` of `folder` seem to be instead of a dataset that we read, and what to do."""
    names = [entry.name for entry in entries]
    if "poses_bounds.npy" in names:
        return f"LLFF datasets are not supported. {_MAKE_TRANSFORMS}"
    if any(exists(folder / sub / name) for sub in _COLMAP_FOLDERS for name in _COLMAP_FILES):
        return f"COLMAP models are not supported. {_MAKE_TRANSFORMS}"
    if inner := [entry.name for entry in entries if any(entry.glob("transforms*.json"))]:
        return f"Give one of the datasets inside it: {first_few(inner)}."
    if json_files := [name for name in names if name.lower().endswith(".json")]:
        return f"If one of its JSON files lists the frames, give that: {first_few(json_files)}."
    if "images" in names or any(name.lower().endswith(_MEDIA_SUFFIXES) for name in names):
        return f"Photos and video need camera poses. {_MAKE_TRANSFORMS}"
    return "Give the unpacked folder that holds the transforms file and the images."
