"""The text that `ngp info` shows to a person."""

import math
from collections import Counter
from typing import Any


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
