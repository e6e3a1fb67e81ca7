"""The worker's job, from pictures to the largest model."""

import os
from itertools import compress
from typing import Any

import numpy as np
import pycolmap

from . import MODEL, turntable
from .features import Features, extract_features
from .mapping import place_cameras
from .view_graph import ViewGraph

_FEW_FEATURES = 100
_SMALLEST_GROUP = 3


def reconstruct(names: list[str], cameras: list[dict[str, Any]], n_threads: int) -> dict[str, str]:
    """Write the largest model. Returns, by name, why each picture that is not in it is not."""
    pycolmap.logging.logtostderr = True
    pycolmap.logging.minloglevel = int(pycolmap.logging.ERROR)
    features = extract_features(cameras, n_threads)
    graph, model = _solve([features[name] for name in names if name in features], n_threads)
    if placed := {model.images[i].name for i in model.reg_image_ids()}:
        os.makedirs(MODEL)
        model.write(MODEL)

    ids, groups = [picture.image_id for picture in graph.features], graph.strong_groups()
    overlapping = {ids[i] for pair in graph.overlaps() for i in pair}
    joined = groups[np.isin(ids, list(model.reg_image_ids()))]
    is_apart = ~np.isin(groups, joined) & (np.bincount(groups)[groups] >= _SMALLEST_GROUP)
    apart = set(compress(ids, is_apart)) if placed else set()

    def reason(picture: Features | None) -> str:
        if picture and picture.image_id in apart:
            return "in a separate group that overlaps too little with the largest"
        if not picture or len(picture.points) < _FEW_FEATURES:
            return "too little texture, or too blurred"
        if picture.image_id not in overlapping:
            return "no overlap with any other picture"
        return "too few matches that give depth"

    return {name: reason(features.get(name)) for name in names if name not in placed}


def _solve(features: list[Features], n_threads: int) -> tuple[ViewGraph, pycolmap.Reconstruction]:
    room = turntable.suspect_room(features)
    if room and (on_object := turntable.without_room(features, room)):
        graph = ViewGraph(on_object, n_threads)
        graph.connect()
        model = place_cameras(graph)
        if turntable.contradicts(model, features, room):
            return graph, model
    graph = ViewGraph(features, n_threads)
    graph.connect()
    return graph, place_cameras(graph)
