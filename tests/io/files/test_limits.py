import json

import numpy as np
import pytest

from ngp.errors import InputError, NgpWarning
from ngp.io import load_dataset
from ngp.io.datasets import transforms


@pytest.fixture
def at(put_image, put_transforms):
    """Writes a dataset whose cameras stand at these x."""

    def write(*xs):
        frames = []
        for i, x in enumerate(xs):
            put_image(f"{i}.png")
            pose = np.eye(4)
            pose[0, 3] = x
            frames.append({"file_path": f"{i}.png", "transform_matrix": pose.tolist()})
        return put_transforms(*frames)

    return write


def test_too_many_frames_are_refused_before_any_is_read(tmp_path, at, monkeypatch):
    (tmp_path / "many.json").write_text(json.dumps({"frames": [{}] * 100_001}))
    with pytest.raises(InputError, match="100,001 frames .* over the limit of 100,000"):
        load_dataset(tmp_path / "many.json")
    monkeypatch.setattr(transforms, "MAX_IMAGES", 2)
    assert len(load_dataset(at(0, 1)).train) == 2


def test_json_over_a_gigabyte_is_refused_unread(tmp_path):
    with (tmp_path / "transforms.json").open("wb") as file:
        file.truncate(2**30 + 1)
    with pytest.raises(InputError, match="limit of 1 GB"):
        load_dataset(tmp_path)


def test_coordinates_must_keep_their_digits(at):
    assert len(load_dataset(at(5e6, 5e6 + 0.01)).train) == 2
    with pytest.raises(InputError, match="nearer origin"):
        load_dataset(at(5e6, 5e6 + 0.001))
    with pytest.raises(InputError, match="Rescale"):
        load_dataset(at(0, 1e200))


def test_a_camera_far_off_is_named(at):
    with pytest.warns(NgpWarning, match="far from all others.*: 3.png"):
        load_dataset(at(0, 1, 2, 1e4, 3, 4, 5, 6))


def test_photos_over_the_memory_budget_are_refused_with_a_size_that_fits(at, monkeypatch):
    path = at(0, 1)
    monkeypatch.setenv("NGP_MEMORY_GB", "1e-7")
    with pytest.raises(InputError, match="need 3.84e-07 GB .* --downscale 2"):
        load_dataset(path).train.load()
    assert len(load_dataset(path, downscale=2).train.load()) == 2
    monkeypatch.setenv("NGP_MEMORY_GB", "lots")
    with pytest.raises(InputError, match="NGP_MEMORY_GB must be"):
        load_dataset(path).train.load()


def test_only_huge_photos_shrink_and_only_if_the_choice_is_left_open(put_image, put_transforms):
    put_image("a.png", (2048, 4))
    put_image("b.png", (4032, 4))
    assert load_dataset(put_transforms("a.png"), downscale=None).downscale == 1
    assert load_dataset(put_transforms("b.png")).downscale == 1
    with pytest.warns(NgpWarning, match="--downscale 1"):
        dataset = load_dataset(put_transforms("b.png"), downscale=None)
    assert dataset.train.cameras.sizes.tolist() == [[2016, 2]]
