import shutil

import pytest

from ngp.errors import InputError, NgpWarning
from ngp.io import load_dataset


@pytest.fixture
def five_views(put_image, put_transforms):
    """Writes a scene of the images a to e, listed out of order."""
    names = [put_image(f"{letter}.png").name for letter in "daecb"]
    return lambda **top: put_transforms(*names, **top)


def letters(dataset):
    splits = dataset.train, dataset.test, dataset.val
    return tuple("".join(name[0] for name in views.names) for views in splits)


@pytest.mark.parametrize(
    ("lists", "holdout", "expected"),
    [
        ({}, None, ("abcde", "", "")),
        ({}, 3, ("bce", "ad", "")),
        ({"train": "ab", "val": "c", "test": "ed"}, None, ("ab", "de", "c")),
        ({"train": "ab", "val": "c", "test": "c"}, None, ("ab", "c", "de")),
        ({"val": "c"}, None, ("abde", "c", "")),
        ({"test": "a", "val": "b"}, None, ("cde", "a", "b")),
        ({"train": "bcd", "test": "a"}, 2, ("c", "bd", "ae")),
    ],
)
def test_splits(five_views, lists, holdout, expected):
    top = {f"{split}_filenames": [f"./{x}.png" for x in names] for split, names in lists.items()}
    dataset = load_dataset(five_views(**top), holdout=holdout)
    assert letters(dataset) == expected
    assert dataset.views.names == [f"{letter}.png" for letter in "abcde"]
    assert dataset.views.cameras.centers[:, 0].tolist() == [1, 4, 3, 0, 2]


def test_holdout_counts_only_images_that_exist(five_views, tmp_path):
    (tmp_path / "a.png").unlink()
    with pytest.warns(NgpWarning, match="a.png"):
        assert letters(load_dataset(five_views(), holdout=2)) == ("ce", "bd", "")


def test_scoring_training_images_is_reported(five_views):
    with pytest.warns(NgpWarning, match="also trained on"):
        dataset = load_dataset(five_views(train_filenames=["a.png"], test_filenames=["a.png"]))
    assert len(dataset.views) == 5


def test_split_files_win_over_a_combined_one(five_views, put_transforms, tmp_path):
    five_views()
    put_transforms("b", "a", name="transforms_train.json")
    put_transforms("c", name="transforms_val.json")
    assert letters(load_dataset(tmp_path)) == ("ab", "c", "")
    put_transforms("e", "d", name="transforms_test.json")
    assert letters(load_dataset(tmp_path)) == ("ab", "ed", "c")
    assert letters(load_dataset(tmp_path / "transforms_train.json")) == ("ab", "", "")


def test_missing_test_images_do_not_stop_training(sphere_copy):
    shutil.rmtree(sphere_copy / "test")
    with pytest.warns(NgpWarning, match="missing"):
        dataset = load_dataset(sphere_copy)
    assert (len(dataset.train), len(dataset.test), len(dataset.test.load())) == (16, 0, 0)


def test_a_relative_source_survives_a_change_of_folder(sphere_dataset, tmp_path, monkeypatch):
    monkeypatch.chdir(sphere_dataset)
    dataset = load_dataset(".")
    monkeypatch.chdir(tmp_path)
    assert dataset.source == sphere_dataset
    assert dataset.test.image(0).shape == (32, 40, 4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"downscale": 0}, "downscale must"),
        ({"downscale": 1.5}, "whole number"),
        ({"downscale": 7}, "only 8x6"),
        ({"holdout": 1}, "at least 2"),
    ],
)
def test_bad_options_are_refused(five_views, options, message):
    with pytest.raises(InputError, match=message):
        load_dataset(five_views(), **options)


def test_something_must_be_left_to_train_on(five_views):
    with pytest.raises(InputError, match="no image is left"):
        load_dataset(five_views(train_filenames=["a.png"]), holdout=8)


def test_lego(shared_data):
    dataset = load_dataset(shared_data / "lego")
    assert (len(dataset.train), len(dataset.test)) == (100, 25)
    assert dataset.test.cameras.intrinsics[0].tolist() == pytest.approx([1111.111] * 2 + [400] * 2)
    pixels, _ = dataset.views.cameras.project([[0, 0, 0]])
    assert (pixels - 400).abs().max() < 0.01


def test_fox(shared_data):
    with pytest.warns(NgpWarning, match="17 in all") as caught:
        dataset = load_dataset(shared_data / "fox", downscale=2, holdout=8)
    assert (len(caught), len(dataset.train), len(dataset.test)) == (1, 43, 7)
    assert dataset.test.image(0).shape == (960, 540, 4)
    assert dataset.test.cameras.distortion[0, [0, 4]].tolist() == [0.0578421, -0.000980296]
