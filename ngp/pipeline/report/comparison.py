"""Each of a run's photos beside its render: a score, two thumbnails, and figures to judge it by.

Only a sparse grid of a photo's own pixels is rendered. Nothing is averaged before the comparison,
so the score estimates that of the whole photo at a fraction of the cost.
"""

import io
import math
import os
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import avg_pool2d, pad

from ngp.errors import InputError, NgpWarning
from ngp.geometry import Cameras
from ngp.io.datasets.dataset import Dataset
from ngp.io.datasets.image_file import ImageFile
from ngp.io.images.codec import quantize, turned
from ngp.pipeline.evaluation.metrics import psnr
from ngp.pipeline.evaluation.scoring import aligned_camera
from ngp.pipeline.scene.exposure import gains_at
from ngp.pipeline.scene.pictures import photo_picture
from ngp.pipeline.scene.provenance import (
    has_refined_poses,
    held_out_cameras,
    is_only_subject,
    load_as_trained,
)
from ngp.pipeline.scene.scene import Scene
from ngp.pipeline.scene.view_records import find_views, view_names
from ngp.pipeline.stereo.morphology import eroded

_SHARPNESS_SIDE = 800  # Finer detail than this is mostly the sensor's noise.
_MISMATCH_SIDE = 40  # A field that is merely soft still matches its photos at this size.
_DIRECTIONS = ((0, 1), (1, 1), (1, 0), (1, -1))
_COARSE_STEP = 4
_WEBP_QUALITY = 70


class View(NamedTuple):
    name: str
    is_held_out: bool
    camera: Cameras
    file: ImageFile | None  # None if it is gone
    has_changed: bool = False


class Figures(NamedTuple):
    psnr: float
    brightness: float  # the photo's mean, from 0 to 1
    exposure: float  # that, over the render's at the scene's mean exposure
    mismatch: float  # mean squared error of a coarse version, once exposures are matched
    sharpness: list[float]  # fine over coarse detail, in each of four directions


@dataclass(frozen=True)
class Comparison:
    """Thumbnails are WebP files. Without a readable photo, there is only the render."""

    view: View
    render: bytes
    photo: bytes | None = None
    figures: Figures | None = None


def list_views(scene: Scene, dataset: Dataset | str | os.PathLike[str] | None) -> list[View]:
    """The training views and then the held-out ones. A `dataset` that is given must fit."""
    try:
        return list(_found_views(scene, load_as_trained(scene, dataset)))
    except InputError as error:
        if dataset is not None:
            raise
        warnings.warn(f"The report goes without photos. {error}", NgpWarning, stacklevel=4)
    return [
        View(name, split == "test", camera, None)
        for split, cameras in (("train", scene.upright_cameras), ("test", held_out_cameras(scene)))
        for name, camera in zip(view_names(scene, split, len(cameras)), cameras, strict=True)
    ]


def _found_views(scene: Scene, dataset: Dataset) -> Iterator[View]:
    trained, held_out = find_views(scene, dataset)
    if not trained.is_of_the_run:
        raise InputError(f"{dataset.source} does not have the training cameras of this run.")
    seen = {trained.views.files[row].path for row in trained.rows.values()}
    for found, cameras in ((trained, scene.cameras), (held_out, held_out_cameras(scene))):
        changed = dict(found.changes())
        for index, camera in enumerate(cameras):
            file = found.views.files[found.rows[index]] if index in found.rows else None
            if found is held_out and file and file.path in seen:
                continue  # The dataset lists it for training too.
            yield View(found.name(index), found is held_out, camera, file, index in changed)


