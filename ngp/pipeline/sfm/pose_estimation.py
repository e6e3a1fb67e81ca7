"""From photos or a video to a dataset with camera poses."""

import json
import os
import shutil
import zlib
from dataclasses import dataclass
from pathlib import Path

from PIL import Image

from ngp.errors import InputError
from ngp.io.datasets.capture import find_capture, is_photo, other_photo_folders
from ngp.io.datasets.colmap_files import read_images
from ngp.io.datasets.image_file import upright_mask
from ngp.io.datasets.masks import MaskFinder, unused_side_files
from ngp.io.files.atomic import all_or_none, write_atomically
from ngp.io.files.json_file import read_json
from ngp.io.files.limits import MAX_IMAGES, check_count
from ngp.io.files.outputs import claim_folder
from ngp.io.files.repairs import Repairs, first_few
from ngp.io.images.exif_lens import read_lenses
from ngp.io.paths import absolute_path, exists
from ngp.pipeline.interrupts import deferred_interrupts
from ngp.pipeline.progress import ProgressBar, say
from ngp.pipeline.sfm.frames import Frame, frames_from_photos, frames_from_video
from ngp.pipeline.sfm.structure_from_motion import Picture, reconstruct, require_pycolmap

_REPORT_NAME, _WORK_NAME = "poses.json", ".poses.partial"
_RESULTS = ("images", "sparse")  # They are moved into place in this order, after the report.
_MODEL_FILES = ("cameras", "images", "points3D", "rigs", "frames")
_CLUTTER = (".DS_Store", "Thumbs.db")  # which file managers add to the folders that they show
_FORMAT, _FORMAT_VERSION = "fused-ngp-poses", 3
_FEWEST_PLACED = 3
_N_MARKED_BYTES = 1 << 16
_ADVICE = (
    "Walk around a still, textured subject, so that each picture shares most of its view with the "
    "last. Turning on the spot gives no depth."
)


@dataclass(frozen=True)
class PoseReport:
    """What `estimate_poses` made.

    Attributes:
        folder: The dataset, a COLMAP project.
        n_placed: How many photos or chosen frames have a pose.
        unplaced: For each of the others, why not.

    Internal: the constructor.
    """

    folder: Path
    n_placed: int
    unplaced: dict[str, str]

    def __str__(self) -> str:
        n_chosen = self.n_placed + len(self.unplaced)
        return f"Placed {self.n_placed} of {n_chosen} images in {self.folder}"


def estimate_poses(
    source: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    overwrite: bool = False,
    progress: bool = True,
) -> PoseReport:
    """Find where photos, or a video's sharpest frames, were taken. Needs the extra `poses`.

    Args:
        source: A folder of photos, or a video.
        out: The folder for the dataset. If it already holds the result for the same files, that is
            returned at once.
        overwrite: Replace the result for other files. Nothing else in `out` is ever replaced.
        progress: Report progress on stderr.

    Raises:
        InputError: With the reasons, if fewer than three pictures can be placed.
    """
    source, folder = absolute_path(source), absolute_path(out)
    files = _capture_files(source)
    repairs = Repairs(source)
    masks = _find_masks(source, files, repairs)
    marks = {"files": _mark(files), "masks": _mark(list(masks.values()))}
    with claim_folder(folder):
        report = _stored_report(folder, marks, overwrite)
        if report is None:
            _check_nothing_is_lost(folder, source, [*files, *masks.values()])
            require_pycolmap()
            work = folder / _WORK_NAME
            shutil.rmtree(work, ignore_errors=True)
            try:
                report = _estimate(source, files, masks, work, progress)
                _install(work, report, marks, [*files, *masks.values()])
            except OSError as error:
                raise InputError(
                    f"Cannot write {folder}: {error.strerror or error}. Make room, or choose "
                    "another folder."
                ) from error
            finally:
                shutil.rmtree(work, ignore_errors=True)
    for name, reason in report.unplaced.items():
        repairs.note(f"not placed ({reason})", name)
    repairs.warn()
    return report


def is_posed_from(folder: Path, file: Path, former_name: str | None = None) -> bool:
    """Whether `file` is the video, a photo or a mask that the dataset `folder` was made of."""
    try:
        stored = read_json(folder / _REPORT_NAME)
        marks = {_mark([file]), _mark([file], former_name)}
        if "sources" not in stored:
            files = find_capture(file) or find_capture(file.parent)
            marks |= {_mark(files)} if file in files else set()
    except InputError:
        return False
    return not marks.isdisjoint([stored.get("files"), *stored.get("sources", [])])


