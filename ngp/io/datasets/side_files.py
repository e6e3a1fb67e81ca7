"""Finding the masks, alpha and depth map of a frame, and fitting them to its image."""

import reprlib
from dataclasses import dataclass
from pathlib import Path

from ngp.errors import InputError
from ngp.io.datasets.calibration import Calibration, Keys, is_on, same_shape
from ngp.io.datasets.image_file import ImageFile, Layer, Skew, layer_size
from ngp.io.datasets.masks import MaskFinder
from ngp.io.files.json_file import as_number
from ngp.io.files.repairs import Repairs
from ngp.io.images.codec import ImageHeader, inverse_orientation
from ngp.io.paths import PathResolver, exists

SIDE_FILE_KEYS = ("mask_path", "depth_path", "depth_file_path")
_COLOR_KEYS = {"black_transparent": 0, "white_transparent": 255}
_VISIBLE_SHIFT = 0.25  # in pixels. A smaller skew is not worth the blur of resampling.


@dataclass(frozen=True)
class SideFiles:
    """What a frame's `keys`, with the top level's among them, add to the image of `header`."""

    keys: Keys
    header: ImageHeader
    calibration: Calibration
    resolver: PathResolver
    masks: MaskFinder
    repairs: Repairs

    def join(self, path: Path) -> ImageFile:
        upright = self.calibration.upright
        return ImageFile(
            self.resolver.name_of(path),
            path,
            upright,
            orientation=1 if upright else self.header.orientation,
            mask=self._mask(path),
            inverted_mask=self._beside(path, f"dynamic_mask_{path.stem}.png"),
            circle=self._circle(),
            alpha=self._beside(path, f"{path.stem}.alpha{path.suffix}")
            or self._beside(path, f"{path.name}.alpha{path.suffix}"),
            color_keys=tuple(level for k, level in _COLOR_KEYS.items() if is_on(self.keys.get(k))),
            depth=self._depth(),
            depth_unit=self._depth_unit(),
            skew=self._skew(),
        )

    def _mask(self, image: Path) -> Layer | None:
        if listed := self._listed("mask_path"):
            return self._fitted(listed[0], any_scale=listed[1] > 1)
        if (path := self.masks.find(image)) is None:
            return None
        mask = self._if_usable(path, "masks")
        if mask:
            place = path if path.parent == image.parent else path.parent
            subject = self.resolver.name_of(place) + "/" * (place != path)
            self.repairs.note("left out the pixels that are black in", subject)
        return mask

    def _circle(self) -> float | None:
        radius = as_number(self.keys.get("fisheye_crop_radius", 0), "fisheye_crop_radius")
        is_cropped = self.calibration.fisheye and radius > 0
        return radius / self.calibration.declared_size[0] if is_cropped else None

    def _skew(self) -> Skew | None:
        (_, fy, _, cy), (_, height) = self.calibration.intrinsics, self.calibration.size
        scale = height / self.calibration.declared_size[1]
        slope = as_number(self.keys.get("skew", 0), "skew") * scale / fy
        if abs(slope) > 1:
            raise InputError(
                "the skew is larger than the focal length. Calibrate the camera again."
            )
        return Skew(slope, cy / height) if abs(slope) * height / 2 > _VISIBLE_SHIFT else None

    def _depth(self) -> Layer | None:
        if not is_on(self.keys.get("enable_depth_loading", True)):
            return None
        listed = self._listed("depth_path" if "depth_path" in self.keys else "depth_file_path")
        return self._if_usable(listed[0], "depth maps") if listed else None

    def _if_usable(self, path: Path, kind: str) -> Layer | None:
        try:
            return self._fitted(path, any_scale=True)
        except InputError as error:
            self.repairs.note(f"did without {kind} that cannot be used", str(error))
            return None

    def _listed(self, key: str) -> tuple[Path, int] | None:
        listed = self.keys.get(key, "")
        if not isinstance(listed, str):
            raise InputError(f'"{key}" must name a file, not {reprlib.repr(listed)}.')
        if not listed.strip():
            return None
        if (found := self.resolver.find_side_file(listed)) is None:
            self.repairs.note(f'did without the file that "{key}" names, as it is missing', listed)
        return found

    def _beside(self, image: Path, name: str) -> Layer | None:
        path = image.with_name(name)
        return self._fitted(path, any_scale=False) if exists(path) else None

    def _fitted(self, path: Path, *, any_scale: bool) -> Layer:
        """A layer has the image's size or the camera's, in the stored pixel order or upright."""
        size, orientation = layer_size(path), self.header.orientation
        used, declared = self.calibration.size, self.calibration.declared_size
        candidates = [(size, 1)]
        if orientation >= 5:
            turn = orientation if self.calibration.upright else inverse_orientation(orientation)
            candidates.append((size[::-1], turn))
        for turned_size, turn in candidates:
            if turned_size in (used, declared) or (any_scale and same_shape(turned_size, used)):
                return Layer(path, turn)
        raise InputError(
            f"{path} is {size[0]}x{size[1]}, but its image is {used[0]}x{used[1]}. "
            "Export it at the image's size."
        )

    def _depth_unit(self) -> float | None:
        for key in ("integer_depth_scale", "depth_unit_scale_factor"):
            if key in self.keys:
                if (unit := as_number(self.keys[key], key)) <= 0:
                    raise InputError(f'"{key}" must be positive, not {unit:g}.')
                return unit
        return None
