"""What one run's photos and cameras say: which photos are spoiled, and what to do next.

A photo is only ever judged against the others of its capture, since sharpness, brightness and
error depend far more on the subject than on any fault.
"""

import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from ngp.geometry import Cameras
from ngp.geometry.coverage import Coverage, bearings, find_coverage
from ngp.io.datasets.dataset import Dataset
from ngp.io.files.repairs import first_few
from ngp.pipeline.progress import ProgressBar
from ngp.pipeline.report.comparison import Comparison, compare, list_views
from ngp.pipeline.report.maps import Map, draw_maps
from ngp.pipeline.scene.provenance import has_refined_poses
from ngp.pipeline.scene.scene import Scene

# Thumbnails shrink as they grow many, which bounds both the time and the page's size.
_N_PIXELS = 6e6
_SMALLEST_SIDE, _LARGEST_SIDE = 64, 320

# Sharpness and brightness, as parts of the capture's median.
_BLURRED, _DARK, _OVEREXPOSED = 0.6, 0.75, 1.3
_DISAGREES = 5.0  # times the mismatch of the nearest views
_VISIBLE_MISMATCH = 2e-3
_N_NEAREST = 8
_HELD_OUT_MISMATCH = 3.0  # times that of training views, where too few are held out to measure it

_GRADES = {"very good": 30, "good": 25, "fair": 21, "poor": -math.inf}  # dB
_POOR_FIT, _OVERFIT = 24.0, 4.0  # dB
_DIM_CAPTURE = 0.08
_ONE_HEIGHT = math.radians(10)

_REMEDIES = {
    "blurred": ("Blurred", "Leave such photos out, or retake them slowly and in more light."),
    "dark": ("Darker than the rest", "Retake such photos in the same light as the others."),
    "overexposed": ("Brighter than the rest", "Retake such photos with less exposure."),
    "disagrees": (
        "At odds with the rest",
        "Compare each with its render. If something moved or got in the way, mask it or leave the "
        "photo out. If the whole picture is shifted, its pose is wrong: try --refine-poses.",
    ),
}


