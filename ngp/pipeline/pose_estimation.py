"""From photos or a video to a dataset with camera poses."""

import json
import os
import shutil
import zlib
from dataclasses import dataclass
from pathlib import Path

from ngp.errors import InputError
from ngp.io.atomic import write_atomically
from ngp.io.capture import find_capture, is_video
from ngp.io.json_file import read_json
from ngp.io.limits import MAX_IMAGES, check_count
from ngp.io.outputs import claim_folder
from ngp.io.paths import absolute_path, exists
from ngp.io.repairs import Repairs, first_few
from ngp.pipeline.progress import ProgressBar, say
from ngp.pipeline.stills import stills_from_photos, stills_from_video
from ngp.pipeline.structure_from_motion import import_pycolmap, reconstruct

__all__ = ["PoseReport", "estimate_poses", "is_posed_from"]

_REPORT_NAME, _WORK_NAME = "poses.json", ".poses.partial"
_RESULTS = ("images", "sparse")  # They are moved into place in this order, after the report.
_FORMAT, _FORMAT_VERSION = "fused-ngp-poses", 1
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
    mark = _mark(files)
    with claim_folder(folder):
        report = _stored_report(folder, mark, overwrite)
        if report is None:
            if files[0].resolve().is_relative_to(folder.resolve() / "images"):
                raise InputError(f"The result would replace {source}. Choose another folder.")
            import_pycolmap()
            work = folder / _WORK_NAME
            shutil.rmtree(work, ignore_errors=True)
            try:
                report = _estimate(source, files, work, progress)
                _install(work, report, mark)
            except OSError as error:
                raise InputError(
                    f"Cannot write {folder}: {error.strerror or error}. Make room, or choose "
                    "another folder."
                ) from error
            finally:
                shutil.rmtree(work, ignore_errors=True)
    repairs = Repairs(source)
    for name, reason in report.unplaced.items():
        repairs.note(f"not placed ({reason})", name)
    repairs.warn()
    return report


def is_posed_from(folder: Path, file: Path) -> bool:
    """Whether `file` is the video, or one of the photos, that the dataset `folder` was made of."""
    file = file.resolve()
    try:
        files = find_capture(file) or find_capture(file.parent)
        return file in files and read_json(folder / _REPORT_NAME).get("files") == _mark(files)
    except InputError:
        return False


def _capture_files(source: Path) -> list[Path]:
    if not exists(source):
        raise InputError(f"{source} does not exist. Give a folder of photos, or a video.")
    files = find_capture(source)
    if not files:
        raise InputError(f"{source} is neither a folder of photos nor a video. Give one of those.")
    if is_video(files[0]) and len(files) > 1:
        raise InputError(
            f"{source} holds several videos. Give one: {first_few(f.name for f in files)}."
        )
    check_count(len(files), f"photos in {source}", MAX_IMAGES)
    return files


def _mark(files: list[Path]) -> str:
    """Tells captures apart by their files' names, sizes and beginnings, wherever they lie."""
    crc = 0
    for file in files:
        crc = zlib.crc32(os.fsencode(file.name), crc)
        if os.access(file, os.R_OK) and file.is_file():
            with file.open("rb") as stream:
                crc = zlib.crc32(b"%d " % file.stat().st_size + stream.read(_N_MARKED_BYTES), crc)
    return f"{crc:08x}"


def _stored_report(folder: Path, mark: str, overwrite: bool) -> PoseReport | None:
    """The finished result for the files of `mark`, or None if `folder` is free for it."""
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
    if (version := stored.get("format_version")) != _FORMAT_VERSION:
        contents = f"poses in format {version}, which this release cannot read"
    elif stored.get("files") != mark:
        contents = "the poses of other pictures"
    elif len(present) < len(_RESULTS):
        contents = f"only {present[0]}/ of an earlier result"
    else:
        return PoseReport(folder, stored.get("n_placed", 0), stored.get("unplaced", {}))
    if not overwrite:
        raise InputError(
            f"{folder} holds {contents}. Choose another folder, or replace that with --overwrite "
            "(in Python: overwrite=True)."
        )
    return None


def _estimate(source: Path, files: list[Path], work: Path, progress: bool) -> PoseReport:
    images, is_sequence = work / "images", is_video(files[0])
    images.mkdir(parents=True)
    if is_sequence:
        say(f"Choosing sharp frames of {files[0].name}", enabled=progress)
        stills = list(stills_from_video(files[0], images))
    else:
        with ProgressBar("Reading photos", enabled=progress) as bar:
            stills = []
            for still in stills_from_photos(files, source, images):
                stills.append(still)
                bar.update(len(stills) / len(files))

    unplaced = {still.origin: still.damage for still in stills if still.damage}
    whole = [still for still in stills if not still.damage]
    if len(whole) < _FEWEST_PLACED:
        damaged = "".join(f" {name}: {cause}." for name, cause in list(unplaced.items())[:3])
        raise InputError(
            f"{source} has {len(whole)} readable pictures; poses need {_FEWEST_PLACED}.{damaged}"
        )
    reasons = reconstruct(whole, work, is_sequence=is_sequence, progress=progress)
    unplaced |= {still.origin: reasons[still.name] for still in whole if still.name in reasons}
    n_placed = len(stills) - len(unplaced)
    if n_placed < _FEWEST_PLACED:
        raise InputError(
            f"{source}: only {n_placed} of {len(stills)} pictures could be placed: "
            f"{'; '.join(dict.fromkeys(unplaced.values()))}. {_ADVICE}"
        )
    for name in reasons:
        (images / name).unlink()
    return PoseReport(work.parent, n_placed, unplaced)


def _install(work: Path, report: PoseReport, mark: str) -> None:
    for name in reversed(_RESULTS):
        shutil.rmtree(report.folder / name, ignore_errors=True)
    document = {"format": _FORMAT, "format_version": _FORMAT_VERSION, "files": mark}
    document |= {"n_placed": report.n_placed, "unplaced": report.unplaced}
    write_atomically(report.folder / _REPORT_NAME, json.dumps(document, indent=1).encode())
    for name in _RESULTS:
        (work / name).rename(report.folder / name)