def compare(scene: Scene, view: View, longest_side: int) -> Comparison:
    """`longest_side` bounds the grid of pixels, which is also the size of the thumbnails."""
    camera, (width, height) = view.camera, view.camera.sizes[0].tolist()
    pixels, usable = _decode(view) or (None, torch.ones(height, width, dtype=torch.bool))
    if pixels is not None and view.is_held_out and has_refined_poses(scene):
        camera = aligned_camera(scene, pixels, camera, view.name)

    stride = min(math.ceil(max(width, height) / longest_side), width, height)
    grid = (slice(stride // 2, None, stride),) * 2
    render = scene.render(_on_grid(camera, stride))[0].cpu().clamp(0, 1)
    if is_only_subject(scene):
        shows = scene.render(_on_grid(camera, stride), output="depth")[0, ..., 0].cpu() > 0
        shows = eroded(shows[None], 1)[0].repeat_interleave(stride, 0).repeat_interleave(stride, 1)
        usable = usable & pad(shows, (0, width - shows.shape[1], 0, height - shows.shape[0]))

    def thumbnail(picture: Tensor) -> bytes:
        image = Image.fromarray(quantize(picture)).resize((render.shape[1], render.shape[0]))
        return encode_webp(turned(image, view.file.orientation if view.file else 1))

    if pixels is None or not usable[grid].any():
        return Comparison(view, thumbnail(render))
    photo = photo_picture(pixels[grid], "white")
    shrink = min(math.ceil(max(width, height) / _SHARPNESS_SIDE), width, height)
    reduced = photo_picture(_reduced(pixels, shrink), "white")
    # Around a cut-out, photo and render are white whatever the exposure.
    subject = usable[grid] & (pixels[grid][..., 3] == 255)
    subject = subject if subject.any() else usable[grid]
    colors, rendered = (picture[subject].mean(dim=0) + 1e-3 for picture in (photo, render))
    matched = torch.where(subject[..., None], (render * colors / rendered).clamp_max(1), render)
    gains = torch.ones(3)
    if scene.gains is not None:
        gains = gains_at(camera, scene.cameras, scene.gains, scene.bounds)
    figures = Figures(
        psnr=psnr(render, photo, usable[grid]),
        brightness=float(colors.mean()),
        exposure=float(colors.mean() / (rendered / gains).mean()),
        mismatch=_coarse_error(matched - photo, usable[grid]),
        sharpness=_sharpness(reduced.mean(dim=-1), _reduced(usable.byte() * 255, shrink) == 255),
    )
    return Comparison(view, thumbnail(render), thumbnail(reduced), figures)


def encode_webp(image: Image.Image) -> bytes:
    file = io.BytesIO()
    image.save(file, "WEBP", quality=_WEBP_QUALITY, method=2)
    return file.getvalue()


def _decode(view: View) -> tuple[Tensor, Tensor] | None:
    """The photo [H, W, 4] and its usable pixels [H, W], if it still fits its camera."""
    if view.file is None:
        return None
    try:
        pixels, usable, _ = view.file.decode()
    except InputError as error:
        warnings.warn(f"{view.name} is not scored. {error}", NgpWarning, stacklevel=5)
        return None
    height, width, _ = pixels.shape
    if [width, height] != view.camera.sizes[0].tolist():
        return None
    mask = torch.ones(height, width, dtype=torch.bool) if usable is None else torch.tensor(usable)
    return torch.tensor(pixels), mask


def _on_grid(camera: Cameras, stride: int) -> Cameras:
    """The camera whose pixels are every `stride`th of `camera`'s, from number `stride // 2`."""
    first = stride // 2
    focal, principal = camera.intrinsics.split(2, dim=1)
    intrinsics = torch.cat([focal / stride, (principal - first - 0.5) / stride + 0.5], dim=1)
    return replace(camera, intrinsics=intrinsics, sizes=(camera.sizes - first - 1) // stride + 1)


def _reduced(pixels: Tensor, factor: int) -> Tensor:
    image = Image.fromarray(pixels.numpy()).reduce(factor)
    return torch.tensor(np.asarray(image))


def _coarse_error(errors: Tensor, usable: Tensor) -> float:
    block = min(math.ceil(max(usable.shape) / _MISMATCH_SIDE), *usable.shape)
    means = avg_pool2d((errors * usable[..., None]).permute(2, 0, 1), block)
    return float(means.square().mean() / usable.float().mean())


def _sharpness(grey: Tensor, usable: Tensor) -> list[float]:
    """Second differences over one pixel against those over several, by their root mean squares.

    Contrast and the amount of texture cancel. A shake smears one direction, and defocus all.
    """
    height, width = grey.shape
    margin = _COARSE_STEP

    def shifted(plane: Tensor, down: int, right: int) -> Tensor:
        rows = slice(margin + down, max(height - margin, margin) + down)
        return plane[rows, margin + right : max(width - margin, margin) + right]

    def detail(down: int, right: int) -> float:
        before, middle, after = (shifted(grey, k * down, k * right) for k in (-1, 0, 1))
        bends = (before + after).sub_(middle, alpha=2)
        if has_mask:
            for k in (-1, 0, 1):
                bends *= shifted(usable, k * down, k * right)
        return float(bends.norm()) + 1e-3

    has_mask = not usable.all()
    return [detail(y, x) / detail(margin * y, margin * x) for y, x in _DIRECTIONS]
