import json
import warnings
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from ngp.errors import InputError
from ngp.io import load_dataset, read_camera_path

ENTRY = {"camera_to_world": [1, 0, 0, 5, 0, 1, 0, 6, 0, 0, 1, 7, 0, 0, 0, 1], "fov": 90}
NERFSTUDIO = {"render_width": 8.0, "render_height": 6, "seconds": 1, "camera_path": [ENTRY] * 2}
KEYFRAME = {"R": [0, 0, 0, 1], "T": [0.5, 0.5, 0.5], "fov": 90}
FLIP = np.diag([1.0, -1, -1, 1])


def load(folder, document, **options):
    (folder / "path.json").write_text(json.dumps(document))
    return read_camera_path(folder / "path.json", **options)


def test_transforms_with_a_size_need_no_images_and_keep_their_order(put_transforms):
    cameras = read_camera_path(put_transforms("z.png", {}, "a.png", w=9, h=7, k1=0.1))
    assert cameras.centers[:, 0].tolist() == [0, 1, 2]
    assert cameras.sizes.tolist() == [[9, 7]] * 3
    assert cameras.distortion[:, 0].tolist() == [0.1] * 3


def test_transforms_without_a_size_take_it_from_their_images(sphere_dataset):
    cameras = read_camera_path(sphere_dataset / "transforms_test.json")
    expected = load_dataset(sphere_dataset).test.cameras
    assert cameras.world_from_camera.equal(expected.world_from_camera)
    assert cameras.intrinsics.equal(expected.intrinsics)


@pytest.mark.parametrize(
    ("frame", "message"),
    [("a.png", 'Add "w" and "h"'), ({"w": 8, "h": 6, "transform_matrix": None}, "missing")],
)
def test_no_frame_is_skipped(put_transforms, frame, message):
    with pytest.raises(InputError, match=message):
        read_camera_path(put_transforms({"w": 8, "h": 6}, frame))


def test_a_nerfstudio_path_has_a_vertical_angle_and_opengl_axes(tmp_path):
    cameras = load(tmp_path, NERFSTUDIO)
    assert cameras.sizes.tolist() == [[8, 6]] * 2
    one_ahead_and_one_up = [[5, 7, 6]]
    assert cameras.project(one_ahead_and_one_up)[0][1, 0].tolist() == pytest.approx([4, 0])


@pytest.mark.parametrize(
    ("document", "message"),
    [
        (NERFSTUDIO | {"camera_type": "equirectangular"}, "equirectangular"),
        (NERFSTUDIO | {"fps": 0}, "fps"),
        (NERFSTUDIO | {"camera_path": [{}] * 100_001}, "over the limit of 100,000"),
        (NERFSTUDIO | {"keyframes": []}, "Copy dataparser_transforms.json"),
        (NERFSTUDIO | {"render_height": None}, "render_height"),
        (NERFSTUDIO | {"camera_path": []}, "must list cameras"),
        (NERFSTUDIO | {"camera_path": [ENTRY, ENTRY | {"fov": 180}]}, r"camera_path\[1\].fov"),
        (NERFSTUDIO | {"camera_path": [{"fov": 50}]}, "camera_to_world"),
        ({"path": [{"R": [0, 0, 0, 1]}]}, r"path\[0\].T"),
        ({"path": [KEYFRAME | {"R": [0, 0, 0, 0]}]}, "unit quaternion"),
        ({"path": [KEYFRAME], "duration_seconds": 1e30}, "over the limit"),
    ],
)
def test_errors_name_the_file_and_the_key(tmp_path, document, message):
    with pytest.raises(InputError, match=f"path.json.*{message}"):
        load(tmp_path, document)


def rigid(seed):
    pose = np.eye(4)
    pose[:3, :3] = Rotation.random(random_state=seed).as_matrix()
    pose[:3, 3] = np.random.default_rng(seed).normal(size=3)
    return pose


@pytest.mark.parametrize("applied", ["none", "given", "implied"])
def test_a_path_from_nerfstudios_viewer_lands_in_the_datasets_frame(tmp_path, applied):
    wanted, normalising, keys, before = rigid(0), rigid(1), {}, np.eye(4)
    if applied == "given":
        before = rigid(2)
        keys = {"applied_transform": before[:3].tolist(), "applied_scale": 3}
    elif applied == "implied":
        (tmp_path / "colmap" / "sparse" / "0").mkdir(parents=True)
        before = np.array([[0, 1, 0, 0], [1, 0, 0, 0], [0, 0, -1, 0], [0, 0, 0, 1]])
    (tmp_path / "transforms.json").write_text(json.dumps(keys))
    stored = {"transform": (normalising @ before)[:3].tolist()}
    stored["scale"] = 0.25 * keys.get("applied_scale", 1)
    (tmp_path / "dataparser_transforms.json").write_text(json.dumps(stored))
    seen = normalising @ wanted
    seen[:3, 3] *= 0.25
    entries = [{"camera_to_world": seen.ravel().tolist(), "fov": 50}]
    document = NERFSTUDIO | {"keyframes": [], "camera_path": entries}

    for name, dataset in (("camera_paths", None), ("elsewhere", tmp_path)):
        (tmp_path / name).mkdir()
        cameras = load(tmp_path / name, document, dataset=dataset)
        assert np.allclose(cameras.world_from_camera[0], wanted @ FLIP)


