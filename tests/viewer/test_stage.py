import math

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from ngp.viewer.stage import Viewpoint, trajectory


def around_origin(yaw, pitch, distance=3.0):
    rotation = Rotation.from_euler("ZX", [yaw, pitch - 90], degrees=True)
    return Viewpoint.of(rotation, -rotation.apply([0, 0, distance]), 0.7, distance)


def test_a_trajectory_swings_level_around_the_pivot_the_short_way_and_meets_its_keyframes():
    keyframes = [around_origin(100, 0), around_origin(-140, -40), around_origin(-30, -90)]
    frames = trajectory(keyframes, 20)
    assert len(frames) == 41 and frames[::20] == keyframes
    for frame in frames:
        assert math.hypot(*frame.position) == pytest.approx(3)
        assert frame.rotation.apply([1, 0, 0])[2] == pytest.approx(0, abs=1e-12)
    steps = np.linalg.norm(np.diff([frame.position for frame in frames], axis=0), axis=1)
    assert steps.max() < 3 * math.radians(8)


def test_a_keyframe_given_twice_is_a_pause():
    held = around_origin(50, -10, distance=2.0)
    frames = trajectory([around_origin(0, 0), held, held, around_origin(90, 0)], 4)
    assert np.allclose([frame.position for frame in frames[4:9]], held.position)