def _capture_files(source: Path) -> list[Path]:
    if not exists(source):
        raise InputError(f"{source} does not exist. Give a folder of photos, or a video.")
    files = find_capture(source)
    if not files:
        raise InputError(
            f"{source} is neither a folder of photos nor a video that ffmpeg can read. Give one of "
            "those."
        )
    if not is_photo(files[0]) and len(files) > 1:
        names = (str(file.relative_to(source)) for file in files)
        raise InputError(f"{source} holds several videos. Give one: {first_few(names)}.")
    check_count(len(files), f"photos in {source}", MAX_IMAGES)
    return files


def _find_masks(source: Path, files: list[Path], repairs: Repairs) -> dict[Path, Path]:
    """The masks by photo. Notes whatever else in the folder goes unused."""
    if not source.is_dir():
        return {}
    finder = MaskFinder(source)
    masks = {file: mask for file in filter(is_photo, files) if (mask := finder.find(file))}
    for name in unused_side_files(source, dict.fromkeys(files) | masks, [*files, *masks.values()]):
        repairs.note("what looks like masks or depth maps is not used", name)
    for name in other_photo_folders(source, files):
        repairs.note("left out photos in other folders. To use them, move all to one folder", name)
    return masks


def _mark(files: list[Path], name: str | None = None) -> str:
    """Tells captures apart by their files' names, sizes and beginnings, wherever they lie."""
    crc = 0
    for file in files:
        crc = zlib.crc32(os.fsencode(name or file.name), crc)
        if os.access(file, os.R_OK) and file.is_file():
            with file.open("rb") as stream:
                crc = zlib.crc32(b"%d " % file.stat().st_size + stream.read(_N_MARKED_BYTES), crc)
    return f"{crc:08x}"


def _stored_report(folder: Path, marks: dict[str, str], overwrite: bool) -> PoseReport | None:
    """The finished result for the files of `marks`, or None if `folder` is free for it."""
    file = folder / _REPORT_NAME
    stored = read_json(file) if exists(file) else {}
    if stored.get("format") != _FORMAT:
        for name in (*_RESULTS, _REPORT_NAME, "transforms.json"):
            if os.path.lexists(folder / name):
                raise InputError(f"{folder} already holds {name}. Choose another folder.")
        return None
    present = [name for name in _RESULTS if exists(folder / name)]
    if not present:
        return None
    if (version := stored.get("format_version")) not in (1, 2, _FORMAT_VERSION):
        contents = f"poses in format {version!r}, which this release cannot read"
    elif stored.get("files") != marks["files"]:
        contents = "the poses of other pictures"
    elif version > 1 and stored.get("masks") != marks["masks"]:  # Format 1 took no masks.
        contents = "the poses of these pictures with other masks"
    elif len(present) < len(_RESULTS):
        contents = f"only {present[0]}/ of an earlier result"
    elif type(stored.get("n_placed")) is not int or type(stored.get("unplaced")) is not dict:
        contents = f'a {_REPORT_NAME} whose "n_placed" or "unplaced" is damaged'
    else:
        return PoseReport(folder, stored["n_placed"], stored["unplaced"])
    if not overwrite:
        raise InputError(
            f"{folder} holds {contents}. Choose another folder, or replace that with --overwrite "
            "(in Python: overwrite=True)."
        )
    return None


def _check_nothing_is_lost(folder: Path, source: Path, files: list[Path]) -> None:
    """The folders of an earlier result go whole, so they must hold nothing else."""
    images, sparse = results = [folder.resolve() / name for name in _RESULTS]
    if any(file.resolve().is_relative_to(result) for file in files for result in results):
        raise InputError(f"The result would replace {source}. Choose another folder.")
    own = {sparse / "0" / f"{name}.bin" for name in _MODEL_FILES}
    names = _stored_images(folder)
    own |= {images / name for name in names}
    for file in (*sparse.rglob("*"), *images.rglob("*")):
        if file not in own and not file.is_dir() and file.name not in _CLUTTER:
            raise InputError(
                f"{file} {'is not' if names else 'may not be'} from `ngp poses`, and would go with "
                "the earlier result. Move it away, or choose another folder."
            )