def test_a_path_keeps_its_frame_rate_and_its_fisheye(tmp_path):
    cameras = load(tmp_path, NERFSTUDIO | {"fps": 24, "camera_type": "fisheye"})
    assert cameras[:1].resized(4, 3).fps == 24 and cameras.fisheye.all()
    assert load(tmp_path, NERFSTUDIO | {"seconds": 0.1}).fps == 20


@pytest.mark.parametrize(
    ("keys", "scale", "offset"),
    [
        ({}, 0.33, 0.5),
        ({"scale": 2, "offset": [1, 2, 3]}, 2, [1, 2, 3]),
        ({"scale": 9, "aabb": [[0, 0, 0], [4, 2, 2]]}, 0.25, [0, 0.25, 0.25]),
    ],
)
def test_a_keyframe_of_instant_ngp_lands_in_the_datasets_frame(tmp_path, keys, scale, offset):
    (tmp_path / "transforms.json").write_text(json.dumps(keys))
    wanted = rigid(3)  # with OpenCV's axes
    turn, place = wanted[[1, 2, 0], :3], (wanted[:3, 3] * scale + offset)[[1, 2, 0]]
    keyframe = {"R": Rotation.from_matrix(turn).as_quat().tolist(), "T": list(place), "fov": 90}
    cameras = load(tmp_path, {"path": [keyframe]}, size=(8, 6))
    assert len(cameras) == 60 and np.allclose(cameras.world_from_camera, wanted)
    assert cameras.intrinsics[0].tolist() == pytest.approx([3, 3, 4, 3])


@pytest.mark.parametrize(
    ("options", "stamps", "expected"),
    [
        ({}, [0, 0, 0], [1, 3, 5, 5.875, 6]),
        ({"loop": True}, [0, 0, 0], [2, 5, 5]),
        ({"spline_order": 2}, [0, 0, 0], [0, 3, 6]),
        ({"spline_order": 1}, [3, 4, 5], [0, 2, 4, 6, 6]),
        ({"spline_order": 0}, [0, 0, 0], [0, 6, 6, 6]),
    ],
)
def test_keyframes_are_joined_by_a_b_spline(tmp_path, options, stamps, expected):
    (tmp_path / "transforms.json").write_text('{"scale": 1, "offset": 0}')
    keyframes = [
        KEYFRAME | {"R": [0, 0, 0, w], "T": [0, 0, x], "timestamp": stamp}
        for w, x, stamp in zip([1, -1, 1], [0, 6, 6], stamps, strict=True)
    ]
    cameras = load(tmp_path, {"path": keyframes, **options}, n_frames=len(expected))
    assert cameras.centers[:, 0].tolist() == pytest.approx(expected)
    assert np.allclose(cameras.world_from_camera[:, :3, 2], [1, 0, 0])


def test_keyframes_need_the_transforms_that_made_their_frame(tmp_path):
    for dataset, message in ((tmp_path, "has none"), (tmp_path / "gone", "moved or deleted")):
        with pytest.raises(InputError, match=message):
            load(tmp_path, {"path": [KEYFRAME]}, dataset=dataset)


def test_real_paths_are_read(shared_data, tmp_path):
    folder = shared_data / "files" / "paths"
    assert len(read_camera_path(folder / "instant_ngp_base_cam.json")) == 300
    stored = {"transform": np.eye(4)[:3].tolist(), "scale": 0.5}
    (tmp_path / "dataparser_transforms.json").write_text(json.dumps(stored))
    cameras = read_camera_path(folder / "nerfstudio_camera_path.json", dataset=tmp_path)
    assert (len(cameras), cameras.fps) == (240, 24)


VALUES = st.recursive(st.none() | st.floats() | st.text(max_size=2), st.lists, max_leaves=5)
KEYS = ["R", "T", "fov", "timestamp", "loop", "spline_order", "fps", "seconds", "camera_to_world"]


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.dictionaries(st.sampled_from(KEYS), VALUES, max_size=2))
def test_any_values_give_cameras_or_an_input_error(tmp_path_factory, changes):
    folder = tmp_path_factory.getbasetemp()
    for document in (
        {"path": [KEYFRAME, KEYFRAME | changes], **changes},
        NERFSTUDIO | {"camera_path": [ENTRY | changes], **changes},
    ):
        with suppress(InputError), warnings.catch_warnings(action="ignore"):
            assert load(folder, document).world_from_camera.isfinite().all()
