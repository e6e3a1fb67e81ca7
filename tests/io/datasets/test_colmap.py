import json
import struct
import sys
import tracemalloc
import warnings
from importlib.util import find_spec
from subprocess import check_output

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from ngp.errors import InputError, NgpWarning
from ngp.io import load_dataset
from ngp.io.datasets import colmap_files

HALF = 0.5**0.5
CAMERAS = "# id, model\n7 SIMPLE_RADIAL 8 6 10 4 3 0.01\n"
# A quarter turn about z. The first image has no keypoints, and a space in its name.
IMAGES = (
    f"# two lines each\n3 {HALF} 0 0 {HALF} 1 2 3 7 my a.png\n\n9 1 0 0 0 0 0 0 7 b.png\n1 2 -1\n"
)
POINTS = "5 1.5 2.5 3.5 9 9 9 0.1 3 0 9 0\n"
TEXT = {"cameras.txt": CAMERAS, "images.txt": IMAGES, "points3D.txt": POINTS}
BINARY = {
    "cameras.bin": struct.pack("<QIiQQ4d", 1, 7, 2, 8, 6, 10, 4, 3, 0.01),
    "images.bin": struct.pack("<QI7dI9sQ", 2, 3, HALF, 0, 0, HALF, 1, 2, 3, 7, b"my a.png", 0)
    + struct.pack("<I7dI6sQ2dq", 9, 1, 0, 0, 0, 0, 0, 0, 7, b"b.png", 1, 1, 2, -1),
    "points3D.bin": struct.pack("<QQ3d3BdQ2I", 1, 5, 1.5, 2.5, 3.5, 9, 9, 9, 0.1, 1, 3, 0),
}


@pytest.fixture
def put_model(tmp_path, put_image):
    put_image("images/my a.png")
    put_image("images/b.png")

    def put(files, folder="sparse/0"):
        (tmp_path / folder).mkdir(parents=True, exist_ok=True)
        for name, data in files.items():
            (tmp_path / folder / name).write_bytes(data if type(data) is bytes else data.encode())
        return tmp_path

    return put


@pytest.mark.parametrize(
    ("files", "folder", "given"),
    [
        (BINARY | {"rigs.bin": b"?", "cameras.txt": "binary wins"}, "sparse/0", "."),
        (BINARY, "sparse/0", "sparse/0"),
        (TEXT, "colmap/sparse/0", "."),
        *((TEXT, x, y) for x in ("colmap", "colmap_text", "colmap_sparse/0") for y in (".", x)),
        (TEXT, "distorted/sparse/0", "."),
        (TEXT, "my export", "my export"),
        ({name: text.encode("utf-16") for name, text in TEXT.items()}, "sparse", "."),
        (TEXT, "colmap/sparse/0", "colmap/sparse/0"),
        (TEXT | {"images.txt": IMAGES.replace(" 7 ", " 7 images/")}, "sparse/0", "."),
        ({k: "\ufeff" + text.replace("\n", "\r\n") for k, text in TEXT.items()}, "sparse", "."),
        (TEXT | {"images.txt": IMAGES.replace("\n\n", "\n")}, "sparse/0", "sparse"),
    ],
)
def test_every_spelling_gives_the_same_cameras(put_model, files, folder, given):
    dataset = load_dataset(put_model(files, folder) / given)
    cameras = dataset.train.cameras
    assert dataset.train.names == ["images/b.png", "images/my a.png"]
    expected = [[0, 1, 0, -2], [-1, 0, 0, 1], [0, 0, 1, -3], [0, 0, 0, 1]]
    np.testing.assert_allclose(cameras.world_from_camera[1], expected, atol=1e-12)
    assert cameras.intrinsics[0].tolist() == [10, 10, 4, 3]
    assert cameras.distortion[0].tolist() == [0.01, 0, 0, 0, 0, 0]
    assert dataset.points.tolist() == [[1.5, 2.5, 3.5]]