def _stored_images(folder: Path) -> list[str]:
    """The files that an earlier result put in `images`, as far as they can be told."""
    try:
        stored = read_json(folder / _REPORT_NAME)
        if isinstance(listed := stored.get("images"), list):
            return list(map(str, listed))
        # Up to format 2, only the model names them.
        names = [image.name for image in read_images(folder / "sparse" / "0" / "images.bin")]
    except InputError:
        return []
    has_masks = stored.get("masks") not in (None, _mark([]))
    return names + [f"{name}.mask.png" for name in names if has_masks]


def _estimate(
    source: Path, files: list[Path], masks: dict[Path, Path], work: Path, progress: bool
) -> PoseReport:
    images, is_video = work / "images", not is_photo(files[0])
    images.mkdir(parents=True)
    if is_video:
        say(f"Choosing sharp frames of {files[0].name}", enabled=progress)
        frames = list(frames_from_video(files[0], images))
    else:
        with ProgressBar("Reading photos", enabled=progress) as bar:
            frames = []
            for frame in frames_from_photos(files, source, images):
                frames.append(frame)
                bar.update(len(frames) / len(files))

    unplaced = {frame.origin: frame.damage for frame in frames if frame.damage}
    whole = [frame for frame in frames if not frame.damage]
    if len(whole) < _FEWEST_PLACED:
        damaged = "".join(f" {name}: {cause}." for name, cause in list(unplaced.items())[:3])
        raise InputError(
            f"{source} has {len(whole)} readable pictures; poses need {_FEWEST_PLACED}.{damaged}"
        )
    if is_video:
        pictures = [Picture(frame.name, frame.size) for frame in whole]
    else:
        photos = [photo for photo, frame in zip(files, frames, strict=True) if not frame.damage]
        pictures = _pictures(photos, whole, masks, work)
    reasons = reconstruct(pictures, work, progress=progress)
    unplaced |= {frame.origin: reasons[frame.name] for frame in whole if frame.name in reasons}
    n_placed = len(frames) - len(unplaced)
    if n_placed < _FEWEST_PLACED:
        raise InputError(
            f"{source}: only {n_placed} of {len(frames)} pictures could be placed: "
            f"{'; '.join(dict.fromkeys(unplaced.values()))}. {_ADVICE}"
        )
    for picture in pictures:
        if picture.name in reasons:
            (images / picture.name).unlink()
        elif picture.has_mask:
            (work / "masks" / f"{picture.name}.png").rename(images / f"{picture.name}.mask.png")
    return PoseReport(work.parent, n_placed, unplaced)


def _pictures(
    photos: list[Path], frames: list[Frame], masks: dict[Path, Path], work: Path
) -> list[Picture]:
    """The `frames` of `photos`, with their lenses. Writes their masks, at their own size."""
    pictures = []
    (work / "masks").mkdir()
    for photo, frame, lens in zip(photos, frames, read_lenses(photos), strict=True):
        if mask := masks.get(photo):
            kept = upright_mask(mask, photo, frame.size)
            Image.fromarray(kept).convert("L").save(work / "masks" / f"{frame.name}.png")
        # The cameras of a rig have a folder each, and may have equal tags or none.
        own = lens._replace(camera=(*lens.camera, str(photo.parent)))
        pictures.append(Picture(frame.name, frame.size, own, has_mask=mask is not None))
    return pictures


def _install(work: Path, report: PoseReport, marks: dict[str, str], sources: list[Path]) -> None:
    """Whatever can fail for lack of room comes before the earlier result is touched."""
    document: dict[str, object] = {"format": _FORMAT, "format_version": _FORMAT_VERSION, **marks}
    document |= {"n_placed": report.n_placed, "unplaced": report.unplaced}
    document["sources"] = [_mark([source]) for source in sources]
    images = work / "images"
    files = filter(Path.is_file, images.rglob("*"))
    document["images"] = sorted(file.relative_to(images).as_posix() for file in files)
    with deferred_interrupts() as interrupts:
        with all_or_none():
            write_atomically(report.folder / _REPORT_NAME, json.dumps(document, indent=1).encode())
            for name in reversed(_RESULTS):
                if exists(earlier := report.folder / name):
                    shutil.copymode(earlier, work / name)
                    earlier.rename(work / f"earlier_{name}")
        for name in _RESULTS:
            (work / name).rename(report.folder / name)
    if interrupts:
        raise interrupts[0]
