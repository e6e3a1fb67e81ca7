"""Recognising what kind of dataset a folder or a file is."""

from pathlib import Path

from ngp.errors import InputError
from ngp.io.datasets.capture import find_capture, is_dataset
from ngp.io.datasets.colmap import find_models, read_colmap
from ngp.io.datasets.llff import LLFF_NAME, read_llff
from ngp.io.datasets.meshroom import read_meshroom
from ngp.io.datasets.metashape import read_metashape
from ngp.io.datasets.transforms import Transforms
from ngp.io.files.json_file import read_json
from ngp.io.files.repairs import Repairs, first_few
from ngp.io.images.formats import IMAGE_SUFFIXES
from ngp.io.paths import exists, list_folder

_NOT_JSON = (*IMAGE_SUFFIXES, ".npy", ".bin", ".zip", ".db", ".ply")
_READERS = {".xml": read_metashape, ".sfm": read_meshroom}


class NeedsPosesError(InputError):
    """Photos or a video were given where a dataset belongs."""


def read_layout(scene: Path, repairs: Repairs) -> dict[str, Transforms]:
    """The frames of a folder or file, by split: "train", and perhaps "val" and "test"."""
    if not exists(scene):
        raise InputError(f"{scene} does not exist. Give a dataset's folder or its JSON file.")
    if not scene.is_dir():
        if scene.name == LLFF_NAME:
            return {"train": read_llff(scene, repairs)}
        if reader := _READERS.get(scene.suffix.lower()):
            return {"train": reader(scene, repairs)}
        _check_posed(scene)
        if scene.suffix.lower() in _NOT_JSON:
            raise InputError(f"{scene} is not a JSON file or a video. Give the scene's folder.")
        try:
            document = read_json(scene)
        except InputError as error:
            if scene.suffix.lower() == ".json":
                raise
            raise InputError(
                f"{scene} is no video that ffmpeg can read, nor JSON: {error}"
            ) from error
        return {"train": Transforms(scene, document, repairs)}

    if files := find_transforms(scene):
        first = files.pop("train")
        train = Transforms(first, read_json(first), repairs)
        return {"train": train} | {
            split: Transforms(file, read_json(file), repairs, resolver=train.resolver)
            for split, file in files.items()
        }
    llff = scene / LLFF_NAME
    models = find_models(scene, anywhere=not exists(llff))
    # LLFF's reduced copies are renamed, so a model beside them fits only the full-size images.
    if exists(llff) and not (models and exists(scene / "images")):
        return {"train": read_llff(llff, repairs)}
    if models:
        return {"train": read_colmap(scene, models, repairs)}
    for file in list_folder(scene):
        if file.stem.lower() == "cameras" and file.suffix.lower() in _READERS:
            return read_layout(file, repairs)
    raise InputError(
        f"{scene} has no transforms.json, COLMAP model, {LLFF_NAME}, cameras.xml or cameras.sfm. "
        f"{_diagnose(scene)}"
    )


def find_transforms(folder: Path) -> dict[str, Path]:
    """The transforms files of a folder by split. There may be none."""
    files = {
        file.name.lower(): file for file in list_folder(folder) if file.suffix.lower() == ".json"
    }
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
    return {"train": others[0]} if len(others) == 1 and not splits else {}


def _diagnose(folder: Path) -> str:
    """What a folder seems to be instead of a dataset, and what to do."""
    entries = list_folder(folder)
    json_files = [entry.name for entry in entries if entry.suffix.lower() == ".json"]
    # Other JSON files beside photos are their metadata, as from a photo library's export.
    if not any(name.lower().startswith("transforms") for name in json_files):
        _check_posed(folder)
    if inner := [entry.name for entry in entries if is_dataset(entry)]:
        return f"Give one of the datasets inside it: {first_few(inner)}."
    if json_files:
        return f"If one of its JSON files lists the frames, give that: {first_few(json_files)}."
    return "Give the unpacked folder that holds the poses and the images, or the photos alone."


def _check_posed(scene: Path) -> None:
    if exists(scene / "checkpoint.safetensors"):
        raise InputError(f"{scene} is a run. Give its dataset, or go on with it by --resume.")
    if find_capture(scene):
        raise NeedsPosesError(
            f"{scene}: photos and video need camera poses. `ngp poses` estimates them, and "
            "`ngp train` does so by itself."
        )