# In a process of its own, since pycolmap's OpenMP may clash with torch's.
PROJECT = """
import json, sys, numpy, pycolmap
lenses, points = json.load(sys.stdin)
cameras = [pycolmap.Camera(model=x, width=8, height=6, params=lenses[x]) for x in lenses]
print(json.dumps([(int(x.model), x.img_from_cam(numpy.array(points)).tolist()) for x in cameras]))
"""


@pytest.mark.skipif(not find_spec("pycolmap"), reason="needs pycolmap")
def test_each_lens_projects_as_colmap_does(put_model):
    lenses, points = {}, [[0.3, -0.2, 1], [-0.7, 0.5, 2]]
    for model, keys in colmap_files._MODELS.items():
        if keys:
            focal = [10] if keys.startswith("f ") else [10, 11]
            values = [*focal, 4.2, 2.9, 0.04, -0.02, 0.003, 0.001, 0.01, 0, 0, 0]
            lenses[model] = values[: len(keys.split())]
    order = json.dumps([lenses, points])
    answers = json.loads(check_output([sys.executable, "-c", PROJECT], input=order, text=True))
    for (model, values), (number, theirs) in zip(lenses.items(), answers, strict=True):
        record = struct.pack(f"<QIiQQ{len(values)}d", 1, 7, number, 8, 6, *values)
        ours = load_dataset(put_model(BINARY | {"cameras.bin": record})).train.cameras[0]
        np.testing.assert_allclose(ours.project(points)[0][0], theirs, err_msg=model)


def test_the_largest_model_is_taken(put_model):
    put_model(TEXT | {"images.txt": "9 1 0 0 0 0 0 0 7 b.png\n"})
    with pytest.warns(NgpWarning, match="largest of 2 COLMAP models: 1"):
        assert len(load_dataset(put_model(BINARY, "sparse/1")).train) == 2


def test_a_copy_of_a_small_model_does_not_hide_the_largest(put_model):
    put_model(TEXT | {"images.txt": "9 1 0 0 0 0 0 0 7 b.png\n"}, "sparse")
    with pytest.warns(NgpWarning, match="largest of 2"):
        assert len(load_dataset(put_model(BINARY, "sparse/1")).train) == 2


@pytest.mark.parametrize("folder", ["images", "input", "my shoot"])
@pytest.mark.parametrize("start", ["D:\\shoot\\", "/mnt/shoot/", "../shoot/", ".\\data\\images\\"])
def test_names_from_another_place_find_their_photos_and_masks(put_model, put_image, folder, start):
    scene = put_model(TEXT | {"images.txt": IMAGES.replace(" 7 ", f" 7 {start}")})
    (scene / "images").rename(scene / folder)
    put_image(f"{folder}/b.png.mask.png")
    with pytest.warns(NgpWarning, match="found images in|black in"):
        train = load_dataset(scene).train
    assert train.names == [f"{folder}/b.png", f"{folder}/my a.png"] and train.files[0].mask


def test_an_undistorted_model_takes_the_images_beside_it(put_model, put_image):
    for name in ("my a.png", "b.png"):
        put_image(f"dense/images/{name}")
    train = load_dataset(put_model(TEXT, "dense/sparse")).train
    assert train.files[0].path.parts[-3:] == ("dense", "images", "b.png")


def test_a_name_in_the_bytes_of_windows_finds_its_photo(put_model, put_image):
    put_image("images/é.png")
    images = BINARY["images.bin"].replace(b"b.png", b"\xe9.png")
    with pytest.warns(NgpWarning, match="Unicode form"):
        assert (
            "images/é.png" in load_dataset(put_model(BINARY | {"images.bin": images})).train.names
        )


def test_a_text_model_that_lacks_images_says_so(put_model):
    with pytest.warns(NgpWarning, match="has 2 of its 6 images"):
        load_dataset(put_model(TEXT | {"images.txt": "# Number of images: 6\n" + IMAGES}))


