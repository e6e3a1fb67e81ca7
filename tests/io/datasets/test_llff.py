import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ngp.errors import InputError, NgpWarning
from ngp.io import load_dataset


def row(x):
    """A camera at (x, 0, 0) that looks along -z with y up, and sees depths from 2 to 8."""
    return [0, 1, 0, x, 24, -1, 0, 0, 0, 32, 0, 0, 1, 0, 40, 2, 8]


@pytest.fixture
def scene(tmp_path, put_image):
    for name in ("b.png", "a.png"):
        put_image(f"images_4/{name}")
        put_image(f"images_8/{name}", (4, 3))
    for litter in (".DS_Store", "._a.png", "Thumbs.db"):
        (tmp_path / "images_4" / litter).touch()
    np.save(tmp_path / "poses_bounds.npy", np.float64([row(0), row(1)]))
    return tmp_path


def test_rows_pair_with_the_largest_images_by_name(scene):
    with pytest.warns(NgpWarning, match="scaled the intrinsics"):
        dataset = load_dataset(scene)
    cameras = dataset.train.cameras
    assert dataset.train.names == ["images_4/a.png", "images_4/b.png"]
    assert cameras.world_from_camera[1, :3].tolist() == [[1, 0, 0, 1], [0, -1, 0, 0], [0, 0, -1, 0]]
    assert cameras.intrinsics[0].tolist() == [10, 10, 4, 3]
    _, depths = cameras.project(dataset.points)
    assert [depths.min(), depths.max()] == pytest.approx([2, 8], abs=0.01)


@pytest.mark.parametrize(
    ("array", "message"),
    [
        ([row(0)] * 3, "3 poses, but .* has 2 images"),
        ([row(0)[:15]] * 2, r"\[images, 17\]"),
        ([["a"] * 17] * 2, "real numbers"),
        ([[None] * 17] * 2, "not a whole NumPy array"),
    ],
)
def test_other_arrays_are_refused(scene, array, message):
    np.save(scene / "poses_bounds.npy", array)
    with pytest.raises(InputError, match=message):
        load_dataset(scene)


@given(at=st.integers(0, 400), n_cut=st.integers(0, 9), junk=st.binary(max_size=9))
def test_any_damage_gives_cameras_or_an_input_error(scene, at, n_cut, junk):
    warnings.simplefilter("ignore", NgpWarning)
    file = scene / "poses_bounds.npy"
    np.save(file, np.float64([row(0), row(1)]))
    data = file.read_bytes()
    file.write_bytes(data[:at] + junk + data[at + n_cut :])
    try:
        assert 1 <= len(load_dataset(scene).train) <= 2
    except InputError as error:
        assert str(scene) in str(error)
