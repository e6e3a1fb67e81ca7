import subprocess
import sys

import numpy as np
import pytest
import torch
from torch.nn.functional import avg_pool2d

from ngp.errors import InputError
from ngp.io import VideoWriter, load_dataset
from ngp.io.datasets.capture import find_capture
from ngp.io.datasets.layouts import NeedsPosesError
from ngp.io.video import reader as video_frames
from ngp.io.video.reader import choose_frames, read_frames
from ngp.io.video.writer import ffmpeg_program


def test_the_sharp_frame_of_each_stretch_is_chosen(tmp_path, monkeypatch):
    monkeypatch.setattr(video_frames, "_FEWEST_FRAMES", 4)
    sharp = torch.rand(1, 48, 64)
    shaken = avg_pool2d(sharp, (1, 3), 1, (0, 1))
    with VideoWriter(tmp_path / "a.mp4") as video:
        for i in range(20):
            video.write((sharp if i % 5 == 2 else shaken).permute(1, 2, 0))
    assert choose_frames(tmp_path / "a.mp4") == [2, 7, 12, 17]


def test_a_quick_turn_past_faint_things_leaves_no_gap(tmp_path, monkeypatch):
    monkeypatch.setattr(video_frames, "_FEWEST_FRAMES", 4)
    wall = avg_pool2d(torch.rand(1, 66, 500, generator=torch.Generator().manual_seed(0)), 3, 1)
    floor = torch.linspace(0, 0.7, 64)[:, None]  # which looks the same in every direction
    offsets = [0] * 30 + list(range(0, 360, 4))
    with VideoWriter(tmp_path / "a.mp4") as video:
        for x in offsets:
            video.write((floor + 0.3 * wall[..., x : x + 128]).permute(1, 2, 0))
    chosen = np.take(offsets, choose_frames(tmp_path / "a.mp4"))
    assert np.diff(chosen).max() <= 128 / 8 and (chosen == 0).sum() < 10


def test_frames_of_a_phone_held_upright_come_out_upright(tmp_path):
    with VideoWriter(tmp_path / "a.mp4") as video:
        for i in range(300):
            video.write(torch.cat([torch.full((16, 16, 1), i / 300), torch.ones(16, 16, 1)], dim=1))
    name = "é.mov" if sys.platform == "win32" else "b:é.mov"  # ffmpeg takes b: for a protocol.
    turn = ["-v", "error", "-display_rotation", "-90", "-i", "a.mp4", "-c", "copy", name]
    subprocess.run([ffmpeg_program(), *turn[:-1], f"file:{turn[-1]}"], cwd=tmp_path, check=True)
    frames = np.stack(list(read_frames(tmp_path / turn[-1], list(range(1, 300)), 100)))
    assert frames.shape == (299, 32, 16, 3) and frames[:, 24].min() > 240
    assert frames[:, 4, 8, 1] == pytest.approx(np.arange(1, 300) * 255 / 300, abs=5)


def encode(path, source, *options):
    inputs = ["-f", "lavfi", "-i", source]
    subprocess.run([ffmpeg_program(), "-v", "error", *inputs, *options, path], check=True)
    return path


HLG, PQ, WIDE = "t=arib-std-b67:npl=203", "t=smpte2084:npl=203", "t=iec61966-2-1"


@pytest.mark.parametrize(
    ("transfer", "lost"),
    [
        (HLG, ""),
        (HLG, "color_primaries"),
        (HLG, "color_trc"),
        (PQ, "color_primaries colorspace"),
        (WIDE, ""),
    ],
)
def test_hdr_video_keeps_its_colours_whichever_tags_it_has_lost(tmp_path, transfer, lost):
    filters = f"zscale=tin=iec61966-2-1:pin=bt709:{transfer}:p=bt2020:m=bt2020nc,format=yuv420p10le"
    filters += "".join(f",setparams={tag}=unknown" for tag in lost.split())
    options = "-frames:v", "2", "-vf", filters, "-c:v", "libx264"
    video = encode(tmp_path / "a.mov", "color=0xC82828:32x32,format=gbrp", *options)
    (frame,) = read_frames(video, [0], 32)
    assert frame.getpixel((9, 9)) == pytest.approx((200, 40, 40), abs=6)


@pytest.mark.parametrize(("size", "matrix"), [("1280x16", "bt709"), ("720x16", "bt601")])
def test_untagged_video_has_the_colours_of_its_size(tmp_path, size, matrix):
    filters = f"scale=out_color_matrix={matrix},format=yuv420p,setparams=colorspace=unknown"
    options = "-frames:v", "1", "-vf", filters
    video = encode(tmp_path / "a.mp4", f"color=0x28C828:{size},format=gbrp", *options)
    (frame,) = read_frames(video, [0], 2048)
    assert frame.getpixel((9, 9)) == pytest.approx((40, 200, 40), abs=4)


@pytest.mark.parametrize("flag", ["-flags +ildct+ilme", "-vf setfield=prog"], ids=["told", "lost"])
def test_interlaced_video_is_not_combed(tmp_path, flag):
    stripes = "color=s=96x64:r=50:d=1.6,geq=lum='128+90*sin((X+3*N)/5)':cb=128:cr=128"
    video = encode(tmp_path / "a.mts", f"{stripes},interlace=lowpass=0", "-crf", "5", *flag.split())
    (frame,) = read_frames(video, [5], 96)
    assert np.abs(np.diff(np.float32(frame), axis=0)).mean() < 3  # Combed rows differ by 40.


@pytest.mark.parametrize(
    ("name", "container"), [("a.ts", "mpegts"), ("a.insv", "mp4"), ("a", "avi"), ("a.bin", "mp4")]
)
def test_a_video_is_known_by_its_content(tmp_path, name, container):
    video = encode(tmp_path / name, "testsrc=s=32x32:d=0.2", "-f", container)
    (tmp_path / "notes.txt").write_text("ffmpeg would show these lines as a video.\n" * 99)
    encode(tmp_path / "cover", "testsrc=s=32x32", "-frames:v", "1", "-f", "image2", "-c:v", "png")
    assert find_capture(video) == find_capture(tmp_path) == [video]
    with pytest.raises(NeedsPosesError):
        load_dataset(video)


def test_an_iphones_dolby_vision_is_read(shared_data):
    (frame,) = read_frames(shared_data / "files/phone/dolbyVision-hdr.MOV", [0], 64)
    assert max(frame.size) == 64 and np.std(frame) > 20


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
        ("a/1.jpg a/2.jpg b/c/1.jpg masks/1.png a/thumbs/1.jpg", "a/1.jpg a/2.jpg b/c/1.jpg"),
        ("a/1.jpg old/poses.json old/images/1.jpg", "a/1.jpg"),
        ("1.jpg 2.jpg 3.jpg 1.jpg.mask.png 2_mask.jpg 3_depth.png", "1.jpg 2.jpg 3.jpg"),
        ("mask_1.jpg mask_2.jpg stand.jpg", "mask_1.jpg mask_2.jpg stand.jpg"),
        ("PRIVATE/AVCHD/BDMV/STREAM/0.MTS", "PRIVATE/AVCHD/BDMV/STREAM/0.MTS"),
    ],
)
def test_a_capture_is_one_file_for_each_shot_in_order(tmp_path, files, found):
    for name in files.split():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    assert find_capture(tmp_path) == [tmp_path / name for name in found.split()]
