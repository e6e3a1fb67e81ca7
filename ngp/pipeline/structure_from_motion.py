"""Camera poses and sparse points from pictures, by COLMAP."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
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
_FEATURE_BATCH, _PAIR_BATCH = 16, 200  # between reports of progress

_GAPS = (1, 2, 3, 4, 6, 9, 14)
_N_VIDEO_KEYS, _N_PHOTO_KEYS = 24, 40  # Photos are in no sure order, so they get more.


def import_pycolmap() -> Any:
    return import_extra("pycolmap", "poses", "Estimating poses")


def pairs_to_match(n: int, n_keys: int, loners: Collection[int] = ()) -> list[tuple[int, int]]:
    """Each picture with some that follow it, and all pairs of `n_keys` of them, to close loops.

    `loners`, for which those found nothing, are paired with the keys instead.
    """
    keys = sorted({k * n // n_keys for k in range(n_keys)})
    if loners:
        return sorted({(min(i, key), max(i, key)) for i in loners for key in keys if i != key})
    return sorted(
        {*combinations(keys, 2), *((i, i + gap) for gap in _GAPS for i in range(n - gap))}
    )


def reconstruct(
    stills: list[Still], work: Path, *, is_sequence: bool, progress: bool
) -> dict[str, str]:
    """Place the pictures in `work`/images, and write the largest model to `work`/sparse/0.

    Returns, by name, why each picture that is not in that model is not.
    """
    colmap, database, images = import_pycolmap(), work / "database.db", work / "images"
    with _silenced(colmap):
        with ProgressBar("Finding features", enabled=progress) as bar:
            _extract(colmap, database, images, stills, bar)

        names = [still.name for still in stills]
        n_keys = _N_VIDEO_KEYS if is_sequence else _N_PHOTO_KEYS
        _match(colmap, database, names, pairs_to_match(len(names), n_keys), progress)
        n_partners = _count_partners(colmap, database)
        loners = [i for i, name in enumerate(names) if n_partners[name] < 2]
        if loners and len(names) > n_keys:
            _match(colmap, database, names, pairs_to_match(len(names), n_keys, loners), progress)

        with ProgressBar("Placing cameras", enabled=progress) as bar:
            shares = (n / len(stills) for n in range(3, 2**31))
            models = colmap.incremental_mapping(
                database,
                images,
                work / "models",
                _mapping_options(len(stills)) | _threads(),
                next_image_callback=lambda: bar.update(next(shares)),
            )
        models = sorted(models.values(), key=lambda model: -model.num_reg_images())
        if models:
            (work / "sparse" / "0").mkdir(parents=True)
            models[0].write(work / "sparse" / "0")
        groups = [{model.images[i].name for i in model.reg_image_ids()} for model in models]
        return _reasons(colmap, database, names, groups)


def _extract(
    colmap: Any, database: Path, images: Path, stills: list[Still], bar: ProgressBar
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
        options = {"max_image_size": _FEATURE_SIDE, "sift": sift, **_threads()}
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
            bar.update(n_done / len(stills))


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


def _match(
    colmap: Any, database: Path, names: list[str], pairs: list[tuple[int, int]], progress: bool
) -> None:
    listing = database.with_name("pairs.txt")
    options = _threads(), {"match_list_path": listing}, {"ransac": {"random_seed": 0}}
    with ProgressBar("Matching", enabled=progress) as bar:
        for start in range(0, len(pairs), _PAIR_BATCH):
            part = pairs[start : start + _PAIR_BATCH]
            listing.write_text("".join(f"{names[i]} {names[j]}\n" for i, j in part), "utf-8")
            colmap.match_image_pairs(database, *options)
            bar.update((start + len(part)) / len(pairs))


def _count_partners(colmap: Any, database: Path) -> Counter[str]:
    """For each picture's name, how many others it overlaps."""
    with closing(colmap.Database.open(database)) as stored:
        names = {image.image_id: image.name for image in stored.read_all_images()}
        pairs, n_matches = stored.read_two_view_geometry_num_inliers()
    good = (pair for pair, n in zip(pairs, n_matches, strict=True) if n >= _FEW_MATCHES)
    return Counter(names[i] for pair in good for i in colmap.pair_id_to_image_pair(pair))


def _reasons(
    colmap: Any, database: Path, names: list[str], groups: list[set[str]]
) -> dict[str, str]:
    n_partners = _count_partners(colmap, database)
    with closing(colmap.Database.open(database)) as stored:
        images = stored.read_all_images()
        n_features = {x.name: stored.num_keypoints_for_image(x.image_id) for x in images}

    def reason(name: str) -> str:
        if any(name in group for group in groups):
            return "in a separate group that overlaps too little with the largest"
        if n_features.get(name, 0) < _FEW_FEATURES:
            return "too little texture, or too blurred"
        if not n_partners[name]:
            return "no overlap with any other picture"
        return "too few matches that give depth"

    placed = groups[0] if groups else set()
    return {name: reason(name) for name in names if name not in placed}


def _threads() -> dict[str, int]:
    return {"num_threads": torch.get_num_threads()}


@contextmanager
def _silenced(colmap: Any) -> Iterator[None]:
    level, colmap.logging.minloglevel = colmap.logging.minloglevel, int(colmap.logging.FATAL)
    try:
        yield
    finally:
        colmap.logging.minloglevel = level
