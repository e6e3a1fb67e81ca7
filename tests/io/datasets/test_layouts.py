import pytest

from ngp.errors import InputError, NgpWarning
from ngp.io import load_dataset
from ngp.io.datasets.layouts import find_transforms


@pytest.mark.parametrize("name", ["transforms.json", "Transforms.JSON", "transforms (1).json"])
def test_the_transforms_file_is_found_among_others(tmp_path, name):
    for other in (name, "._transforms.json", "base_cam.json", "poses_bounds.npy"):
        (tmp_path / other).touch()
    assert find_transforms(tmp_path) == {"train": tmp_path / name}


@pytest.mark.parametrize(
    ("file", "scene", "message"),
    [
        ("notes.txt", "absent", "absent does not exist"),
        ("notes.txt", ".", "has no transforms.json"),
        ("sparse/0/cameras.bin", ".", "has no images.bin"),
        ("sparse/0/points3D.bin", ".", "has no images.bin"),
        ("checkpoint.safetensors", ".", "is a run"),
        ("poses_bounds.npy", ".", "not a whole NumPy array"),
        ("IMG_1.JPG", ".", "need camera poses"),
        ("walk.mp4", "walk.mp4", "need camera poses"),
        ("room/transforms.json", ".", "inside it: room"),
        ("room/sparse/0/cameras.txt", ".", "inside it: room"),
        ("a.ts", "a.ts", "no video that ffmpeg can read, nor JSON"),
        ("a.zip", "a.zip", "not a JSON file or a video"),
        ("transforms_test.json", ".", "give that: transforms_test.json"),
    ],
)
def test_other_layouts_are_refused_by_name(tmp_path, file, scene, message):
    (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / file).touch()
    with pytest.raises(InputError, match=message):
        load_dataset(tmp_path / scene)


def test_paths_from_another_working_folder_are_found_by_their_tail(put_image, put_transforms):
    for name in ("images/0.png", "masks/0.png"):
        put_image(name)
    frame = {"file_path": "./data/vase/images/0.png", "mask_path": "data/vase/masks/0.png"}
    scene = put_transforms(frame, name="transforms_train.json").parent
    put_transforms("data/vase/test/images/0.png", name="transforms_test.json")
    with pytest.warns(NgpWarning, match="instead of: data/vase/$|missing.*test/images"):
        dataset = load_dataset(scene)
    assert dataset.train.names == ["images/0.png"] and dataset.train.files[0].mask
    assert not dataset.test
