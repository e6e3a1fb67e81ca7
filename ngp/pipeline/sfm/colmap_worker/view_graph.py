"""Which pictures overlap. The pairs that are tried grow linearly with the pictures."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import combinations

import numpy as np
import pycolmap
from numpy.typing import NDArray

from . import DATABASE, send
from .features import Features, fundamental_matrix, match_pictures

Pair = tuple[int, int]

_GAPS = (1, 2, 3, 4, 6, 9, 14)
_N_EXHAUSTIVE = 24  # So few pictures are all compared.
_N_SIMILAR, _N_LOOP_CANDIDATES = 6, 3
_N_WORDS, _N_TRAINING_DESCRIPTORS, _N_KMEANS_STEPS = 64, 20_000, 5
_STRONG_MATCHES = 80
_N_BRIDGE_CANDIDATES = 5


class ViewGraph:
    """Pictures, in the order of their names, and the verified matches between them.

    Attributes:
        matches: For each pair `i < j` that was tried, [M, 2] rows of their features.
    """

    def __init__(self, features: list[Features], n_threads: int) -> None:
        self.features, self.n_threads = features, n_threads
        self.matches: dict[Pair, NDArray[np.intp]] = {}

    def connect(self) -> None:
        """Match neighbours in order and pictures that look alike, then more where that is weak."""
        n = len(self.features)
        if n <= _N_EXHAUSTIVE:
            self._match("Matching", combinations(range(n), 2))
            return
        similarity = _similarity(self.features)
        gaps = np.abs(np.arange(n) - np.arange(n)[:, None])
        neighbours = [(i, i + gap) for gap in _GAPS for i in range(n - gap)]
        similar = _best_pairs(similarity, gaps > 0, _N_SIMILAR)
        loops = _best_pairs(similarity, gaps > max(_GAPS), _N_LOOP_CANDIDATES)
        self._match("Matching", [*neighbours, *similar, *loops])

        groups = self.strong_groups()
        apart = groups != groups[:, None]
        apart[groups == np.bincount(groups).argmax()] = False
        first, second = np.transpose([*self.matches])
        apart[first, second] = apart[second, first] = False
        near = [(i, j) for i, j in np.argwhere(apart & (gaps <= max(_GAPS) // 2)).tolist()]
        self._match("Bridging gaps", [*near, *_best_pairs(similarity, apart, _N_BRIDGE_CANDIDATES)])

    def overlaps(self) -> list[Pair]:
        return [pair for pair, matches in self.matches.items() if len(matches)]

    def matched_points(self, pair: Pair) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        (i, j), (in_i, in_j) = pair, self.matches[pair].T
        return self.features[i].points[in_i], self.features[j].points[in_j]

    def strong_groups(self) -> NDArray[np.intp]:
        """[N], a label that is shared by pictures which a chain of many matches connects."""
        groups = np.arange(len(self.features))
        for (i, j), matches in self.matches.items():
            if len(matches) >= _STRONG_MATCHES:
                groups[groups == groups[j]] = groups[i]
        return groups

    def write(self) -> None:
        """Replace the keypoints and matches in COLMAP's database."""
        with closing(pycolmap.Database.open(DATABASE)) as database:
            database.clear_keypoints()
            database.clear_two_view_geometries()
            for features in self.features:
                database.write_keypoints(features.image_id, features.points.astype(np.float32))
            for i, j in self.overlaps():
                a, b = self.features[i], self.features[j]
                geometry = pycolmap.TwoViewGeometry(
                    config=pycolmap.TwoViewGeometryConfiguration.UNCALIBRATED,
                    F=fundamental_matrix(*self.matched_points((i, j))),
                    inlier_matches=self.matches[i, j].astype(np.uint32),
                )
                database.write_two_view_geometry(a.image_id, b.image_id, geometry)

    def _match(self, stage: str, pairs: Iterable[Pair]) -> None:
        new = sorted({(min(pair), max(pair)) for pair in pairs} - self.matches.keys())
        with ThreadPoolExecutor(self.n_threads) as pool:
            found = pool.map(lambda pair: match_pictures(*(self.features[i] for i in pair)), new)
            for n_done, (pair, matches) in enumerate(zip(new, found, strict=True), 1):
                self.matches[pair] = matches
                send(stage=stage, done=n_done / len(new))


def _best_pairs(scores: NDArray[np.float32], allowed: NDArray[np.bool_], count: int) -> list[Pair]:
    """Each row with the `count` allowed columns that score highest."""
    best = np.argsort(np.where(allowed, -scores, np.inf), axis=1)[:, :count]
    return [(i, j) for i, row in enumerate(best.tolist()) for j in row if allowed[i, j]]


def _similarity(features: list[Features]) -> NDArray[np.float32]:
    """[N, N] cosines between VLAD vectors (Arandjelović and Zisserman, "All about VLAD", 2013).

    The vocabulary is learned from the pictures themselves, so nothing is downloaded.
    """
    stride = sum(len(x.points) for x in features) // _N_TRAINING_DESCRIPTORS + 1
    sample = np.concatenate([x.unit_descriptors()[::stride] for x in features])
    if len(sample) < _N_WORDS:
        return np.zeros((len(features),) * 2, np.float32)
    words = np.random.default_rng(0).choice(sample, _N_WORDS, replace=False)
    for _ in range(_N_KMEANS_STEPS):
        residuals, counts = _residuals(sample, words)
        words += residuals / np.maximum(counts, 1)
    vlad = np.stack([_unit(_residuals(x.unit_descriptors(), words)[0]).ravel() for x in features])
    vlad = _unit(vlad - vlad.mean(axis=0))
    return vlad @ vlad.T


def _residuals(
    descriptors: NDArray[np.float32], words: NDArray[np.float32]
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """For each word, the sum [W, 128] of the offsets of its descriptors, and their count [W, 1]."""
    nearest = (descriptors @ words.T - np.square(words).sum(axis=1) / 2).argmax(axis=1)
    members = np.eye(len(words), dtype=np.float32)[:, nearest]
    counts = members.sum(axis=1, keepdims=True)
    return members @ descriptors - counts * words, counts


def _unit(rows: NDArray[np.float32]) -> NDArray[np.float32]:
    return rows / (np.linalg.norm(rows, axis=1, keepdims=True) + 1e-9)
