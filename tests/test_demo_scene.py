"""The demo scene is small enough to ship, and its cameras, images and mesh agree.

Projection is written out here from the NeRF-synthetic convention, so that the files are checked
independently of the loader that they are later used to test.
"""

import json
from pathlib import Path

import numpy as np
import pytest
import trimesh
from PIL import Image

DEMO = Path(__file__).parents[1] / "assets" / "demo"
SUBSAMPLES = 3


def read_split(split):
    transforms = json.loads((DEMO / f"transforms_{split}.json").read_text())
    return [
        {
            "path": DEMO / frame["file_path"],
            "pose": np.array(frame["transform_matrix"]),
            "fov": transforms["camera_angle_x"],
        }
        for frame in transforms["frames"]
    ]


@pytest.fixture(scope="module")
def views():
    return read_split("train") + read_split("test")


@pytest.fixture(scope="module")
def mesh():
    return trimesh.load_mesh(DEMO / "mesh.ply", process=False)


def read_alpha(view):
    with Image.open(view["path"]) as image:
        return np.asarray(image.getchannel("A")) / 255


def project(points, view, size):
    """Pixel coordinates, with the image's top left corner at (0, 0)."""
    x, y, z = ((points - view["pose"][:3, 3]) @ view["pose"][:3, :3]).T
    focal = size / 2 / np.tan(view["fov"] / 2)
    return size / 2 + focal * np.stack([x, -y], -1) / -z[:, None]


def coverage(triangles, size):
    """The fraction of each pixel that lies under any of the [F, 3, 2] triangles."""
    corners = triangles * SUBSAMPLES - 0.5
    top, bottom = np.ceil(corners[..., 1].min(1)), np.floor(corners[..., 1].max(1))
    n_rows = (bottom - top + 1).astype(int)
    face = np.repeat(np.arange(len(corners)), n_rows)
    y = top[face] + np.arange(len(face)) - (n_rows.cumsum() - n_rows)[face]
    # Each edge limits a face's span of a row from one side. That leaves nothing of a face that
    # winds the other way, and a closed mesh has the silhouette of either winding.
    side = size * SUBSAMPLES
    first, last = np.zeros(len(face)), np.full(len(face), side - 1.0)
    for i in range(3):
        (ax, ay), (bx, by) = corners[face, i].T, corners[face, i - 1].T
        x = ax + (bx - ax) * (y - ay) / np.where(by == ay, 1, by - ay)
        first = np.where(by < ay, np.maximum(first, np.ceil(x)), first)
        last = np.where(by > ay, np.minimum(last, np.floor(x)), last)
    starts, ends = ((y * side + x)[first <= last].astype(int) for x in (first, last + 1))
    changes = np.bincount(starts, minlength=side**2) - np.bincount(ends, minlength=side**2)
    covered = changes.cumsum() > 0
    return covered.reshape(size, SUBSAMPLES, size, SUBSAMPLES).mean((1, 3))


def outline_error(mesh, view, shift=(0, 0)):
    """The difference between coverage and alpha over the image, per partly covered pixel."""
    alpha = read_alpha(view)
    triangles = (project(mesh.vertices, view, len(alpha)) + shift)[mesh.faces]
    return np.abs(coverage(triangles, len(alpha)) - alpha).sum() / np.sum((alpha > 0) & (alpha < 1))


def test_scene_is_small_enough_for_the_wheel():
    assert sum(path.stat().st_size for path in DEMO.rglob("*") if path.is_file()) < 4_500_000


def test_every_image_belongs_to_exactly_one_frame(views):
    assert sorted(view["path"] for view in views) == sorted(DEMO.glob("*/*"))


def test_poses_are_rigid_and_upright(views):
    rotations = np.stack([view["pose"][:3, :3] for view in views])
    assert np.abs(rotations @ rotations.swapaxes(1, 2) - np.eye(3)).max() < 1e-6
    assert np.all(np.linalg.det(rotations) > 0)
    assert np.all(rotations[:, 2, 1] > 0)


def test_test_views_are_not_training_views():
    train, test = (np.stack([v["pose"][:3, 2] for v in read_split(s)]) for s in ("train", "test"))
    assert np.degrees(np.arccos((test @ train.T).max())) > 3


def test_mesh_is_one_closed_surface_facing_outwards(mesh):
    assert mesh.is_volume
    assert mesh.body_count == 1


def test_every_view_shows_the_whole_island(views, mesh):
    for view in views:
        assert np.abs(project(mesh.vertices, view, size=1) - 0.5).max() < 0.5, view["path"]


@pytest.mark.parametrize(("split", "index"), [("train", 0), ("train", 59), ("test", 4)])
def test_projected_mesh_matches_alpha(mesh, split, index):
    # Nine samples estimate the covered part of an outline pixel to about 1/20; an offset of half
    # a pixel costs over 1/4.
    assert outline_error(mesh, read_split(split)[index]) < 0.06


def test_a_tenth_of_a_pixel_in_any_direction_matches_alpha_worse(mesh):
    view = read_split("train")[30]
    shifts = [(0.1, 0), (-0.1, 0), (0, 0.1), (0, -0.1)]
    assert outline_error(mesh, view) < min(outline_error(mesh, view, shift) for shift in shifts)
