import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ngp.errors import InputError
from ngp.geometry import Cameras
from ngp.io.datasets.poses import CONVENTIONS, likelier_convention, parse_pose, to_world_from_camera

EYES = [[4 * np.cos(a), 4 * np.sin(a), 1 + np.sin(3 * a)] for a in np.arange(12) / 2]
RING = Cameras.look_at(
    EYES, [0.2, 0.1, 0.3], [0, 0, 1], width=8, height=6, fov_y_degrees=40
).world_from_camera.numpy()
POSE = RING[1]


def parse(matrix):
    notes = []
    value = matrix.tolist() if isinstance(matrix, np.ndarray) else matrix
    return parse_pose(value, "pose", notes.append), notes


@pytest.mark.parametrize("form", [POSE, POSE[:3], POSE.ravel(), POSE[:3].ravel(), POSE.astype(str)])
def test_every_spelling_gives_the_same_pose(form):
    pose, notes = parse(form)
    assert np.array_equal(pose, POSE)
    assert not notes


@pytest.mark.parametrize(
    "failed", [None, POSE * np.nan, POSE + np.inf, [[None] * 4] * 4, np.diag([0, 0, 0, 1])]
)
def test_a_failed_estimate_is_no_pose(failed):
    assert parse(failed)[0] is None


@pytest.mark.parametrize("scale", [1e-3, 2.5])
def test_a_uniform_scale_is_removed_and_the_position_kept(scale):
    pose, notes = parse(POSE * [scale, scale, scale, 1])
    np.testing.assert_allclose(pose, POSE, atol=1e-12)
    assert "scale" in notes[0]


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        (POSE.T, "transposed"),
        (POSE[:3].T, "3 or 4 rows of 4"),
        (POSE * [1, -1, 1, 1], "mirrored"),
        (POSE * [1, 2, 1, 1], "not a rotation"),
        (POSE * 2, "0 0 0 1"),
        (["1,5"] * 12, "1,5"),
    ],
)
def test_other_matrices_are_refused(matrix, message):
    with pytest.raises(InputError, match=f'"pose".*{message}'):
        parse(matrix)


@pytest.mark.parametrize("convention", CONVENTIONS)
def test_a_mistaken_convention_is_recognised(convention):
    written = RING * [1, -1, -1, 1] if "opengl" in convention else RING
    written = np.linalg.inv(written) if "world_to" in convention else written
    np.testing.assert_allclose(to_world_from_camera(written, convention), RING, atol=1e-12)
    assert likelier_convention(written, "opengl") == (
        convention if convention != "opengl" else None
    )


@pytest.mark.parametrize("n", range(5, 25))
def test_a_rig_that_circles_the_origin_is_not_taken_for_its_inverse(n):
    eyes = np.random.default_rng(n).normal(size=(n, 3))
    eyes *= 4 / np.linalg.norm(eyes, axis=1, keepdims=True)
    rig = Cameras.look_at(eyes, [0, 0, 0], [0, 0, 1], width=8, height=6, fov_y_degrees=40)
    assert likelier_convention(rig.world_from_camera.numpy(), "opengl") == "opencv"


def test_parallel_views_raise_no_suspicion():
    poses = np.stack([np.eye(4)] * 5)
    poses[:, 0, 3] = range(5)
    assert likelier_convention(poses, "opengl") is None


@given(st.integers(0, 15), st.floats())
def test_any_entry_gives_a_rigid_pose_nothing_or_an_input_error(index, number):
    matrix = POSE.copy()
    matrix.flat[index] = number
    try:
        pose, _ = parse(matrix)
    except InputError as error:
        assert '"pose"' in str(error)
    else:
        assert pose is None or len(Cameras(pose, [1, 1, 0, 0], [1, 1])) == 1
