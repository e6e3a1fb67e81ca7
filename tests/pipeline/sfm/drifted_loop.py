"""Closes the loop of a walk that has drifted, and prints how wrong its steps are before and after.

A program of its own, since pycolmap's OpenMP may clash with torch's.
"""

import json

import numpy as np
import pycolmap
from colmap_worker.features import Features
from colmap_worker.loop_closure import close_loops
from colmap_worker.view_graph import ViewGraph

N_PICTURES, N_POINTS, REACH = 40, 800, 0.5  # A picture sees the wall within so many radians.
LENS = pycolmap.Camera(camera_id=1, model="PINHOLE", width=640, height=480, params=[300] * 4)
TURNS = np.arange(N_PICTURES) * 2 * np.pi / N_PICTURES


def pose(turn):
    """On the unit circle, looking outwards."""
    return pycolmap.Rigid3d(pycolmap.Rotation3d(np.array([0, -turn, 0])), np.array([0, 0, -1]))


def walk(stretch):
    """The true matches, and a model that is `stretch` times a turn long, with its ends apart."""
    random = np.random.default_rng(0)
    bearings, radii, heights = random.uniform([0, 3, -1], [2 * np.pi, 5, 1], (N_POINTS, 3)).T

    def place(rows, angles):
        return np.c_[radii[rows] * np.sin(angles), heights[rows], radii[rows] * np.cos(angles)]

    model, features, seen, tracks = pycolmap.Reconstruction(), [], [], {}
    model.add_camera_with_trivial_rig(LENS)
    for image_id, turn in enumerate(TURNS, 1):
        laps = np.round((turn - bearings) / (2 * np.pi))
        unwound = bearings + 2 * np.pi * laps
        rows = np.flatnonzero(np.abs(unwound - turn) < REACH)
        pixels = LENS.img_from_cam(pose(turn) * place(rows, bearings[rows]))
        pixels += random.normal(0, 0.5, pixels.shape)
        image = pycolmap.Image(str(image_id), pixels, camera_id=1, image_id=image_id)
        model.add_image_with_trivial_frame(image, pose(stretch * turn))
        features.append(Features(image_id, 800, pixels, np.empty((len(rows), 128), np.uint8)))
        seen.append(rows)
        for index, row in enumerate(rows):
            tracks.setdefault((row, unwound[row]), []).append(
                pycolmap.TrackElement(image_id, index)
            )
    for (row, angle), track in tracks.items():
        if len(track) > 1:
            model.add_point3D(place([row], stretch * angle)[0], pycolmap.Track(track))
    model.update_point_3d_errors()

    graph = ViewGraph(features, n_threads=1)
    for i in range(N_PICTURES):
        for gap in (1, 2):
            a, b = sorted((i, (i + gap) % N_PICTURES))
            graph.matches[a, b] = np.c_[np.intersect1d(seen[a], seen[b], return_indices=True)[1:]]
    return model, graph


def worst_step(model):
    """The largest error of a step's length, the closing one included, as a share of it."""
    centers = np.array([model.images[i + 1].projection_center() for i in range(N_PICTURES)])
    steps = np.linalg.norm(centers - np.roll(centers, 1, axis=0), axis=1)
    return np.abs(steps / np.median(steps) - 1).max()


if __name__ == "__main__":
    drifted, graph = walk(stretch=0.98)
    results = {"before": worst_step(drifted), "after": worst_step(close_loops(drifted, graph))}
    sound = close_loops(*walk(stretch=1))
    results["without_drift"] = worst_step(sound)  # what the features' noise leaves
    # Opposite sides of the loop that look alike.
    graph.matches[5, 25] = np.c_[np.arange(80), np.arange(80)]
    print(json.dumps(results | {"with_false_matches": worst_step(close_loops(sound, graph))}))
