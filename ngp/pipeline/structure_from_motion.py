"""Camera poses and sparse points from pictures, by COLMAP."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from itertools import combinations
from pathlib import Path
from typing import Any

import torch

from ngp.io.image_formats import import_extra
from ngp.pipeline.progress import ProgressBar
from ngp.pipeline.stills import Still

__all__ = ["import_pycolmap", "pairs_to_match", "reconstruct"]

_FEATURE_SIDE = 1600
_UPSAMPLED_SIDE = 800  # Smaller pictures are doubled first, or they would have too few features.
_N_FEATURES = 3072
_PEAK_THRESHOLD = 0.003  # under half COLMAP's own, for the faint texture of floors and walls
_FEW_FEATURES, _FEW_MATCHES = 100, 15
_FEATURE_BATCH = 16

_GAPS = (1, 2, 3, 4, 6, 9, 14)
_N_VIDEO_KEYS, _N_PHOTO_KEYS = 24, 64


def import_pycolmap() -> Any:
    return import_extra("pycolmap", "poses", "Estimating poses")


def pairs_to_match(n: int, *, is_sequence: bool) -> list[tuple[int, int]]:
    """Each picture with some that follow it, and all pairs of an even selection, to close loops.

    Photos are in no sure order. So their selection is larger, and each is matched with all of it.
    """
    pairs = {(i, i + gap) for gap in _GAPS for i in range(n - gap)}
    n_keys = min(n, _N_VIDEO_KEYS if is_sequence else _N_PHOTO_KEYS)
    keys = [k * n // n_keys for k in range(n_keys)]
    pairs.update(combinations(keys, 2))
    if not is_sequence:
        pairs.update((min(i, key), max(i, key)) for i in range(n) for key in keys if i != key)
    return sorted(pairs)


def reconstruct(
    stills: list[Still], work: Path, *, is_sequence: bool, progress: bool
) -> dict[str, str]:
    """Place the pictures in `work`/images, and write the largest model to `work`/sparse/0.

    Returns, by name, why each picture that is not in that model is not.
    """
    colmap, database, images = import_pycolmap(), work / "database.db", work / "images"
    common = {"num_threads": torch.get_num_threads()}
    with _silenced(colmap):
        with ProgressBar("Finding features", enabled=progress) as bar:
            _extract(colmap, stills, database, images, common, bar.update)

        with ProgressBar("Matching", enabled=progress) as bar:
            pairs, listing = (
                pairs_to_match(len(stills), is_sequence=is_sequence),
                work / "pairs.txt",
            )
            for start in range(0, len(pairs), n_at_once := 200):
                part = pairs[start : start + n_at_once]
                listing.write_text(
                    "".join(f"{stills[i].name} {stills[j].name}\n" for i, j in part), "utf-8"
                )
                verification = {"ransac": {"random_seed": 0}}
                colmap.match_image_pairs(
                    database, common, {"match_list_path": listing}, verification
                )
                bar.update((start + len(part)) / len(pairs))

        with ProgressBar("Placing cameras", enabled=progress) as bar:
            shares = (n / len(stills) for n in range(3, 2**31))
            models = colmap.incremental_mapping(
                database,
                images,
                work / "models",
                _mapping_options(len(stills)) | common,
                next_image_callback=lambda: bar.update(next(shares)),
            )
        models = sorted(models.values(), key=lambda model: -model.num_reg_images())
        if models:
            (work / "sparse" / "0").mkdir(parents=True)
            models[0].write(work / "sparse" / "0")
        groups = [{model.images[i].name for i in model.reg_image_ids()} for model in models]
        return _reasons(colmap, database, stills, groups)


def _extract(
    colmap: Any,
    stills: list[Still],
    database: Path,
    images: Path,
    common: dict[str, int],
    report: Callable[[float], None],
) -> None:
    by_camera, n_done = defaultdict(list), 0
    for still in stills:
        by_camera[still.size, still.camera].append(still)
    for (size, _), group in by_camera.items():
        sift = {
            "max_num_features": _N_FEATURES,
            "peak_threshold": _PEAK_THRESHOLD,
            "first_octave": -1 if max(size) <= _UPSAMPLED_SIDE else 0,
        }
        options = {"max_image_size": _FEATURE_SIDE, "sift": sift, **common}
        focal = group[0].focal
        reader: dict[str, Any] = {
            "camera_params": f"{focal},{size[0] / 2},{size[1] / 2},0" if focal else ""
        }
        for start in range(0, len(group), _FEATURE_BATCH):
            names = [still.name for still in group[start : start + _FEATURE_BATCH]]
            colmap.extract_features(
                database, images, names, colmap.CameraMode.SINGLE, reader, options
            )
            with closing(colmap.Database.open(database)) as stored:
                reader["existing_camera_id"] = stored.num_cameras()
            n_done += len(names)
            report(n_done / len(stills))


def _mapping_options(n_stills: int) -> dict[str, Any]:
    """Fewer and shorter bundle adjustments than COLMAP's own settings make."""
    return {
        "random_seed": 0,
        "min_model_size": min(10, max(3, n_stills // 2)),
        "ba_global_frames_ratio": 1.3,
        "ba_global_points_ratio": 1.3,
        "ba_global_max_refinements": 2,
        "ba_global_function_tolerance": 1e-6,
        "ba_local_max_refinements": 1,
        "ba_local_function_tolerance": 1e-4,
    }


def _reasons(
    colmap: Any, database: Path, stills: list[Still], groups: list[set[str]]
) -> dict[str, str]:
    with closing(colmap.Database.open(database)) as stored:
        ids = {image.name: image.image_id for image in stored.read_all_images()}
        n_features = {name: stored.num_keypoints_for_image(i) for name, i in ids.items()}
        n_partners: Counter[int] = Counter()
        for pair, n_matches in zip(*stored.read_two_view_geometry_num_inliers(), strict=True):
            if n_matches >= _FEW_MATCHES:
                n_partners.update(colmap.pair_id_to_image_pair(pair))

    def reason(name: str) -> str:
        if any(name in group for group in groups):
            return "in a separate group that overlaps too little with the largest"
        if n_features.get(name, 0) < _FEW_FEATURES:
            return "too little texture, or too blurred"
        if not n_partners[ids[name]]:
            return "no overlap with any other picture"
        return "too few matches that give depth"

    placed = groups[0] if groups else set()
    return {still.name: reason(still.name) for still in stills if still.name not in placed}


@contextmanager
def _silenced(colmap: Any) -> Iterator[None]:
    level, colmap.logging.minloglevel = colmap.logging.minloglevel, int(colmap.logging.FATAL)
    try:
        yield
    finally:
        colmap.logging.minloglevel = level
