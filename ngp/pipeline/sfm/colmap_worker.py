"""The program that drives COLMAP for `structure_from_motion`. It must never import `ngp` or torch.

It reads its job from the first line of stdin, and works in the current folder. Lines of its output
that start with `MARK` hold JSON: its progress, and at last its result.
"""

import json
import os
import signal
import sys
import threading
from collections import Counter
from collections.abc import Collection
from contextlib import closing
from itertools import combinations
from pathlib import Path
from typing import Any

MARK = "ngp-message "

# Relative, since COLMAP cannot take a path that is not UTF-8.
_DATABASE, _IMAGES, _MASKS, _MODEL = "database.db", "images", "masks", "sparse/0"

_FEATURE_SIDE = 1600
_UPSAMPLED_SIDE = 800  # Smaller pictures are doubled first, or they would have too few features.
_N_FEATURES = 3072
_PEAK_THRESHOLD = 0.003  # under half COLMAP's own, for the faint texture of floors and walls
_FEW_FEATURES, _FEW_MATCHES = 100, 15
_FEATURE_BATCH, _PAIR_BATCH = 16, 200  # between reports of progress

_GAPS = (1, 2, 3, 4, 6, 9, 14)
_N_VIDEO_KEYS, _N_PHOTO_KEYS = 24, 40  # Photos are in no sure order, so they get more.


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


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # What Ctrl-C means is the parent's decision.
    job = json.loads(sys.stdin.buffer.readline())
    threading.Thread(target=_end_with_parent, daemon=True).start()

    import pycolmap

    pycolmap.logging.logtostderr = True
    pycolmap.logging.minloglevel = int(pycolmap.logging.ERROR)
    _send(reasons=_reconstruct(pycolmap, job))


def _end_with_parent() -> None:
    """However the parent ends, its end of stdin closes."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


def _send(**message: object) -> None:
    # COLMAP's own output may have left a line unfinished.
    print(f"\n{MARK}{json.dumps(message)}", flush=True)


def _reconstruct(colmap: Any, job: dict[str, Any]) -> dict[str, str]:
    names, threads = job["names"], {"num_threads": job["n_threads"]}
    _extract(colmap, job["cameras"], len(names), threads)

    n_keys = _N_VIDEO_KEYS if job["is_sequence"] else _N_PHOTO_KEYS
    _match(colmap, "Matching", names, pairs_to_match(len(names), n_keys), threads)
    n_partners = _count_partners(colmap)
    loners = [i for i, name in enumerate(names) if n_partners[name] < 2]
    if loners and len(names) > n_keys:
        _match(colmap, "Matching again", names, pairs_to_match(len(names), n_keys, loners), threads)

    _send(stage="Placing cameras", done=0)
    shares = (n / len(names) for n in range(3, 2**31))
    models = colmap.incremental_mapping(
        _DATABASE,
        _IMAGES,
        "models",
        _mapping_options(len(names)) | threads,
        next_image_callback=lambda: _send(stage="Placing cameras", done=next(shares)),
    )
    models = sorted(models.values(), key=lambda model: -model.num_reg_images())
    if models:
        os.makedirs(_MODEL)
        models[0].write(_MODEL)
    groups = [{model.images[i].name for i in model.reg_image_ids()} for model in models]
    return _reasons(colmap, names, groups)


def _extract(
    colmap: Any, cameras: list[dict[str, Any]], n_pictures: int, threads: dict[str, int]
) -> None:
    n_done = 0
    _send(stage="Finding features", done=0)
    for camera in cameras:
        (width, height), focal = camera["size"], camera["focal"]
        sift = {
            "max_num_features": _N_FEATURES,
            "peak_threshold": _PEAK_THRESHOLD,
            "first_octave": -1 if max(width, height) <= _UPSAMPLED_SIDE else 0,
        }
        options = {"max_image_size": _FEATURE_SIDE, "sift": sift, **threads}
        reader: dict[str, Any] = {
            "camera_params": f"{focal},{width / 2},{height / 2},0" if focal else ""
        }
        # Given a folder of masks, COLMAP skips the pictures that have none.
        for group, masks in ((camera["plain"], {}), (camera["masked"], {"mask_path": _MASKS})):
            for start in range(0, len(group), _FEATURE_BATCH):
                names = group[start : start + _FEATURE_BATCH]
                colmap.extract_features(
                    _DATABASE, _IMAGES, names, colmap.CameraMode.SINGLE, reader | masks, options
                )
                with closing(colmap.Database.open(_DATABASE)) as stored:
                    reader["existing_camera_id"] = stored.num_cameras()
                n_done += len(names)
                _send(stage="Finding features", done=n_done / n_pictures)


def _mapping_options(n_pictures: int) -> dict[str, Any]:
    """Fewer and shorter bundle adjustments than COLMAP's own settings make."""
    return {
        "random_seed": 0,
        "min_model_size": min(10, max(3, n_pictures // 2)),
        "ba_global_frames_ratio": 1.3,
        "ba_global_points_ratio": 1.3,
        "ba_global_max_refinements": 2,
        "ba_global_function_tolerance": 1e-6,
        "ba_local_max_refinements": 1,
        "ba_local_function_tolerance": 1e-4,
    }


def _match(
    colmap: Any, stage: str, names: list[str], pairs: list[tuple[int, int]], threads: dict[str, int]
) -> None:
    listing = Path("pairs.txt")
    options = threads, {"match_list_path": listing}, {"ransac": {"random_seed": 0}}
    _send(stage=stage, done=0)
    for start in range(0, len(pairs), _PAIR_BATCH):
        part = pairs[start : start + _PAIR_BATCH]
        listing.write_text("".join(f"{names[i]} {names[j]}\n" for i, j in part), "utf-8")
        colmap.match_image_pairs(_DATABASE, *options)
        _send(stage=stage, done=(start + len(part)) / len(pairs))


def _count_partners(colmap: Any) -> Counter[str]:
    """For each picture's name, how many others it overlaps."""
    with closing(colmap.Database.open(_DATABASE)) as stored:
        names = {image.image_id: image.name for image in stored.read_all_images()}
        pairs, n_matches = stored.read_two_view_geometry_num_inliers()
    good = (pair for pair, n in zip(pairs, n_matches, strict=True) if n >= _FEW_MATCHES)
    return Counter(names[i] for pair in good for i in colmap.pair_id_to_image_pair(pair))


def _reasons(colmap: Any, names: list[str], groups: list[set[str]]) -> dict[str, str]:
    n_partners = _count_partners(colmap)
    with closing(colmap.Database.open(_DATABASE)) as stored:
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


if __name__ == "__main__":
    main()
