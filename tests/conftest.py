"""Fixtures for every test: the optional public data, and a tiny scene that is made analytically."""

import ctypes
import gc
import json
import math
import os
import shutil
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from ngp import load_dataset, train
from ngp.ops.core.stale_graph import explain_every_backward

pytest_plugins = ["tests.kernel_fixtures"]


@pytest.fixture(scope="module", autouse=True)
def small_heap():
    """Hides the millions of objects of imported packages from the collector.

    It would go through them again and again, and so would each stale graph's search for its holder.
    """
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def torchs_own_backward():
    """`ngp.compat.install()` wraps it for good, which would change the errors of later tests."""
    before = torch.autograd._engine_run_backward
    yield
    torch.autograd._engine_run_backward = before
    explain_every_backward.cache_clear()


@pytest.fixture(autouse=True)
def skip_without_symlinks(monkeypatch):
    """Ends a test at its first symbolic link, if the system makes none."""
    symlink_to = Path.symlink_to

    def checked(link, target):
        with suppress(OSError):
            symlink_to(link, target)
        if not link.is_symlink() and not link.name.endswith("current"):  # That one is pytest's.
            pytest.skip("symbolic links need Developer Mode on Windows, and are a stub in Wine 8")

    if sys.platform == "win32":
        monkeypatch.setattr(Path, "symlink_to", checked)


@pytest.fixture
def long_names():
    if sys.platform == "win32" and hasattr(ctypes.cdll.ntdll, "wine_get_version"):
        pytest.skip("Wine 8 gives wrong errors for paths of over 260 characters")


@pytest.fixture(scope="session")
def shared_data():
    """The folder of real scenes: data/ under NGP_TEST_DATA."""
    root = os.environ.get("NGP_TEST_DATA")
    if not root or not (Path(root) / "data").is_dir():
        pytest.skip("needs the public scenes: set NGP_TEST_DATA to the folder that holds data/")
    return Path(root).resolve() / "data"


@pytest.fixture(scope="session")
def sphere_dataset(tmp_path_factory):
    """A NeRF-synthetic folder, shared and so not to be changed: a unit sphere at the origin.

    Each point's colour is (normal + 1) / 2 and the background is transparent. There are 16
    training and 3 test views of 40 x 32 pixels, taken from a distance of 4 with z up.
    """
    folder = tmp_path_factory.mktemp("sphere")
    _write_split(folder, "train", n_views=16, first_azimuth=0.0)
    _write_split(folder, "test", n_views=3, first_azimuth=1.0)
    return folder


@pytest.fixture(scope="session")
def tiny_photos(sphere_dataset):
    """The training photos of `sphere_dataset`."""
    return load_dataset(sphere_dataset).train.load()


@pytest.fixture
def sphere_copy(sphere_dataset, tmp_path):
    """A copy of `sphere_dataset` that the test may damage, move or delete."""
    return Path(shutil.copytree(sphere_dataset, tmp_path / "sphere"))


@pytest.fixture(scope="session")
def sphere_run(sphere_dataset, tmp_path_factory):
    """A run folder, shared and so not to be changed, briefly trained on `sphere_dataset`."""
    folder = tmp_path_factory.mktemp("sphere_run")
    train(sphere_dataset, folder, steps=200, progress=False)
    return folder


def _write_split(folder, split, *, n_views, first_azimuth):
    fov_x = math.radians(45)
    golden_angle = math.pi * (3 - math.sqrt(5))
    (folder / split).mkdir()
    frames = []
    for i in range(n_views):
        pose = _pose(first_azimuth + i * golden_angle, elevation=-0.2 + (i + 0.5) / n_views)
        Image.fromarray(_photograph_sphere(pose, fov_x)).save(folder / split / f"r_{i:02}.png")
        frames.append({"file_path": f"./{split}/r_{i:02}", "transform_matrix": pose.tolist()})
    transforms = {"camera_angle_x": fov_x, "frames": frames}
    (folder / f"transforms_{split}.json").write_text(json.dumps(transforms))


def _pose(azimuth, *, elevation):
    """World from camera, in OpenGL axes, looking at the origin."""
    right = np.array([-math.sin(azimuth), math.cos(azimuth), 0.0])
    back = np.array([math.cos(azimuth), math.sin(azimuth), math.tan(elevation)])
    back /= np.linalg.norm(back)
    pose = np.eye(4)
    pose[:3] = np.stack([right, np.cross(back, right), back, 4 * back], axis=1)
    return pose


def _photograph_sphere(pose, fov_x, width=40, height=32):
    focal = width / 2 / math.tan(fov_x / 2)
    x, y = np.meshgrid(np.arange(width) + 0.5 - width / 2, height / 2 - 0.5 - np.arange(height))
    directions = np.stack([x, y, np.full_like(x, -focal)], axis=-1) @ pose[:3, :3].T
    directions /= np.linalg.norm(directions, axis=-1, keepdims=True)
    eye = pose[:3, 3]
    closest = eye - (directions @ eye)[..., None] * directions
    half_chord_squared = 1 - (closest**2).sum(axis=-1, keepdims=True)
    normals = closest - np.sqrt(half_chord_squared.clip(min=0)) * directions
    hit = half_chord_squared > 0
    rgba = np.concatenate([(normals + 1) / 2 * hit, hit], axis=-1)
    return (rgba * 255).round().astype(np.uint8)