@pytest.mark.parametrize("folder", ["masks", "masks_2"])
def test_masks_are_found_by_colmaps_names(put_model, put_image, folder):
    put_image(f"{folder}/b.png.png", pixels=np.uint8([[0] * 2 + [255] * 6] * 6))
    with pytest.warns(NgpWarning) as notes:
        assert load_dataset(put_model(BINARY)).train.load().usable.sum() == 36 + 48
    assert any(f"black in: {folder}/" in str(note.message) for note in notes)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (TEXT | {"cameras.txt": "7 FOV 8 6 10 10 4 3 0.9"}, "line 1: the camera model FOV"),
        (TEXT | {"cameras.txt": "7 PINHOLE 8 6 10 4 3"}, "line 1: PINHOLE has 4 parameters"),
        (TEXT | {"cameras.txt": "1 PINHOLE 8 6 10 10 4 3"}, "has camera 7, which"),
        (TEXT | {"images.txt": "\n9 1 0 0 0 0,5 0 0 7 b.png"}, "images.txt, line 2"),
        (TEXT | {"images.txt": ""}, "lists no image"),
        (BINARY | {"cameras.bin": struct.pack("<QIiQQ", 1, 7, 99, 8, 6)}, "model number 99"),
        (BINARY | {"images.bin": BINARY["images.bin"][:-1]}, "images.bin is cut off"),
        (BINARY | {"images.bin": b""}, "images.bin is cut off"),
        (BINARY | {"points3D.bin": struct.pack("<Q", 2**60)}, f"announces {2**60} points"),
    ],
)
def test_errors_name_the_file_and_the_cause(put_model, files, message):
    with pytest.raises(InputError, match=message):
        load_dataset(put_model(files))


def test_points_past_the_limit_are_refused_unread(put_model, tmp_path):
    put_model(BINARY)
    with (tmp_path / "sparse/0/points3D.bin").open("wb") as file:
        file.write(struct.pack("<Q", 10**8 + 1))
        file.truncate(52 * 10**8)  # A hole, which takes no space.
    with pytest.raises(InputError, match="over the limit of 100,000,000"):
        load_dataset(tmp_path)


def test_a_large_cloud_is_thinned_evenly(tmp_path, monkeypatch):
    monkeypatch.setattr(colmap_files, "N_POINTS_KEPT", 10)
    (tmp_path / "p.txt").write_text("".join(f"{i} {i} 0 0 0 0 0 0\n" for i in range(100)))
    assert colmap_files.read_points(tmp_path / "p.txt")[:, 0].tolist() == list(range(0, 100, 8))


@pytest.mark.parametrize("files", [BINARY, TEXT], ids=["binary", "text"])
@given(
    which=st.integers(0, 2),
    at=st.integers(0, 200),
    n_cut=st.integers(0, 9),
    junk=st.binary(max_size=9),
)
def test_any_damage_gives_cameras_or_an_input_error_in_little_memory(
    put_model, files, which, at, n_cut, junk
):
    warnings.simplefilter("ignore", NgpWarning)
    name, data = list(files.items())[which]
    data = data if type(data) is bytes else data.encode()
    at %= len(data)
    scene = put_model(files | {name: data[:at] + junk + data[at + n_cut :]})
    tracemalloc.start()
    try:
        assert load_dataset(scene).train.cameras.world_from_camera.isfinite().all()
    except InputError as error:
        assert str(scene) in str(error)
    finally:
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert peak < 20e6


def test_the_cans_points_lie_in_front_of_its_cameras(shared_data):
    dataset = load_dataset(shared_data / "can")
    pixels, depths = dataset.train.cameras.project(dataset.points.median(dim=0).values[None])
    assert len(dataset.train) == 71 and (depths > 0).all()
    assert ((pixels > 0) & (pixels < torch.tensor([720, 1280]))).all()
