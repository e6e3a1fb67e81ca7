import json
import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ngp.errors import InputError, NgpWarning
from ngp.io import load_dataset, read_camera_path


@pytest.fixture(autouse=True)
def images(put_image):
    for name in ("a.png", "b.png"):
        put_image(name)


def test_poses_get_opencv_axes_and_stay_in_the_files_frame(put_transforms):
    pose = [[1, 0, 0, 5e6 + 0.001], [0, 1, 0, 2], [0, 0, 1, 3]]
    frame = {"file_path": "a.png", "transform_matrix": pose}
    path = put_transforms(frame, scale=0.1, offset=[1, 2, 3], applied_transform=pose)
    expected = [[1, 0, 0, 5e6 + 0.001], [0, -1, 0, 2], [0, 0, -1, 3], [0, 0, 0, 1]]
    assert load_dataset(path).train.cameras.world_from_camera.tolist() == [expected]


def test_loaded_rays_meet_the_photographed_sphere(sphere_dataset):
    photos = load_dataset(sphere_dataset).train.load()
    hit = photos.pixels[:, 3].view(16, 32, 40) > 0
    points = photos.pixels[:, :3].view(16, 32, 40, 3) / 127.5 - 1
    origins, directions = photos.cameras.rays()
    miss_distance = (points - origins).cross(directions, dim=-1).norm(dim=-1)
    assert miss_distance[hit].max() < 3**0.5 / 255  # Half a colour level on each axis.


def test_opencv_axes_are_noticed_and_can_be_declared(sphere_copy):
    expected = load_dataset(sphere_copy).train.cameras.world_from_camera
    path = sphere_copy / "transforms_train.json"
    document = json.loads(path.read_text())
    for frame, pose in zip(document["frames"], expected, strict=True):
        frame["transform_matrix"] = pose.tolist()
    path.write_text(json.dumps(document))
    with pytest.warns(NgpWarning, match='diverge.*"pose_convention": "opencv"'):
        load_dataset(path)
    path.write_text(json.dumps(document | {"pose_convention": "opencv"}))
    assert load_dataset(path).train.cameras.world_from_camera.equal(expected)


def test_missing_and_broken_images_share_one_warning(put_transforms, tmp_path):
    (tmp_path / "empty.png").touch()
    path = put_transforms("gone.png", "b.png", "empty.png", "a.png")
    with pytest.warns(NgpWarning, match=r"gone.png, empty.png \(the file is empty\)") as caught:
        train = load_dataset(path).train
    assert len(caught) == 1
    assert train.names == ["a.png", "b.png"]
    assert train.cameras.centers[:, 0].tolist() == [3, 1]
    with pytest.raises(InputError, match="2 of 4 images"):
        load_dataset(path, strict=True)


def test_a_frame_without_a_pose_is_dropped(put_transforms):
    path = put_transforms({"file_path": "a.png", "transform_matrix": [np.nan] * 16}, "b.png")
    with pytest.warns(NgpWarning, match="dropped.*a.png"):
        assert load_dataset(path).train.names == ["b.png"]


def test_one_base_name_in_two_folders_stays_two_views(put_image, put_transforms):
    put_image("cam0/1.png", color=(0, 0, 0))
    put_image("cam1/1.png", color=(1, 1, 1))
    train = load_dataset(put_transforms("cam0/1.png", "cam1\\1.png"), downscale=2).train
    assert train.names == ["cam0/1.png", "cam1/1.png"]
    assert [train.image(i)[0, 0, 0] for i in (0, 1)] == [0, 1]


def test_a_sideways_jpeg_is_turned_to_fit_its_camera(put_image, put_transforms):
    left_is_white = np.uint8([[255] * 4 + [0] * 4] * 6)
    put_image("c.jpg", pixels=left_is_white, orientation=6, quality=100)
    with pytest.warns(NgpWarning, match="EXIF"):
        image = load_dataset(put_transforms("c.jpg", w=6, h=8)).train.load().image(0)
    assert (image[..., 0] > 128).tolist() == [[True] * 6] * 4 + [[False] * 6] * 4


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        ({"file_path": "b.png", "mask_path": "m.png"}, "mask_path.*missing: m.png"),
        ({"file_path": "b.png", "depth_file_path": "d.png"}, "depth_file_path.*missing"),
        ({"file_path": "b.png", "maskFile": "m.png"}, 'ignored keys.*"maskFile"'),
        ({"file_path": "b.png", "time": 0.5}, "moving scenes.*ignored"),
        ("p3.png", "ICC profile is damaged: p3.png"),
        ({"file_path": "b.png", "k1": -2}, "turns back"),
        ({"file_path": "b.png", "cx": None}, 'null.*"cx"'),
        ("./a.png", "more than once"),
    ],
)
def test_what_is_not_used_is_reported(put_image, put_transforms, frame, message):
    put_image("p3.png", icc_profile=b"Display P3")
    with pytest.warns(NgpWarning, match=message):
        assert len(load_dataset(put_transforms("a.png", frame)).train) == 2


@pytest.mark.parametrize(
    ("frames", "top", "message"),
    [
        ([], {}, r'"frames" is \[\]'),
        ([], {"frames": None}, '"frames" is missing'),
        ([{}], {}, r'frames\[0\]: "file_path"'),
        (["a.png", "x.png", "y.png"], {}, "2 of 3 images.*x.png, y.png. Looked under"),
        ([{"file_path": "a.png", "transform_matrix": None}], {}, "no frame has a valid pose"),
        (["a.png", {"file_path": "b.png", "fl_y": "1,5"}], {}, 'frame b.png: "fl_y"'),
        (["a.png", "a.jpg"], {}, "both lead to"),
        (["c"], {}, "c.dng: camera raw"),
        (["a.png"], {"from_mitsuba": True}, "Mitsuba"),
        (["a.png"], {"pose_convention": "blender"}, "one of opengl"),
        (["a.png"], {"test_filenames": ["b.png"]}, "lists b.png"),
    ],
)
def test_errors_name_the_file_and_the_cause(put_transforms, tmp_path, frames, top, message):
    (tmp_path / "c.dng").write_bytes(b"II*\0")
    path = put_transforms(*frames)
    path.write_text(json.dumps(json.loads(path.read_text()) | top))
    with pytest.raises(InputError, match=f"transforms.json.*{message}"):
        load_dataset(path)


KEYS = st.sampled_from(
    [
        "file_path",
        "transform_matrix",
        "fl_x",
        "fl_y",
        "x_fov",
        "camera_angle_y",
        "cx",
        "w",
        "h",
        "k1",
        "distortion_params",
        "camera_model",
        "is_fisheye",
        "pose_convention",
        "train_filenames",
        "test_filenames",
        "mask_path",
        "depth_file_path",
        "integer_depth_scale",
        "ply_file_path",
    ]
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text("ab.png/1", max_size=5),
    lambda inner: st.lists(inner, max_size=6) | st.dictionaries(KEYS, inner, max_size=1),
    max_leaves=6,
)


@pytest.mark.parametrize("load", [read_camera_path, lambda path: load_dataset(path).train.cameras])
@given(
    top=st.dictionaries(KEYS, VALUES, max_size=2), frame=st.dictionaries(KEYS, VALUES, max_size=1)
)
def test_any_values_give_cameras_or_an_input_error(put_transforms, load, top, frame):
    warnings.simplefilter("ignore", NgpWarning)
    path = put_transforms("a.png", {"file_path": "b.png"} | frame, **top)
    try:
        assert 1 <= len(load(path)) <= 2
    except InputError as error:
        assert "transforms.json" in str(error)
