"""transforms.json, in the dialects of NeRF-synthetic, instant-ngp and nerfstudio."""

import reprlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ngp.errors import InputError
from ngp.geometry.cameras import Cameras
from ngp.io.datasets.calibration import (
    CALIBRATION_KEYS,
    Calibration,
    Keys,
    assemble_cameras,
    declares_size,
    read_calibration,
)
from ngp.io.datasets.masks import MaskFinder, is_side_name
from ngp.io.datasets.poses import (
    CONVENTIONS,
    Pose,
    likelier_convention,
    parse_pose,
    to_world_from_camera,
)
from ngp.io.datasets.side_files import SIDE_FILE_KEYS, SideFiles
from ngp.io.datasets.views import Views
from ngp.io.files.json_file import naming_file
from ngp.io.files.limits import MAX_IMAGES, check_count
from ngp.io.files.repairs import Repairs, first_few
from ngp.io.images.codec import ImageHeader, read_header
from ngp.io.images.formats import BrokenImageError
from ngp.io.meshes.ply import read_point_cloud
from ngp.io.paths import PathResolver, normalize_path

_IGNORED_KEYS = {
    "rolling_shutter": "moving cameras",
    "transform_matrix_end": "moving cameras",
    "time": "moving scenes",
}
_GARBLED = " If the names look garbled, save the file that lists them as UTF-8."


@dataclass(frozen=True)
class _Frame:
    label: str
    keys: dict[str, Any]

    @property
    def file_path(self) -> str:
        path = self.keys.get("file_path")
        if not isinstance(path, str) or not path.strip():
            raise InputError(f'"file_path" must name an image, not {reprlib.repr(path)}.')
        return path