@dataclass(frozen=True)
class Review:
    """One run. `flags` has a list for each of `photos`, and so have the `maps` a camera."""

    name: str
    step: int
    seconds: float
    has_refined_poses: bool
    coverage: Coverage
    maps: tuple[Map, Map]
    photos: list[Comparison]
    flags: list[list[str]]

    @property
    def grade(self) -> str | None:
        """How good new views are, in a word."""
        if (score := self.mean_psnr(held_out=True)) is None:
            return None
        return next(word for word, least in _GRADES.items() if score >= least)

    def mean_psnr(self, held_out: bool) -> float | None:
        return _mean_psnr(self.photos, held_out)

    @property
    def gap_degrees(self) -> float | None:
        return math.degrees(self.coverage.gap.width) if self.coverage.gap else None

    @property
    def advice(self) -> list[tuple[str, str]]:
        """Findings, each with what to do about it."""
        return [*self._advice_on_coverage(), *self._advice_on_photos(), *self._advice_on_scores()]

    def facts(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "capture": self.coverage.kind,
            "largest_gap_degrees": self.gap_degrees,
            "held_out_psnr": self.mean_psnr(held_out=True),
            "trained_psnr": self.mean_psnr(held_out=False),
            "advice": [" ".join(sentences) for sentences in self.advice],
            "photos": [
                {
                    "name": photo.view.name,
                    "psnr": photo.figures.psnr if photo.figures else None,
                    "held_out": photo.view.is_held_out,
                    "flags": flags,
                }
                for photo, flags in zip(self.photos, self.flags, strict=True)
            ],
        }

    def _advice_on_coverage(self) -> Iterator[tuple[str, str]]:
        coverage = self.coverage
        if gap := coverage.unseen_side:
            trained = [photo.view for photo in self.photos if not photo.view.is_held_out]
            cameras = Cameras.concatenate(view.camera for view in trained)
            yaws, _ = bearings(cameras, coverage.center, coverage.world_from_level)
            ends = (gap.start, gap.start + gap.width)
            first, last = (trained[int((yaws - end).cos().argmax())].name for end in ends)
            yield (
                f"No photo shows the subject over {math.degrees(gap.width):.0f} degrees of the "
                "circle around it.",
                f"Go on from where {first} was taken, with the subject on your left, until you "
                f"reach {last}. Take a photo every 10 degrees or so.",
            )
        low, high = coverage.pitches.quantile(coverage.pitches.new_tensor([0.05, 0.95]))
        if coverage.kind == "orbit" and high - low < _ONE_HEIGHT:
            yield (
                "All photos look at the subject from one height.",
                "Go round once more with the camera higher or lower, for tops and undersides.",
            )

    def _advice_on_photos(self) -> Iterator[tuple[str, str]]:
        for flag, (finding, remedy) in _REMEDIES.items():
            pairs = zip(self.photos, self.flags, strict=True)
            if names := [photo.view.name for photo, flags in pairs if flag in flags]:
                yield f"{finding}: {first_few(names)}.", remedy
        levels = sorted(photo.figures.brightness for photo in self.photos if photo.figures)
        if levels and levels[len(levels) // 2] < _DIM_CAPTURE:
            yield "Most photos are very dark.", "Unless that is a black backdrop, add light."

    def _advice_on_scores(self) -> Iterator[tuple[str, str]]:
        sound = [photo for photo, flags in zip(self.photos, self.flags, strict=True) if not flags]
        trained, held_out = _mean_psnr(sound, held_out=False), _mean_psnr(sound, held_out=True)
        if trained is not None and trained < _POOR_FIT:
            refine = " If edges stay doubled, start again with --refine-poses."
            yield (
                "The scene does not yet match even the photos that it was trained on.",
                "Train on, with --resume and more --seconds."
                + ("" if self.has_refined_poses else refine),
            )
        if trained and held_out and held_out < min(trained - _OVERFIT, _GRADES["very good"]):
            yield (
                f"Held-out photos score {trained - held_out:.1f} dB below those trained on.",
                "Take more photos between the ones you have, first near those that score lowest.",
            )


def review(
    scene: Scene, name: str, dataset: Dataset | str | os.PathLike[str] | None, progress: bool
) -> Review:
    views = sorted(list_views(scene, dataset), key=lambda view: view.name)
    side = min(max(round(math.sqrt(_N_PIXELS / len(views))), _SMALLEST_SIDE), _LARGEST_SIDE)
    photos = []
    with ProgressBar("Comparing photos", enabled=progress) as bar:
        for view in views:
            photos.append(compare(scene, view, side))
            bar.update(len(photos) / len(views))
    coverage = find_coverage(scene.upright_cameras)
    maps = draw_maps(scene, Cameras.concatenate(view.camera for view in views), coverage)
    refined = has_refined_poses(scene)
    return Review(name, scene.step, scene.seconds, refined, coverage, maps, photos, _flag(photos))


def _mean_psnr(photos: list[Comparison], held_out: bool) -> float | None:
    split = [photo for photo in photos if photo.view.is_held_out == held_out]
    scores = [photo.figures.psnr for photo in split if photo.figures]
    return fmean(scores) if scores else None


def _flag(photos: list[Comparison]) -> list[list[str]]:
    flags: list[list[str]] = [[] for _ in photos]
    scored = {index: photo.figures for index, photo in enumerate(photos) if photo.figures}
    if not scored:
        return flags
    _, brightness, exposure, mismatch, sharpness = map(
        torch.tensor, zip(*scored.values(), strict=True)
    )
    brightness, exposure, sharpness = (x / _median(x) for x in (brightness, exposure, sharpness))
    usual = _usual_mismatch([photos[index] for index in scored], mismatch)
    # A dark corner is no fault, so the render must bear the photo out. It need only go half of
    # the way, as the scene has learned some of the fault.
    tests = {
        "blurred": sharpness.amin(dim=1) < _BLURRED,
        "dark": brightness.maximum(exposure**2) < _DARK,
        "overexposed": brightness.minimum(exposure**2) > _OVEREXPOSED,
        "disagrees": mismatch > (_DISAGREES * usual).clamp_min(_VISIBLE_MISMATCH),
    }
    for row, index in enumerate(scored):
        flags[index] = [flag for flag, holds in tests.items() if holds[row]]
    return flags


def _usual_mismatch(photos: list[Comparison], mismatch: Tensor) -> Tensor:
    """[N]: what each photo's would be if it were like its neighbours, and held out or not alike."""
    is_held_out = torch.tensor([photo.view.is_held_out for photo in photos])
    factors = torch.where(is_held_out, _HELD_OUT_MISMATCH, 1.0)
    if is_held_out.sum() >= 3 and not is_held_out.all():
        ratio = _median(mismatch[is_held_out]) / _median(mismatch[~is_held_out]).clamp_min(1e-9)
        factors = torch.where(is_held_out, ratio.clamp_min(1), 1.0)
    levelled = mismatch / factors

    poses = torch.cat([photo.view.camera.world_from_camera for photo in photos])
    offsets = poses[:, :3, 3] - _median(poses[:, :3, 3])
    views = torch.cat([offsets / (float(_median(offsets.norm(dim=1))) or 1.0), poses[:, :3, 2]], 1)
    nearest = torch.cdist(views, views).topk(min(_N_NEAREST + 1, len(views)), largest=False).indices
    # The cap keeps a stretch of spoiled photos from vouching for each other.
    return factors * _median(levelled[nearest.T]).minimum(2 * _median(levelled))


def _median(values: Tensor) -> Tensor:
    return values.quantile(0.5, dim=0)
