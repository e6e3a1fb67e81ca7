"""Facts about a dataset or a trained scene, as plain values and as text."""

import math
import os
from collections import Counter
from typing import Any

import torch

from ngp.io.datasets.dataset import Dataset, load_dataset
from ngp.io.datasets.views import Views, map_on_threads
from ngp.io.files.repairs import Repairs
from ngp.io.images.formats import BrokenImageError
from ngp.pipeline.run.checkpoint import FORMAT_VERSION, is_run, load_with_version
from ngp.pipeline.scene.pictures import photo_picture
from ngp.pipeline.scene.provenance import has_refined_poses, held_out_cameras
from ngp.pipeline.scene.scene import Scene


def describe(subject: Dataset | Scene | str | os.PathLike[str]) -> dict[str, Any]:
    """What `ngp info --json` prints for a dataset or a scene, or the path of either."""
    if not isinstance(subject, Dataset | Scene):
        if is_run(subject):
            return _describe_scene(*load_with_version(subject, torch.device("cpu")))
        subject = load_dataset(subject)
    return _describe_scene(subject) if isinstance(subject, Scene) else _describe_dataset(subject)


def _describe_scene(scene: Scene, version: int = FORMAT_VERSION) -> dict[str, Any]:
    return {
        "kind": "run",
        "format_version": version,
        "step": scene.step,
        "seconds": scene.seconds,
        "mode": "unbounded" if scene.bounds.contracted else "object",
        "background": _background(scene),
        "center": scene.bounds.center.tolist(),
        "radius": scene.bounds.radius,
        "up": scene.up.tolist(),
        "n_train": len(scene.cameras),
        "n_test": len(held_out_cameras(scene)),
        "refined_poses": has_refined_poses(scene),
        **{key: scene.provenance.get(key) for key in ("dataset", "downscale", "holdout", "seed")},
    }


def _background(scene: Scene) -> str | None:
    if not scene.backdrop:
        return None
    return "sky" if scene.backdrop.config.fixed_to == "world" else "backdrop"


def _describe_dataset(dataset: Dataset) -> dict[str, Any]:
    views = dataset.views
    cameras = map_on_threads(lambda i: _describe_view(views, i), range(len(views)))
    repairs = Repairs(dataset.source)
    for damage in (camera for camera in cameras if isinstance(camera, BrokenImageError)):
        repairs.note("skipped damaged images", f"{damage.path.name} ({damage.cause})")
    repairs.warn()
    return {
        "kind": "dataset",
        "dataset": str(dataset.source),
        "n_train": len(dataset.train),
        "n_test": len(dataset.test),
        "n_val": len(dataset.val),
        "n_points": 0 if dataset.points is None else len(dataset.points),
        "cameras": [camera for camera in cameras if isinstance(camera, dict)],
    }


def _describe_view(views: Views, index: int) -> dict[str, Any] | BrokenImageError:
    cameras = views.cameras
    width, height = cameras.sizes[index].tolist()
    try:
        # In strips, so that a huge photo never exists as floats.
        strips = views.image(index).split(max(1, 2**16 // width))
    except BrokenImageError as error:
        return error
    total = sum(photo_picture(strip, "white").sum((0, 1)).double() for strip in strips)
    return {
        "name": views.files[index].name,
        "width": width,
        "height": height,
        **dict(zip(("fx", "fy", "cx", "cy"), cameras.intrinsics[index].tolist(), strict=True)),
        "distortion": cameras.distortion[index].tolist(),
        "fisheye": bool(cameras.fisheye[index]),
        "world_from_camera": cameras.world_from_camera[index].tolist(),
        "mean_rgb": torch.div(total, width * height).tolist(),
    }


def summarize(facts: dict[str, Any]) -> str:
    """Lay out what `ngp.describe` returned as aligned lines."""
    rows = _run_rows(facts) if facts["kind"] == "run" else _dataset_rows(facts)
    return "\n".join(f"{label:<14} {text}" for label, text in rows.items())


def _run_rows(facts: dict[str, Any]) -> dict[str, str]:
    center = ", ".join(f"{x:.8g}" for x in facts["center"])
    return {
        "Trained": f"{facts['step']} steps in {facts['seconds']:.1f} s, seed {facts['seed']}",
        "Dataset": f"{facts['dataset']}, downscale {facts['downscale']}",
        "Views": f"{facts['n_train']} training, {facts['n_test']} held out",
        "Poses": "refined in training" if facts["refined_poses"] else "as given",
        "Bounds": f"{facts['mode']}, centre ({center}), radius {facts['radius']:.4g}",
        "Background": facts["background"] or "none",
        "Format": f"version {facts['format_version']}",
    }


def _dataset_rows(facts: dict[str, Any]) -> dict[str, str]:
    cameras = facts["cameras"]
    sizes = Counter(f"{camera['width']}x{camera['height']}" for camera in cameras)
    angles = sorted(map(_degrees_across, cameras))
    extremes = dict.fromkeys(f"{angle:.1f}" for angle in angles[:1] + angles[-1:])
    lenses = {
        "fisheye" if camera["fisheye"] else "distorted" if any(camera["distortion"]) else "pinhole"
        for camera in cameras
    }
    return {
        "Dataset": facts["dataset"],
        "Views": f"{facts['n_train']} training, {facts['n_test']} held out, {facts['n_val']} other",
        "Sizes": ", ".join(f"{n} of {size}" for size, n in sizes.most_common()),
        "Field of view": f"{' to '.join(extremes)} degrees across",
        "Lens": ", ".join(sorted(lenses)),
    }


def _degrees_across(camera: dict[str, Any]) -> float:
    half_width = camera["width"] / 2 / camera["fx"]
    return math.degrees(2 * (half_width if camera["fisheye"] else math.atan(half_width)))