class Transforms:
    """The parsed `document` of the file at the absolute `path`. What it mends goes to `repairs`.

    Other formats are restated as such a document. They may bring their own `points`, and a
    `resolver` that has located their images.
    """

    def __init__(
        self,
        path: Path,
        document: dict[str, Any],
        repairs: Repairs,
        *,
        resolver: PathResolver | None = None,
        points: NDArray[np.float64] | None = None,
    ) -> None:
        self._path, self._repairs, self._points = path, repairs, points
        self._top = self._without_nulls(document)
        self._frames = self._read_frames()
        self.resolver = resolver or PathResolver(path.parent, repairs)
        if resolver is None:
            self.resolver.locate_images([frame.label for frame in self._frames])
        self._convention = self._top.get("pose_convention", CONVENTIONS[0])
        if self._convention not in CONVENTIONS:
            raise InputError(f'{path}: "pose_convention" must be one of {", ".join(CONVENTIONS)}.')
        if self._top.get("from_mitsuba") or "normal_mts_args" in self._top:
            raise InputError(
                f'{path}: Mitsuba axes ("from_mitsuba") are not supported. Negate columns 0 and 2 '
                "of each pose and remove the key."
            )

    def cameras(self) -> Cameras:
        """One camera per frame, in the file's order. Images are only opened for a missing size."""
        poses, calibrations = [], []
        for frame in self._frames:
            with self._inside(frame) as note:
                pose = self._pose(frame, note)
                if pose is None:
                    raise InputError('"transform_matrix" is missing, zero or not finite. Mend it.')
                header, reduction = None, 1
                if not declares_size(self._top, frame.keys):
                    found = "file_path" in frame.keys and self.resolver.find_image(frame.file_path)
                    if not found:
                        raise InputError('no image to take the size from. Add "w" and "h".')
                    header, reduction = read_header(found[0]), found[1]
                poses.append(pose)
                calibrations.append(
                    read_calibration(self._top, frame.keys, header, note, reduction)
                )
        return self._assemble(poses, calibrations)

    def views(self, max_missing: float) -> Views:
        """The frames that have a pose and an image, in the file's order.

        Raises `InputError` if no frame has a pose, or if the share of posed frames without a
        readable image is above `max_missing`.
        """
        posed = self._posed_frames()
        poses, calibrations, files, missing = [], [], [], []
        listed_as: dict[Path, str] = {}
        masks = MaskFinder(self.resolver.folder)
        for frame, pose in posed:
            with self._inside(frame) as note:
                found = self._find_image(frame)
                if isinstance(found, str):
                    missing.append(found)
                    continue
                image, header, reduction = found
                calibration = read_calibration(self._top, frame.keys, header, note, reduction)
                self._check_repeat(frame, image, listed_as, note)
                keys = self._top | frame.keys
                side_files = SideFiles(
                    keys, header, calibration, self.resolver, masks, self._repairs
                )
                files.append(side_files.join(image))
            self._note_ignored(keys)
            if header.has_broken_profile:
                self._repairs.note("took for sRGB, as the ICC profile is damaged", frame.label)
            poses.append(pose)
            calibrations.append(calibration)

        if len(missing) > max_missing * len(posed):
            raise InputError(
                f"{self._path}: {len(missing)} of {len(posed)} images are missing or unreadable: "
                f"{first_few(missing)}. Looked under {self.resolver.folder}; put them there, or "
                f"correct their paths.{'' if ''.join(missing).isascii() else _GARBLED}"
            )
        for name in missing:
            self._repairs.note("skipped frames whose image is missing or unreadable", name)
        return Views(tuple(files), self._assemble(poses, calibrations))

    def points(self) -> NDArray[np.float64] | None:
        """Points [P, 3] on the scene's surfaces, if the dataset has any."""
        listed = self._top.get("ply_file_path")
        if not isinstance(listed, str):
            return self._points
        try:
            if found := self.resolver.find_side_file(listed):
                return read_point_cloud(found[0])
        except InputError:
            pass
        self._repairs.note("did without seed points that are missing or unreadable", listed)
        return None

    def split_list(self, split: str) -> set[str] | None:
        """The names of the views in nerfstudio's list for `split`, if the file has that list."""
        key = f"{split}_filenames"
        if key not in self._top:
            return None
        entries = self._top[key]
        if not isinstance(entries, list) or not all(isinstance(entry, str) for entry in entries):
            raise InputError(f'{self._path}: "{key}" must be a list of "file_path" values.')
        listed = {normalize_path(frame.label) for frame in self._frames}
        images = [self._locate(frame.label) for frame in self._frames]
        known, names = set(filter(None, images)), set()
        for entry in entries:
            image = self._locate(entry)
            if image in known:
                names.add(self.resolver.name_of(image))
            elif normalize_path(entry) not in listed:
                raise InputError(
                    f'{self._path}: "{key}" lists {entry}, which is no frame\'s "file_path". '
                    "Correct or remove it."
                )
        return names

    def _locate(self, listed: str) -> Path | None:
        found = self.resolver.find_image(listed)
        return found[0] if found else None

    def _read_frames(self) -> list[_Frame]:
        entries = self._top.get("frames")
        if not isinstance(entries, list) or not entries:
            state = "missing" if entries is None else reprlib.repr(entries)
            raise InputError(
                f'{self._path}: "frames" is {state}. It must list the views, each with a '
                '"file_path" and a "transform_matrix".'
            )
        check_count(len(entries), f"frames in {self._path}", MAX_IMAGES)
        frames = []
        for index, entry in enumerate(entries):
            if not isinstance(entry, dict):
                raise InputError(f"{self._path}: frames[{index}] must be an object {{...}}.")
            name = entry.get("file_path")
            label = name if isinstance(name, str) and name.strip() else f"frames[{index}]"
            frames.append(_Frame(label, self._without_nulls(entry)))
        return frames

    def _without_nulls(self, keys: dict[str, Any]) -> dict[str, Any]:
        for key in CALIBRATION_KEYS:
            if key in keys and keys[key] is None:
                self._repairs.note("treated null intrinsics as not given", f'"{key}"')
        return {key: value for key, value in keys.items() if value is not None}

    @contextmanager
    def _inside(self, frame: _Frame) -> Iterator[Callable[[str], None]]:
        """Put the file and the frame in front of errors. Yields a function to note repairs."""
        with naming_file(f"{self._path}, frame {frame.label}"):
            yield partial(self._repairs.note, subject=frame.label)

    def _pose(self, frame: _Frame, note: Callable[[str], None]) -> Pose | None:
        key = "transform_matrix"
        if key not in frame.keys and "transform_matrix_start" in frame.keys:
            key = "transform_matrix_start"
        return parse_pose(frame.keys.get(key), key, note)

    def _posed_frames(self) -> list[tuple[_Frame, Pose]]:
        posed = []
        for frame in self._frames:
            with self._inside(frame) as note:
                pose = self._pose(frame, note)
            if pose is None:
                note("dropped frames whose pose is missing, zero or not finite")
            else:
                posed.append((frame, pose))
        if not posed:
            raise InputError(
                f'{self._path}: no frame has a valid pose: each "transform_matrix" is missing, '
                "zero or not finite. Estimate the poses again."
            )
        poses = np.stack([pose for _, pose in posed])
        if "pose_convention" not in self._top and (
            other := likelier_convention(poses, self._convention)
        ):
            self._repairs.note(
                "the views diverge from their common centre. Unless the cameras really look "
                "outwards, add this key to the file",
                f'"pose_convention": "{other}"',
            )
        return posed

    def _find_image(self, frame: _Frame) -> tuple[Path, ImageHeader, int] | str:
        """The frame's image, its header and its reduction, or else what is missing."""
        found = self.resolver.find_image(frame.file_path)
        if found is None:
            return frame.label
        try:
            return found[0], read_header(found[0]), found[1]
        except BrokenImageError as error:
            return f"{frame.label} ({error.cause})"

    def _check_repeat(
        self, frame: _Frame, image: Path, listed_as: dict[Path, str], note: Callable[[str], None]
    ) -> None:
        listed = normalize_path(frame.file_path)
        if image in listed_as:
            if listed_as[image] != listed:
                raise InputError(
                    f"this frame and {listed_as[image]} both lead to {image}. "
                    'Give each frame the exact "file_path" of its own image.'
                )
            note("kept every entry of images that are listed more than once")
        listed_as[image] = listed

    def _note_ignored(self, keys: Keys) -> None:
        for key, feature in _IGNORED_KEYS.items():
            value = keys.get(key)
            if any(value) if isinstance(value, list) else value:
                self._repairs.note(f"{feature} are not supported, so these are ignored", f'"{key}"')
        for key, value in keys.items():
            names_file = isinstance(value, str) and Path(value).suffix[1:].isalpha()
            if names_file and is_side_name(key) and key not in SIDE_FILE_KEYS:
                self._repairs.note(
                    'ignored keys that are neither "mask_path" nor "depth_file_path"', f'"{key}"'
                )

    def _assemble(self, poses: Sequence[Pose], calibrations: Sequence[Calibration]) -> Cameras:
        world_from_camera = to_world_from_camera(np.reshape(poses, (-1, 4, 4)), self._convention)
        try:
            return assemble_cameras(world_from_camera, calibrations, self._repairs)
        except InputError as error:
            raise InputError(f"{self._path}: {error}. Correct that frame's numbers.") from error
