import os

import imageio_ffmpeg
import numpy as np
import pytest
import torch

from ngp.errors import InputError
from ngp.io import VideoWriter


def play(path):
    info, *frames = imageio_ffmpeg.read_frames(path)
    return info, np.frombuffer(b"".join(frames), np.uint8).reshape(-1, *info["size"][::-1], 3)


@pytest.mark.parametrize(("width", "height"), [(32, 20), (33, 19), (1, 1)])
def test_frames_come_back_in_order_and_in_colour(tmp_path, width, height):
    frames = [[1, 0, 0], [0.2, 0.6, 0.4], [0.5], [0, 0, 1, 0.5]]
    shown = np.array([[1, 0, 0], [0.2, 0.6, 0.4], [0.5, 0.5, 0.5], [0.5, 0.5, 1]])
    with VideoWriter(tmp_path / "a b.mp4", fps=24) as video:
        for color in frames:
            video.write(torch.tensor(color).float().expand(height, width, -1))
    info, played = play(tmp_path / "a b.mp4")
    assert (info["fps"], info["size"]) == (24, (width + width % 2, height + height % 2))
    # A wrong colour matrix would be off by 20 levels or more; the codec loses a few.
    assert np.abs(played - 255 * shown[:, None, None]).max() < 6


def test_a_failure_keeps_the_old_video(tmp_path):
    path = tmp_path / "a.mp4"
    path.write_bytes(b"old")
    with pytest.raises(InputError, match="6x8, but the first was 8x6"), VideoWriter(path) as video:
        video.write(torch.zeros(6, 8, 3))
        video.write(torch.zeros(8, 6, 3))
    assert path.read_bytes() == b"old"
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("side", [2, 512], ids=["at the end", "while writing"])
def test_an_encoder_that_gives_up_is_quoted(tmp_path, monkeypatch, side):
    ffmpeg, start = tmp_path / "ffmpeg.bat", "@echo off" if os.name == "nt" else "#!/bin/sh"
    ffmpeg.write_text(f"{start}\necho No space left >&2\nexit 1\n")
    ffmpeg.chmod(0o755)
    monkeypatch.setattr(imageio_ffmpeg, "get_ffmpeg_exe", lambda: str(ffmpeg))
    with (
        pytest.raises(InputError, match="a.mp4.*No space left"),
        VideoWriter(tmp_path / "a.mp4") as video,
    ):
        video.write(torch.zeros(side, side, 3))
    assert list(tmp_path.iterdir()) == [ffmpeg]


def test_a_video_needs_a_frame(tmp_path):
    with pytest.raises(InputError, match="at least one frame"), VideoWriter(tmp_path / "a.mp4"):
        pass
