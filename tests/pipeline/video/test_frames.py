import signal

import imageio_ffmpeg
import pytest
import torch

from ngp.errors import InputError
from ngp.geometry import Box, Cameras
from ngp.io import read_image, write_image
from ngp.io.camera_path import write_camera_path
from ngp.mesh import icosphere
from ngp.pipeline.video.camera_paths import camera_path
from ngp.pipeline.video.frames import write_fly_through, write_frames
from ngp.splats import Splats


def looking_from(*eyes, target=(0, 0, 0)):
    return Cameras.look_at(eyes, target, [0, 0, 1], width=41, height=33, fov_y_degrees=40)


def read_frames(folder):
    return torch.stack([read_image(file) for file in sorted(folder.glob("?????.png"))]) / 255


@pytest.mark.parametrize("background", ["white", "black", "transparent"])
def test_frames_are_the_renders_in_order(scene, tmp_path, background):
    cameras = scene.cameras[:3]
    write_frames(scene, cameras, tmp_path, background=background, progress=False)
    assert sorted(file.stem for file in tmp_path.iterdir()) == ["00000", "00001", "00002"]
    rendered = scene.render(cameras, background=background)
    difference = read_frames(tmp_path)[..., : rendered.shape[-1]] - rendered
    assert difference.abs().max() <= 0.51 / 255


def test_a_video_has_every_frame(scene, tmp_path):
    write_frames(scene, scene.cameras[:5], tmp_path / "new" / "a.MP4", progress=False)
    assert imageio_ffmpeg.count_frames_and_secs(str(tmp_path / "new" / "a.MP4"))[0] == 5


def test_depth_has_one_range_so_a_nearer_view_is_brighter(scene, tmp_path):
    cameras = looking_from([3, 0, 1], [6, 0, 2])
    write_frames(scene, cameras, tmp_path, output="depth", background="black", progress=False)
    near, far = read_frames(tmp_path)[..., :3].mean(-1)
    assert near[16, 20] > far[16, 20] + 0.3
    assert far[16, 20] > 0 and far[0, 0] == 0


def test_depth_of_nothing_is_the_background(scene, tmp_path):
    away = looking_from([9, 0, 0], target=[10, 0, 0])
    write_frames(scene, away, tmp_path, output="depth", progress=False)
    assert (read_frames(tmp_path) == 1).all()


def test_normals_can_be_read_back(scene, tmp_path):
    camera = scene.cameras[0]
    write_frames(scene, camera, tmp_path, output="normal", background="transparent", progress=False)
    color, alpha = read_frames(tmp_path).split([3, 1], dim=-1)
    assert 0 < alpha.mean() < 1
    difference = (2 * color - 1) * alpha - scene.render(camera, output="normal")
    assert difference.abs().max() <= 1.02 / 255


def test_a_shorter_render_replaces_all_earlier_frames_and_nothing_else(scene, tmp_path):
    write_frames(scene, scene.cameras[:4], tmp_path, progress=False)
    (tmp_path / "00003.png").rename(tmp_path / "best.png")
    (tmp_path / "00002.txt").write_text("notes")
    write_frames(scene, scene.cameras[:1], tmp_path, progress=False)
    assert {file.name for file in tmp_path.iterdir()} == {"00000.png", "00002.txt", "best.png"}


def test_a_render_that_fails_at_once_keeps_the_earlier_frames(scene, tmp_path):
    write_frames(scene, scene.cameras[:2], tmp_path, progress=False)
    with pytest.raises(InputError):
        write_frames(scene, scene.cameras[:1], tmp_path, output="albedo", progress=False)
    assert len(read_frames(tmp_path)) == 2


@pytest.mark.parametrize("name", ["00000.png", "00007.png"])
def test_the_users_own_numbered_pictures_are_safe(scene, tmp_path, name):
    write_image(tmp_path / name, torch.zeros(2, 2, 3))
    with pytest.raises(InputError, match=f"{name} is not from an earlier render"):
        write_frames(scene, scene.cameras[:1], tmp_path, progress=False)
    assert read_frames(tmp_path).shape == (1, 2, 2, 4)


def test_mixed_sizes_go_to_a_folder_but_not_to_a_video(scene, tmp_path):
    cameras = Cameras.concatenate([scene.cameras[0], scene.cameras[1].resized(10, 8)])
    with pytest.raises(InputError, match="differ in size"):
        write_frames(scene, cameras, tmp_path / "a.mp4")
    write_frames(scene, cameras, tmp_path, progress=False)
    assert read_image(tmp_path / "00001.png").shape == (8, 10, 4)


def test_earlier_frames_outlive_a_render_that_is_stopped(scene, tmp_path, monkeypatch):
    write_frames(scene, scene.cameras[:3], tmp_path, progress=False)
    before, n_left = {file: file.read_bytes() for file in tmp_path.iterdir()}, iter([1, 0])

    def encode(_):
        if not next(n_left):
            signal.raise_signal(signal.SIGTERM)
        return b"new"

    monkeypatch.setattr("ngp.pipeline.video.frames._encode_frame", encode)
    with pytest.raises(KeyboardInterrupt):
        write_frames(scene, scene.cameras[:2], tmp_path, progress=False)
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


def test_a_frame_over_the_limit_is_refused_before_any_is_drawn(scene, tmp_path):
    cameras = Cameras.concatenate([scene.cameras[0], scene.cameras[1].resized(16385, 8)])
    with pytest.raises(InputError, match="frame 1 is 16385x8"):
        write_frames(scene, cameras, tmp_path / "frames")
    assert not any(tmp_path.iterdir())


def test_a_video_plays_at_the_rate_of_its_path(scene, tmp_path):
    write_camera_path(tmp_path / "path.json", scene.cameras[:3], fps=6)
    cameras = camera_path(scene, tmp_path / "path.json")
    write_frames(scene, cameras, tmp_path / "a.mp4", progress=False)
    frames = imageio_ffmpeg.read_frames(str(tmp_path / "a.mp4"))
    assert next(frames)["fps"] == 6 and len(list(frames)) == 3


def test_a_fly_through_replaces_a_file_only_when_told_to(scene, tmp_path):
    (video := tmp_path / "orbit.mp4").write_bytes(b"mine")
    assert write_fly_through(scene, tmp_path) is None and video.read_bytes() == b"mine"
    assert write_fly_through(scene, str(tmp_path), overwrite=True, progress=False) == video
    assert imageio_ffmpeg.count_frames_and_secs(str(video))[0] == 120


@pytest.mark.parametrize("output", ["color", "depth", "normal"])
def test_splats_of_the_sphere_look_as_its_field_does_and_are_cropped_alike(scene, tmp_path, output):
    points = icosphere(4).vertices
    splats = Splats.from_points(points, (points + 1) / 2, 0.03)
    upper_half = scene.cropped(Box.between([-2, -2, 0], [2, 2, 2]))
    options = {"output": output, "background": "transparent", "progress": False}
    write_frames(upper_half, looking_from([0, -4, 0]), tmp_path / "a.png", splats=splats, **options)
    picture = read_image(tmp_path / "a.png") / 255
    assert picture[8:15, 17:24, 3].min() > 0.9 and not picture[20:, :, 3].any()
    if output == "depth":
        assert picture[14, 20, :3].sum() > picture[8, 20, :3].sum() + 0.3
    else:  # The sphere's colours are its normals.
        middle = picture[9:15, 18:23, :3].mean(dim=(0, 1))
        assert middle.tolist() == pytest.approx([0.5, 0.03, 0.65], abs=0.08)
