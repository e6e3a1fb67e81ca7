import json

import numpy as np
import pytest

from ngp.errors import InputError, NgpWarning
from ngp.io import load_dataset

# The camera stands at (1, 2, 3). Its x is the world's y, and its y the world's -x.
POSE = {"rotation": ["0", "-1", "0", "1", "0", "0", "0", "0", "1"], "center": ["1", "2", "3"]}
BROWN = {"distortionParams": ["0.04", "0", "0.01", "0.02", "-0.01"], "width": "8", "height": "6"}
OFFSET = {"principalPoint": ["0.2", "-0.3"]}
NEWEST = OFFSET | {"type": "pinhole", "distortionType": "brown"}
NEWEST |= {"focalLength": "45", "sensorWidth": "36", "pixelRatio": "1"}


@pytest.fixture
def load(tmp_path, put_image):
    put_image("a.png")

    def write_and_load(version, lens, **view):
        document = {
            "version": version.split("."),
            "views": [{"poseId": "7", "intrinsicId": "5", "path": "a.png"} | view],
            "intrinsics": [{"intrinsicId": "5", "type": "brown"} | BROWN | lens],
            "poses": [{"poseId": "7", "pose": {"transform": POSE}}],
        }
        (tmp_path / "cameras.sfm").write_text(json.dumps(document))
        return load_dataset(tmp_path).train

    return write_and_load


@pytest.mark.parametrize(
    ("version", "lens"),
    [
        ("1.0.0", {"pxFocalLength": "10", "principalPoint": ["4.2", "2.7"]}),
        ("1.2.1", OFFSET | {"pxFocalLength": ["10", "10"]}),
        ("1.2.11", NEWEST),
    ],
)
def test_every_version_projects_as_browns_model_does(load, version, lens):
    x, y = 0.3, -0.2
    r2 = x * x + y * y
    radial = 1 + 0.04 * r2 + 0.01 * r2**3
    bent_x = x * radial + 2 * 0.02 * x * y - 0.01 * (r2 + 2 * x * x)
    bent_y = y * radial + 0.02 * (r2 + 2 * y * y) - 2 * 0.01 * x * y
    pixel, _ = load(version, lens).cameras.project(np.array([[1 - y, 2 + x, 4]]))
    assert pixel[0, 0].tolist() == pytest.approx([4.7 + 10 * bent_x, 3.2 + 10 * bent_y])


@pytest.mark.parametrize(
    ("lens", "view", "message"),
    [
        ({"type": "equidistant_r3"}, {}, "equidistant_r3 lenses are not supported"),
        ({"undistortionType": "3deanamorphic4"}, {}, "3deanamorphic4 lenses"),
        ({"pixelRatio": "2"}, {}, "pixelRatio"),
        ({"distortionParams": ["0"]}, {}, "not as Meshroom writes it"),
        ({}, {"intrinsicId": "6"}, "lacks '6'"),
        ({}, {"isPoseIndependant": "false"}, "rigs"),
    ],
)
def test_what_cannot_be_read_is_named(load, lens, view, message):
    with pytest.raises(InputError, match=f"cameras.sfm.*{message}"):
        load("1.2.11", NEWEST | lens, **view)


def test_the_cameras_of_a_real_file_face_one_point(shared_data, tmp_path, put_image):
    text = (shared_data / "files/poses/meshroom_cameras.sfm").read_text()
    (tmp_path / "cameras.sfm").write_text(text)
    for view in json.loads(text)["views"]:
        put_image(view["path"], (8, 8))
    with pytest.warns(NgpWarning, match="dropped frames|scaled the intrinsics"):
        cameras = load_dataset(tmp_path).train.cameras
    centers, axes = cameras.centers.numpy(), cameras.world_from_camera[:, :3, 2].numpy()
    across = np.eye(3) - axes[:, :, None] * axes[:, None]
    focus = np.linalg.solve(across.sum(0), (across @ centers[..., None]).sum(0))
    pixels, depths = cameras.project(focus.T)
    assert len(cameras) == 91 and (depths > 0).all()
    # A degree is 0.19 of these pixels. Any other reading of the axes is off by tens of degrees.
    assert (pixels - 4).abs().median() < 0.19
