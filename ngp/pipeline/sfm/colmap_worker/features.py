"""SIFT features of the pictures, and the matches between two of them."""

from contextlib import closing
from typing import Any, NamedTuple

import numpy as np
import pycolmap
from numpy.typing import NDArray

from . import DATABASE, IMAGES, MASKS, send

FEW_MATCHES = 15

_FEATURE_SIDE = 1600
_UPSAMPLED_SIDE = 800  # Smaller pictures are doubled first, or they would have too few features.
_N_FEATURES = 3072
_PEAK_THRESHOLD = 0.003  # under half COLMAP's own, for the faint texture of floors and walls
_FEW_FEATURES, _FAINT_PEAK_THRESHOLD = 500, 0.001
_BATCH = 16  # pictures between reports of progress

_DESCRIPTOR_NORM = 512
_MAX_ANGLE, _MAX_RATIO = 0.7, 0.8  # to the nearest descriptor, and of that to the second nearest
_AMPLE_MATCHES, _MAX_GUIDED_RATIO, _GUIDED_PIXELS = 100, 0.95, 2.0
_COHERENCE_RADIUS = 0.12  # of the diagonal
_STATIONARY_PIXELS = 1.0
_RANSAC = pycolmap.RANSACOptions(
    max_error=4, confidence=0.999, min_num_trials=20, max_num_trials=1000, random_seed=0
)


class Features(NamedTuple):
    """The features of one picture.

    Attributes:
        image_id: The picture, in COLMAP's database.
        diagonal: Its size in pixels.
        points: [N, 2] in pixels.
        descriptors: [N, 128].
    """

    image_id: int
    diagonal: float
    points: NDArray[np.float64]
    descriptors: NDArray[np.uint8]

    def select(self, kept: NDArray[np.bool_]) -> "Features":
        return self._replace(points=self.points[kept], descriptors=self.descriptors[kept])

    def unit_descriptors(self) -> NDArray[np.float32]:
        return self.descriptors * np.float32(1 / _DESCRIPTOR_NORM)


def extract_features(cameras: list[dict[str, Any]], n_threads: int) -> dict[str, Features]:
    """Enter the `cameras` and their pictures in the database. Returns the features by name."""
    features: dict[str, Features] = {}
    n_pictures = sum(len(camera["plain"]) + len(camera["masked"]) for camera in cameras)
    send(stage="Finding features", done=0)
    for camera in cameras:
        (width, height), focal = camera["size"], camera["focal"]
        options = pycolmap.FeatureExtractionOptions(
            max_image_size=_FEATURE_SIDE, num_threads=n_threads
        )
        options.sift.max_num_features = _N_FEATURES
        options.sift.first_octave = -1 if max(width, height) <= _UPSAMPLED_SIDE else 0
        lens: dict[str, Any] = {
            "camera_params": f"{focal},{width / 2},{height / 2},0" if focal else ""
        }
        # Given a folder of masks, COLMAP skips the pictures that have none.
        for names, masks in ((camera["plain"], {}), (camera["masked"], {"mask_path": MASKS})):
            for start in range(0, len(names), _BATCH):
                features |= _extract_batch(names[start : start + _BATCH], lens, masks, options)
                with closing(pycolmap.Database.open(DATABASE)) as database:
                    lens["existing_camera_id"] = database.num_cameras()
                send(stage="Finding features", done=len(features) / n_pictures)
    return features


def _extract_batch(
    names: list[str],
    lens: dict[str, Any],
    masks: dict[str, str],
    options: pycolmap.FeatureExtractionOptions,
) -> dict[str, Features]:
    """Pictures that are dim, blurred or plain are searched again, for fainter features."""
    options.sift.peak_threshold = _PEAK_THRESHOLD
    features = _extract(DATABASE, names, lens | masks, options)
    if poor := [name for name, found in features.items() if len(found.points) < _FEW_FEATURES]:
        options.sift.peak_threshold = _FAINT_PEAK_THRESHOLD
        for name, found in _extract("faint.db", poor, masks, options).items():
            features[name] = found._replace(image_id=features[name].image_id)
    return features


