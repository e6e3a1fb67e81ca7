"""Telling a room that stands still from the object that turns in front of it.

Pictures that are far apart in a turntable's sequence show other sides of the object, but the room
as it was. A slow pass along a distant scene looks much the same, so the room is only suspected at
first. It is confirmed if the poses found without it cannot explain its matches.
"""

from collections import defaultdict

import numpy as np
import pycolmap
from numpy.typing import NDArray
from scipy.spatial import KDTree

from .features import FEW_MATCHES, Features, epipolar_distances, match_descriptors

# By pair of pictures, [M, 2] rows of their features.
RoomMatches = dict[tuple[int, int], NDArray[np.intp]]

_GAP_SHARES = (1 / 7, 1 / 4)  # of the sequence, so that three rounds at three heights still work
_N_PROBES = 12
_MAX_SHIFT = 0.15  # of the diagonal, for a camera held by hand
_MAX_PARALLAX = 0.04  # of the spread of the room's features
_N_NEIGHBOURS, _N_ROOM_NEIGHBOURS = 8, 2
_FEWEST_LEFT = 60
_EPIPOLAR_PIXELS = 2.0


def suspect_room(features: list[Features]) -> RoomMatches:
    """Matches that hardly move between distant pictures. Empty unless that is common."""
    n = len(features)
    gaps = sorted({max(2, round(share * n)) for share in _GAP_SHARES})
    pairs = [(i, i + gap) for gap in gaps for i in range(n - gap)]
    probes = pairs[:: len(pairs) // _N_PROBES + 1]
    n_still = sum(len(_still_matches(features[i], features[j])) > 0 for i, j in probes)
    if 3 * n_still < len(probes):
        return {}
    found = {(i, j): _still_matches(features[i], features[j]) for i, j in pairs}
    return {pair: matches for pair, matches in found.items() if len(matches)}


def without_room(features: list[Features], room: RoomMatches) -> list[Features] | None:
    """The features that are not in or among the room's. None if too few are left for an object."""
    rows: defaultdict[int, list[int]] = defaultdict(list)
    for (i, j), matches in room.items():
        rows[i].extend(matches[:, 0])
        rows[j].extend(matches[:, 1])
    left = list(features)
    for i, in_room in rows.items():
        points = features[i].points
        is_room = np.isin(np.arange(len(points)), in_room)
        _, neighbours = KDTree(points).query(points, _N_NEIGHBOURS)
        is_among = is_room[neighbours].sum(axis=1) >= _N_ROOM_NEIGHBOURS
        left[i] = features[i].select(~is_room & ~is_among)
    return left if np.median([len(x.points) for x in left]) >= _FEWEST_LEFT else None


def contradicts(
    model: pycolmap.Reconstruction, features: list[Features], room: RoomMatches
) -> bool:
    """Whether most of the room's matches lie off the epipolar lines of the `model`."""
    placed = set(model.reg_image_ids())
    errors: list[float] = []
    for pair, matches in room.items():
        if all(features[i].image_id in placed for i in pair):
            a, b = images = [model.images[features[i].image_id] for i in pair]
            cameras = [model.cameras[image.camera_id] for image in images]
            p, q = (
                np.asarray(camera.cam_from_img(features[i].points[rows]))
                for camera, i, rows in zip(cameras, pair, matches.T, strict=True)
            )
            b_from_a = b.cam_from_world() * a.cam_from_world().inverse()
            distances = epipolar_distances(pycolmap.essential_matrix_from_pose(b_from_a), p, q)
            errors.extend(distances * cameras[1].mean_focal_length())
    return 2 * sum(error > _EPIPOLAR_PIXELS for error in errors) > len(errors)


def _still_matches(a: Features, b: Features) -> NDArray[np.intp]:
    """The matches that one small shift, turn and zoom of the picture explains, if there are any."""
    matches, is_distinct = match_descriptors(a, b)
    # In complex numbers such a motion is a line: q = slope * p + offset.
    p, q = a.points[matches[:, 0]] @ [1, 1j], b.points[matches[:, 1]] @ [1, 1j]
    is_near = is_distinct & (np.abs(q - p) < _MAX_SHIFT * a.diagonal)
    matches, p, q = matches[is_near], p[is_near], q[is_near]
    if len(matches) < FEW_MATCHES:
        return matches[:0]
    i, j = np.random.default_rng(0).integers(len(p), size=(2, 100, 1))
    slope = (q[i] - q[j]) / (p[i] - p[j] + 1e-9)
    fits = np.abs(q[i] + slope * (p - p[i]) - q) < _MAX_PARALLAX * p.std()
    inliers = fits[fits.sum(axis=1).argmax()]
    return matches[inliers] if inliers.sum() >= max(FEW_MATCHES, len(p) / 2) else matches[:0]
