import math

import pytest

from ngp.errors import InputError
from ngp.io.datasets.calibration import read_calibration
from ngp.io.images.codec import ImageHeader


def calibrate(top, frame=None, size=(8, 6), orientation=1):
    notes = []
    header = ImageHeader(size, orientation, None)
    return read_calibration(top, frame or {}, header, notes.append), " ".join(notes)


@pytest.mark.parametrize(
    ("top", "frame", "intrinsics"),
    [
        ({"camera_angle_x": math.pi / 2}, {}, (4, 4, 4, 3)),
        ({"y_fov": 90}, {}, (3, 3, 4, 3)),
        ({"fl_x": 9, "camera_angle_x": 1, "fl_y": "7", "cx": 3.5, "cy": 2}, {}, (9, 7, 3.5, 2)),
        ({"fl_x": 9, "cx": 5}, {"cx": 3}, (9, 9, 3, 3)),
        ({"fl_x": 9}, {"camera_angle_x": math.pi / 2}, (4, 4, 4, 3)),
        ({"fl_y": 7}, {"fl_x": 9}, (9, 7, 4, 3)),
        ({"fl_x": 10, "fl_y": 11}, {"fl_x": 20}, (20, 22, 4, 3)),
        ({"fl_x": 20, "cx": 7, "w": 16}, {}, (10, 10, 3.5, 3)),
    ],
)
def test_intrinsics(top, frame, intrinsics):
    assert calibrate(top, frame)[0].intrinsics == pytest.approx(intrinsics)


def test_an_override_is_reported_only_if_it_differs():
    assert "differ" in calibrate({"fl_x": 9}, {"fl_x": 8})[1]
    assert calibrate({"fl_x": 9}, {"fl_x": 9.0})[1] == ""


def test_a_principal_point_in_fractions_is_reported():
    assert '"cx"' in calibrate({"fl_x": 9, "cx": 0.5, "cy": 0.5})[1]


def test_lens_keys_and_their_list_agree():
    keys = {"k1": 1, "k2": 2, "k3": 3, "k4": 4, "p1": 5, "p2": 6, "is_fisheye": False}
    for lens in (keys, {"distortion_params": [1, 2, 3, 4, 5, 6]}):
        assert calibrate({"fl_x": 9} | lens, {"k2": 0})[0].distortion == (1, 0, 3, 4, 5, 6)


@pytest.mark.parametrize("size", [(200, 133), (200, 134)])
def test_reduced_images_scale_each_axis(size):
    calibration, notes = calibrate({"fl_x": 900, "cx": 410, "w": 800, "h": 533}, size=size)
    assert calibration.size == size
    assert calibration.intrinsics == pytest.approx((225, 900 * size[1] / 533, 102.5, size[1] / 2))
    assert "scaled" in notes


@pytest.mark.parametrize(
    ("stored", "orientation", "declared", "upright", "note"),
    [
        ((8, 6), 6, (8, 6), False, None),
        ((8, 6), 6, (6, 8), True, "applied"),
        ((8, 6), 8, (12, 16), True, "applied"),
        ((8, 6), 3, (8, 6), False, "cannot tell"),
        ((8, 8), 6, (8, 8), False, "cannot tell"),
        ((8, 6), 6, (), False, "cannot tell"),
    ],
)
def test_exif_rotation_follows_the_declared_size(stored, orientation, declared, upright, note):
    top = {"fl_x": 9} | dict(zip("wh", declared, strict=False))
    calibration, notes = calibrate(top, size=stored, orientation=orientation)
    assert calibration.upright == upright
    assert calibration.size == (stored[::-1] if upright else stored)
    assert note in notes if note else not notes


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({}, "fl_x.*camera_angle_x"),
        ({"camera_angle_x": 40}, "in degrees"),
        ({"fl_x": -5}, "positive"),
        ({"fl_x": 9, "w": 6, "h": 8}, "is 8x6, but .* is 6x8"),
        ({"fl_x": 9, "w": 32, "h": 18}, "is 32x18"),
        ({"fl_x": 9, "w": 4, "h": 3}, "is 4x3"),
        ({"fl_x": 9, "camera_model": "FISHEYE624"}, "FISHEYE624"),
        ({"fl_x": 9, "camera_model": "FULL_OPENCV", "k4": 0.1}, "FULL_OPENCV"),
        ({"latlong": True}, "panoramic"),
        ({"fl_x": 9, "distortion_params": [0.1, 0, 0, 0, 0]}, "k1, k2, k3, k4, p1, p2"),
    ],
)
def test_refusals_name_their_cause(keys, message):
    with pytest.raises(InputError, match=message):
        calibrate(keys)


@pytest.mark.parametrize("flag", [{"is_fisheye": True}, {"camera_model": "OPENCV_FISHEYE"}])
def test_a_fisheye_keeps_all_its_terms_and_may_see_over_180_degrees(flag):
    lens = {"x_fov": 200, "k1": 0.1, "k3": 0.3, "k4": 0.4, "p1": 0, "p2": 0}
    calibration, _ = calibrate(lens | flag)
    assert calibration.fisheye and calibration.distortion == (0.1, 0, 0.3, 0.4, 0, 0)
    assert calibration.intrinsics[0] == pytest.approx(4 / math.radians(100))
