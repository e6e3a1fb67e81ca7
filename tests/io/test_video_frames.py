import subprocess

import numpy as np
import pytest
import torch
from torch.nn.functional import avg_pool2d

from ngp.errors import InputError
from ngp.io import VideoWriter, video_frames
from ngp.io.capture import find_capture
from ngp.io.video import ffmpeg_program
from ngp.io.video_frames import choose_frames, read_frames


def test_the_sharp_frame_of_each_stretch_is_chosen(tmp_path, monkeypatch):
    monkeypatch.setattr(video_frames, "_FEWEST_FRAMES", 4)
    sharp = torch.rand(1, 48, 64)
    shaken = avg_pool2d(sharp, (1, 3), 1, (0, 1))
    with VideoWriter(tmp_path / "a.mp4") as video:
        for i in range(20):
            video.write((sharp if i % 5 == 2 else shaken).permute(1, 2, 0))
    assert choose_frames(tmp_path / "a.mp4") == [2, 7, 12, 17]


def test_frames_of_a_phone_held_upright_come_out_upright(tmp_path):
    with VideoWriter(tmp_path / "a.mp4") as video:
        for i in range(300):
            video.write(torch.cat([torch.full((16, 16, 1), i / 300), torch.ones(16, 16, 1)], dim=1))
    turn = ["-v", "error", "-display_rotation", "-90", "-i", "a.mp4", "-c", "copy", "b:é.mov"]
    subprocess.run([ffmpeg_program(), *turn[:-1], f"file:{turn[-1]}"], cwd=tmp_path, check=True)
    frames = np.stack(list(read_frames(tmp_path / turn[-1], list(range(1, 300)), 100)))
    assert frames.shape == (299, 32, 16, 3) and frames[:, 24].min() > 240
    assert frames[:, 4, 8, 1] == pytest.approx(np.arange(1, 300) * 255 / 300, abs=5)


def test_hdr_video_keeps_its_colours(tmp_path):
    to_hlg = "zscale=tin=iec61966-2-1:pin=bt709:t=arib-std-b67:p=bt2020:m=bt2020nc:npl=203"
    source = ["-f", "lavfi", "-i", "color=0xC82828:32x32,format=gbrp", "-frames:v", "2"]
    sink = ["-vf", f"{to_hlg},format=yuv420p10le", "-c:v", "libx264", tmp_path / "a.mov"]
    subprocess.run([ffmpeg_program(), "-v", "error", *source, *sink], check=True)
    (frame,) = read_frames(tmp_path / "a.mov", [0], 32)
    assert frame.getpixel((9, 9)) == pytest.approx((200, 40, 40), abs=6)


def test_a_file_that_is_no_video_is_refused(tmp_path):
    (tmp_path / "a.mp4").write_bytes(b"\0\0\0\x18ftypmp42")
    with pytest.raises(InputError, match="Cannot read the video .*a.mp4"):
        choose_frames(tmp_path / "a.mp4")


@pytest.mark.parametrize(
    ("files", "found"),
    [
        ("10.JPG 2.JPG 2.CR2 3.heic 3.MOV ._2.JPG K.txt", "2.JPG 3.heic 10.JPG"),
        ("walk.mp4 thumbnail.jpg", "walk.mp4"),
        (
            "images/a/1.png images/b/1.png images/b/2.png",
            "images/a/1.png images/b/1.png images/b/2.png",
        ),
        ("notes.txt", ""),
    ],
)
def test_a_capture_is_one_file_for_each_shot_in_order(tmp_path, files, found):
    for name in files.split():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    assert find_capture(tmp_path) == [tmp_path / name for name in found.split()]
