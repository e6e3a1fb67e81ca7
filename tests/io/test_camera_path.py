import json

import pytest

from ngp.errors import InputError
from ngp.io import load_dataset, read_camera_path

ENTRY = {"camera_to_world": [1, 0, 0, 5, 0, 1, 0, 6, 0, 0, 1, 7, 0, 0, 0, 1], "fov": 90}
NERFSTUDIO = {"render_width": 8.0, "render_height": 6, "seconds": 1, "camera_path": [ENTRY] * 2}


def load(folder, document):
    (folder / "path.json").write_text(json.dumps(document))
    return read_camera_path(folder / "path.json")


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
        (NERFSTUDIO | {"camera_type": "fisheye"}, "fisheye"),
        (NERFSTUDIO | {"render_height": None}, "render_height"),
        (NERFSTUDIO | {"camera_path": []}, "must list cameras"),
        (NERFSTUDIO | {"camera_path": [ENTRY, ENTRY | {"fov": 180}]}, r"camera_path\[1\].fov"),
        (NERFSTUDIO | {"camera_path": [{"fov": 50}]}, "camera_to_world"),
        ({"path": [{"R": [0, 0, 0, 1]}]}, "instant-ngp"),
    ],
)
def test_errors_name_the_file_and_the_key(tmp_path, document, message):
    with pytest.raises(InputError, match=f"path.json.*{message}"):
        load(tmp_path, document)
