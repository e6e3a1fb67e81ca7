"""Loading a dataset and dividing its views between training and scoring."""

import math
import os
from collections.abc import Collection
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path

import torch
from torch import Tensor

from ngp.errors import InputError
from ngp.geometry.bounds import find_strays
from ngp.io.datasets.layouts import read_layout
from ngp.io.datasets.masks import unused_side_files
from ngp.io.datasets.transforms import Transforms
from ngp.io.datasets.views import Views
from ngp.io.files.repairs import Repairs
from ngp.io.images.exposure import metered_stops
from ngp.io.paths import absolute_path

_LONGEST_SIDE = 2048  # More pixels than this only take memory: no budget trains that detail.
# Of the cameras' extent to their distance from the origin. Below the first they are one point.
_ROUNDING, _SMALLEST_EXTENT = 1e-14, 1e-9


@dataclass(frozen=True, eq=False)
class Dataset:
    """Posed images in the dataset's own frame, with the arguments that load them again.

    Attributes:
        source: The absolute path of the folder or JSON file.
        downscale: The side of the box filter.
        holdout: The N of "every Nth image is held out", or None for the dataset's own split.
        train: The views to train on, sorted by name. Never empty.
        test: The views to score: the dataset's own in its order, or those of `holdout`.
        val: The views that are neither trained on nor scored, sorted by name.
        points: [P, 3] float64 that tell where the scene is, or None: some of its sparse points, or
            for LLFF, points that fill each view between its depth bounds.

    Internal: the constructor.
    """

    source: Path
    downscale: int
    holdout: int | None
    train: Views
    test: Views
    val: Views
    points: Tensor | None = None

    @property
    def views(self) -> Views:
        """The views of all splits, sorted by name."""
        test = _without(self.test, self.train.names)
        return Views.concatenate([self.train, test, self.val]).sorted()


def load_dataset(
    path: str | os.PathLike[str],
    *,
    downscale: int | None = 1,
    holdout: int | None = None,
    strict: bool = False,
) -> Dataset:
    """Read a transforms.json, COLMAP, LLFF, Metashape or Meshroom dataset, but not its pixels.

    Args:
        path: The dataset's folder, or the file that holds its poses.
        downscale: Average blocks of this many pixels a side. None shrinks only photos that are
            over 2048 pixels a side, with a warning.
        holdout: Score every Nth training image, counted by name from the first, instead of
            training on it. By default the dataset's own test split is scored, if it has one.
        strict: Refuse any missing image. By default up to half may be skipped, with a warning.

    Raises:
        InputError: With the file, the cause and the fix.
    """
    if downscale is not None:
        downscale = _whole_number("downscale", downscale, minimum=1)
    if holdout is not None:
        holdout = _whole_number("holdout", holdout, minimum=2)
    source = absolute_path(path)
    repairs = Repairs(source)
    files = read_layout(source, repairs)
    train, test, val = _read_splits(files, strict)

    train = train.sorted()
    if stops := metered_stops([file.path for file in train.files]):
        train, test, val = (views.darkened(stops) for views in (train, test, val))
        repairs.note("the photos' light goes far above 1, so all are darkened", f"by {stops} EV")
    if holdout is not None:
        held_out = sorted(set(train.names))[::holdout]
        val = Views.concatenate([_without(val, test.names), test])
        train, test = _without(train, held_out), _only(train, held_out)
    val = _without(val, train.names + test.names).sorted()
    if not train:
        raise InputError(f"{source}: no image is left to train on. Add images or hold out fewer.")
    _check_positions(source, train, repairs)
    for name in _only(test, train.names).names:
        repairs.note("test images are also trained on, which flatters their scores", name)
    _note_unused(files["train"].resolver.folder, train, [train, test, val], repairs)

    factor = downscale or _fitting_downscale(train, repairs)
    train, test, val = (views.downscaled(factor) for views in (train, test, val))
    points = _finite_points(files["train"])
    repairs.warn()
    return Dataset(source, factor, holdout, train, test, val, points)


def _check_positions(source: Path, views: Views, repairs: Repairs) -> None:
    """Refuse positions that have lost their digits to an offset, and name cameras far off."""
    centers = views.cameras.centers
    extent, offset = float((centers - centers[0]).abs().max()), float(centers.abs().max())
    if _ROUNDING * offset < extent < _SMALLEST_EXTENT * offset:
        raise InputError(
            f"{source}: the cameras span {extent:.3g}, below the limit of {_SMALLEST_EXTENT:g} of "
            f"their distance from the origin, {offset:.3g}. Export them about a nearer origin."
        )
    for index in find_strays(centers).nonzero()[:, 0].tolist():
        repairs.note(
            "cameras stand far from all others, and have no say in the bounds. Check their poses",
            views.files[index].name,
        )


def _note_unused(root: Path, train: Views, splits: list[Views], repairs: Repairs) -> None:
    used = [path for views in splits for file in views.files for path in file.paths]
    masks = {file.path: file.mask.path if file.mask else None for file in train.files}
    for name in unused_side_files(root, masks, used):
        repairs.note(
            "what looks like masks or depth maps is not used. Name a mask as its photo, or give "
            'frames a "mask_path" or a "depth_file_path"',
            name,
        )


def _fitting_downscale(views: Views, repairs: Repairs) -> int:
    sizes = views.cameras.sizes
    side = int(sizes.amax(dim=1).median())
    factor = min(math.ceil(side / _LONGEST_SIDE), int(sizes.min()))
    if factor > 1:
        repairs.note(
            f"shrank photos of {side} pixels a side {factor} times. To keep them whole, give",
            "--downscale 1",
        )
    return factor


def _finite_points(file: Transforms) -> Tensor | None:
    if (points := file.points()) is None:
        return None
    finite = torch.from_numpy(points[(abs(points) < 1e100).all(axis=1)])
    return finite if len(finite) else None


def _read_splits(files: dict[str, Transforms], strict: bool) -> tuple[Views, Views, Views]:
    """The dataset's own training, test and remaining views."""
    # Test images are often left out of a download, which need not stop training.
    views = {
        split: file.views(max_missing=0 if strict else 0.5 if split == "train" else 1)
        for split, file in files.items()
    }
    main, nothing = views["train"], Views.concatenate([])
    if len(files) > 1:
        val = views.get("val", nothing)
        return main, views.get("test") or val, val

    train_names, test_names, val_names = map(files["train"].split_list, ("train", "test", "val"))
    test = _only(main, test_names or val_names or ())
    if train_names is None:
        train = _without(main, [*test.names, *(val_names or ())])
    else:
        train = _only(main, train_names)
    return train, test, _without(main, train.names + test.names)


def _only(views: Views, names: Collection[str]) -> Views:
    wanted = set(names)
    return views.select(i for i, name in enumerate(views.names) if name in wanted)


def _without(views: Views, names: Collection[str]) -> Views:
    return _only(views, set(views.names).difference(names))


def _whole_number(name: str, value: object, minimum: int) -> int:
    if not isinstance(value, Integral) or int(value) < minimum:
        raise InputError(f"{name} must be a whole number of at least {minimum}, got {value!r}.")
    return int(value)
