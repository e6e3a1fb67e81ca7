"""A dataset that changes after training. Of its nine photos, 00, 03 and 06 are held out."""

import json
import shutil
import warnings

import pytest
from PIL import Image

import ngp
from ngp.pipeline.scene.meshing.training_photos import TrainingPhotos
from ngp.pipeline.scene.view_records import views_to_score
from tests import room
from tests.pipeline.run.test_input_paths import TINY

CAMERAS = room.arc(9, (16, 12))
IMAGES = room.photograph(CAMERAS)[0]
HELD_OUT = ["00.png", "03.png", "06.png"]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    room.write_dataset(folder / "data", CAMERAS, IMAGES)
    ngp.train(folder / "data", folder / "run", steps=1, holdout=3, config=TINY, progress=False)
    return folder


@pytest.fixture
def data(original, tmp_path):
    return shutil.copytree(original / "data", tmp_path / "data")


@pytest.fixture
def scene(original, data):
    scene = ngp.load(original / "run")
    scene.provenance["dataset"] = str(data)
    return scene


def edit(data, change):
    listing = json.loads((data / "transforms.json").read_text())
    change(listing)
    (data / "transforms.json").write_text(json.dumps(listing))


@pytest.mark.parametrize(("name", "n_left"), [("01.png", 3), ("06.png", 2)])
def test_a_deleted_photo_does_not_shift_the_split(scene, data, name, n_left):
    (data / name).unlink()
    with pytest.warns(ngp.NgpWarning) as caught:
        assert views_to_score(scene, None).test.names == HELD_OUT[:n_left]
        loaded = ngp.load_dataset(data, holdout=3)
        assert views_to_score(scene, loaded).test.names == HELD_OUT[:n_left]
    assert any(f"of this run are missing: {name}" in str(w.message) for w in caught)


def test_an_added_photo_does_not_shift_the_split(scene, data):
    shutil.copy(data / "01.png", data / "00a.png")
    edit(data, lambda x: x["frames"].append(x["frames"][1] | {"file_path": "00a.png"}))
    assert views_to_score(scene, None).test.names == HELD_OUT


def test_photos_that_were_numbered_anew_are_known_by_their_poses(scene, data):
    kept = [1, 2, 3, 4, 5, 6, 7, 8]
    room.write_dataset(data, CAMERAS[kept], IMAGES[kept])
    with pytest.warns(ngp.NgpWarning, match="held-out views of this run are missing: 00.png"):
        assert views_to_score(scene, None).test.names == ["02.png", "05.png"]


def test_a_trained_view_that_joins_the_datasets_own_test_split_is_not_scored(data):
    edit(data, lambda x: x.update(test_filenames=["00.png"]))
    scene = ngp.train(data, steps=1, config=TINY, progress=False)
    edit(data, lambda x: x.update(test_filenames=["00.png", "01.png"]))
    with pytest.warns(ngp.NgpWarning, match="did not score views that were trained on: 01.png"):
        assert ngp.evaluate(scene, progress=False).views == 1


def test_a_changed_photo_is_named_and_not_baked_unless_asked_for(scene, data):
    for name in ("01.png", "03.png"):
        Image.fromarray(IMAGES[8].numpy()).save(data / name)
    with pytest.warns(ngp.NgpWarning) as caught:
        ngp.evaluate(scene, progress=False)
    assert [str(w.message)[-6:] for w in caught] == ["01.png", "03.png"]
    with pytest.warns(ngp.NgpWarning, match="renders stand in for photos that have changed.*01"):
        photos = TrainingPhotos(scene, None)
    assert photos.load(0) is None and photos.load(1).image(0).equal(IMAGES[2])
    with pytest.warns(ngp.NgpWarning, match="used photos that have changed"):
        assert TrainingPhotos(scene, data).load(0).image(0).equal(IMAGES[8])


@pytest.mark.parametrize("keys", [{"fl_x": 12}, {"k1": 0.01}, {"cx": 8.5}])
def test_another_lens_is_noticed(scene, data, keys):
    edit(data, lambda x: x["frames"][3].update(keys) or x["frames"][1].update(keys))
    with pytest.warns(ngp.NgpWarning) as caught:
        views_to_score(scene, None)
        assert TrainingPhotos(scene, None).load(0) is None
    assert any("held-out cameras" in str(w.message) for w in caught)


def test_the_same_pixels_in_other_bytes_or_at_another_scale_are_no_change(scene, data):
    for file in data.glob("*.png"):
        Image.open(file).convert("RGB").save(file, compress_level=0)
    with warnings.catch_warnings(action="error"):
        assert views_to_score(scene, None).test.names == HELD_OUT
        assert TrainingPhotos(scene, ngp.load_dataset(data, downscale=2)).load(0)


@pytest.mark.parametrize(("trained", "scored"), [(2, 2), (2, 1), (1, 2)])
def test_a_bare_trainers_photos_are_known_at_any_scale(data, trained, scored):
    photos = ngp.load_dataset(data, downscale=trained, holdout=3).train.load()
    scene = ngp.Trainer(photos, steps=1).scene
    dataset = ngp.load_dataset(data, downscale=scored, holdout=3)
    with warnings.catch_warnings(action="error"):
        assert views_to_score(scene, dataset).test.names == HELD_OUT