def _extract(
    file: str,
    names: list[str],
    reading: dict[str, Any],
    options: pycolmap.FeatureExtractionOptions,
) -> dict[str, Features]:
    """Pictures that COLMAP cannot read are left out."""
    reader = pycolmap.ImageReaderOptions(**reading)
    pycolmap.extract_features(file, IMAGES, names, pycolmap.CameraMode.SINGLE, reader, options)
    features = {}
    with closing(pycolmap.Database.open(file)) as database:
        for image in filter(None, map(database.read_image_with_name, names)):
            camera = database.read_camera(image.camera_id)
            features[image.name] = Features(
                image.image_id,
                float(np.hypot(camera.width, camera.height)),
                database.read_keypoints(image.image_id)[:, :2].reshape(-1, 2).astype(np.float64),
                np.array(database.read_descriptors(image.image_id).data).reshape(-1, 128),
            )
    return features


def match_descriptors(a: Features, b: Features) -> tuple[NDArray[np.intp], NDArray[np.bool_]]:
    """[M, 2] rows of `a` and `b` that are each other's nearest, and which pass Lowe's ratio test.

    For a few thousand features, one matrix product is quicker than COLMAP's search index.
    """
    if min(len(a.points), len(b.points)) < FEW_MATCHES:
        return np.empty((0, 2), np.intp), np.empty(0, np.bool_)
    cosines = a.unit_descriptors() @ b.unit_descriptors().T
    rows, nearest = np.arange(len(cosines)), cosines.argmax(axis=1)
    best = cosines[rows, nearest]
    is_mutual = best >= cosines.max(axis=0)[nearest]
    cosines[rows, nearest] = 0
    angle, second_angle = np.arccos(np.minimum([best, cosines.max(axis=1)], 1))
    kept = is_mutual & (angle < np.minimum(_MAX_ANGLE, _MAX_GUIDED_RATIO * second_angle))
    return np.stack([rows, nearest], axis=1)[kept], (angle < _MAX_RATIO * second_angle)[kept]


def match_pictures(a: Features, b: Features) -> NDArray[np.intp]:
    """[M, 2] rows of `a` and `b` that fit one fundamental matrix. Empty if they do not overlap.

    COLMAP's own verification also seeks a homography, which takes it twenty times as long.
    """
    matches, is_distinct = match_descriptors(a, b)
    p, q = a.points[matches[:, 0]], b.points[matches[:, 1]]
    # What stays on its pixel gives no depth, and may be a caption or dirt on the lens.
    moves = np.linalg.norm(q - p, axis=1) > _STATIONARY_PIXELS
    kept = is_distinct & moves
    if kept.sum() < FEW_MATCHES:
        return matches[:0]
    fit = pycolmap.estimate_fundamental_matrix(p[kept], q[kept], _RANSAC)
    if fit is None or fit["num_inliers"] < FEW_MATCHES:
        return matches[:0]
    kept[kept.copy()] = fit["inlier_mask"]
    if kept.sum() >= _AMPLE_MATCHES:
        return matches[kept]
    # So few matches can fit a matrix by chance, so each must also move as those around it do.
    is_coherent = _move_alike(p / a.diagonal, q / b.diagonal, kept)
    if (kept & is_coherent).sum() < FEW_MATCHES:
        return matches[:0]
    # Guided matching: that and the epipolar line vouch for those that failed the ratio test.
    kept |= moves & (epipolar_distances(fit["F"], p, q) < _GUIDED_PIXELS)
    return matches[kept & is_coherent]


def _move_alike(
    p: NDArray[np.float64], q: NDArray[np.float64], trusted: NDArray[np.bool_]
) -> NDArray[np.bool_]:
    """Which matches of `p` to `q` [M, 2] have several `trusted` ones near them at both ends."""
    in_p, in_q = (np.linalg.norm(x[:, None] - x[trusted], axis=2) for x in (p, q))
    is_near = (np.maximum(in_p, in_q) < _COHERENCE_RADIUS) & (np.minimum(in_p, in_q) > 0)
    return is_near.sum(axis=1) >= 2


def fundamental_matrix(p: NDArray[np.float64], q: NDArray[np.float64]) -> NDArray[np.float64]:
    """[3, 3] for points [M, 2] of verified matches."""
    fit = pycolmap.estimate_fundamental_matrix(p, q, _RANSAC)
    return fit["F"] if fit else np.zeros((3, 3))


def epipolar_distances(
    matrix: NDArray[np.float64], p: NDArray[np.float64], q: NDArray[np.float64]
) -> NDArray[np.float64]:
    """How far the points `q` [M, 2] lie from the lines that `matrix` [3, 3] gives for `p`."""
    lines = p @ matrix[:, :2].T + matrix[:, 2]
    return np.abs((lines[:, :2] * q).sum(axis=1) + lines[:, 2]) / np.hypot(*lines.T[:2])
