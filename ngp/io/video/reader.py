"""Picking the sharp frames of a video."""

import math
import os
import re
import subprocess
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from PIL import Image

from ngp.errors import InputError, NgpWarning
from ngp.io.video.writer import ffmpeg_program

_PROBE_SIDE = 480
_MOTION_SHRINK = 8
# How much a thumbnail changes between two chosen frames, in its own standard deviations.
_CHANGE_PER_CHOICE = 1.0
_FLOW_PER_CHOICE = 0.06  # How far things move between them, of the picture's longer side.
_FLOW_SIDE, _FLOW_TILE, _FLOW_STEP = 128, 32, 3  # pixels
_FEWEST_FRAMES, _MOST_FRAMES = 60, 1000
_N_PROBED_FRAMES = 30
# ffmpeg also makes video of text, of single pictures, and of lists that name other files.
_NOT_FOOTAGE = re.compile(r"tty|bin|xbin|adf|idf|image2|\w+_pipe|hls|dash|concat|imf|ico")
_PQ, _HLG = "smpte2084", "arib-std-b67"
_HDR_TO_SRGB = (
    "zscale=t=linear:npl=203,format=gbrpf32le,zscale=p=bt709,tonemap=mobius:param=0.7:desat=0,"
    "zscale=t=iec61966-2-1"
)
# Players show the levels of other video as they are, which is to take them for sRGB's.
_WIDE_GAMUT_TO_SRGB = "zscale=tin=iec61966-2-1:t=iec61966-2-1:p=bt709,format=gbrp"
_WIDE_GAMUTS = ("bt2020", "smpte431", "smpte432")


def has_video(file: Path) -> bool:
    """Whether ffmpeg finds footage in `file`, whatever it is called."""
    described = _describe(file)
    container = re.search(r"^Input #0, (\w+)", described, re.MULTILINE)
    streams = re.findall(r"^ *Stream #0.*: Video: .*", described, re.MULTILINE)
    has_moving = any("(attached pic)" not in stream for stream in streams)
    return bool(container and has_moving and not _NOT_FOOTAGE.fullmatch(container[1]))


def choose_frames(video: Path) -> list[int]:
    """The number of the sharpest frame in each of some stretches of the video.

    Stretches are short where the picture moves or changes fast, so a pause costs few frames and a
    quick turn leaves no gap.
    """
    sharpness, changes, moves, previous, flow = [], [], [], None, _Flow()
    for frame in _decode(video, [*_deinterlacing(_probe(video)), _shrink_to(_PROBE_SIDE)]):
        grey = frame.convert("L")
        sharpness.append(_sharpness(np.asarray(grey, np.float32)))
        small = np.asarray(grey.reduce(_MOTION_SHRINK), np.float32)
        small = (small - small.mean()) / (small.std() + 1)
        change = 0.0 if previous is None else float(np.abs(small - previous).mean())
        changes.append(change / _CHANGE_PER_CHOICE)
        moves.append(flow.advance(grey) / _FLOW_PER_CHOICE)
        previous = small
    wanted = np.clip(max(sum(changes), sum(moves)), _FEWEST_FRAMES, _MOST_FRAMES)
    # Time counts too, since a plain wall passes without changing the picture.
    steps = np.add(changes, moves)
    travelled = np.cumsum(steps + steps.mean() / 4 + 1e-9)
    stretches = np.ceil(travelled / travelled[-1] * math.floor(wanted))
    by_stretch = np.lexsort((np.negative(sharpness), stretches))
    return by_stretch[np.unique(stretches[by_stretch], return_index=True)[1]].tolist()


def read_frames(video: Path, numbers: list[int], longest_side: int) -> Iterator[Image.Image]:
    """The frames with the ascending `numbers`, upright, and shrunk to fit `longest_side`."""

    def any_of(part: list[int]) -> str:  # A tree, as ffmpeg limits an expression's depth.
        if len(part) == 1:
            return f"eq(n,{part[0]})"
        return f"({any_of(part[::2])}+{any_of(part[1::2])})"

    probed, select = _probe(video), f"select='{any_of(numbers)}'"
    filters = [*_deinterlacing(probed), select, *_to_srgb(video, probed), _shrink_to(longest_side)]
    return _decode(video, filters)


def _input(video: Path) -> list[str]:
    """The start of a command. No file may make ffmpeg reach for the network."""
    source = ["-protocol_whitelist", "file", "-i", f"file:{os.path.abspath(video)}"]
    return [ffmpeg_program(), "-nostdin", "-hide_banner", *source]


def _describe(video: Path, *output: str) -> str:
    done = subprocess.run([*_input(video), *output], capture_output=True, check=False)
    return done.stderr.decode(errors="replace")


def _probe(video: Path) -> str:
    """What ffmpeg says of the stream, of its first frames, and of combing in them."""
    first = ["-map", "0:V:0", "-frames:v", str(_N_PROBED_FRAMES)]
    return _describe(video, *first, "-vf", "showinfo=checksum=0,idet", "-f", "null", "-")


def _deinterlacing(probed: str) -> list[str]:
    """A filter if the frames are flagged as interlaced, or have lost that flag but are combed."""
    if re.search(r" i:[TB] ", probed):
        return ["bwdif=mode=send_frame:deint=interlaced"]
    counts = re.findall(r"Multi frame detection: TFF: *(\d+) BFF: *(\d+)", probed)
    for parity, count in zip(("tff", "bff"), counts[-1], strict=True) if counts else ():
        if int(count) >= 0.9 * _N_PROBED_FRAMES:
            return [f"bwdif=mode=send_frame:parity={parity}"]
    return []


def _to_srgb(video: Path, probed: str) -> list[str]:
    """Filters for the stream's colours. Missing tags get the values that go with the others."""
    tags = re.search(r"color_space:(\S+) color_primaries:(\S+) color_trc:(\S+)", probed)
    size = re.search(r" s:(\d+)x(\d+) ", probed)
    if not tags or not size:
        return []
    matrix, primaries, transfer = (
        "" if tag in ("unknown", "reserved") else tag for tag in tags.groups()
    )
    if re.search(r"DOVI configuration record:.* profile: 5,", probed):
        raise InputError(
            f"{video} is Dolby Vision of profile 5, whose colours ffmpeg cannot convert. Export it "
            "as HLG, HDR10 or SDR."
        )
    transfer = transfer or _untagged_transfer(probed, "bt2020" in matrix + primaries)
    is_hdr = transfer in (_PQ, _HLG)
    primaries = primaries or ("bt2020" if is_hdr or "bt2020" in matrix else "")
    short, long = sorted(map(int, size.groups()))
    if not matrix and primaries == "bt2020":
        matrix = "bt2020nc"
    elif not matrix:
        is_hd = primaries == "bt709" or primaries in _WIDE_GAMUTS or long >= 1280 or short > 576
        matrix = "bt709" if is_hd else "smpte170m"
    tagged = f"setparams=colorspace={matrix}"
    if is_hdr:
        return [f"{tagged}:color_primaries={primaries}:color_trc={transfer}", _HDR_TO_SRGB]
    if primaries in _WIDE_GAMUTS:
        return [f"{tagged}:color_primaries={primaries}", _WIDE_GAMUT_TO_SRGB]
    return [tagged]


def _untagged_transfer(probed: str, is_bt2020: bool) -> str:
    """HDR10's metadata goes with PQ. Without it, deep BT.2020 video is a phone's, and so HLG."""
    if re.search(r"compatibility id: 4", probed):
        return _HLG
    if re.search(r"Mastering display|Content light level|compatibility id: 1", probed, re.I):
        return _PQ
    return _HLG if is_bt2020 and re.search(r" fmt:\w+p1[026]", probed) else ""


def _shrink_to(side: int) -> str:
    """A filter that also makes pixels square."""
    factor = f"min(1,{side}/max(iw*sar,ih))"
    return f"scale='max(1,iw*sar*{factor})':'max(1,ih*{factor})':flags=area+accurate_rnd"


class _Flow:
    """How far things move in a video, by phase correlation of tiles with those of a key frame.

    The key frame is kept until they have moved some pixels, so slow motion adds up and a tremor
    does not.
    """

    def __init__(self) -> None:
        self.key: NDArray[np.complex128] | None = None

    def advance(self, grey: Image.Image) -> float:
        """The motion up to this frame that is not yet counted, of the picture's longer side."""
        width, height = (max(_FLOW_TILE, n * _FLOW_SIDE // max(grey.size)) for n in grey.size)
        small = np.asarray(grey.resize((width, height), Image.Resampling.BOX), np.float32)
        tiles = sliding_window_view(small, (_FLOW_TILE,) * 2)[
            :: _FLOW_TILE // 2, :: _FLOW_TILE // 2
        ]
        tiles = tiles.reshape(-1, _FLOW_TILE, _FLOW_TILE)
        window = np.outer(*[np.hanning(_FLOW_TILE)] * 2)
        spectra = np.fft.rfft2((tiles - tiles.mean(axis=(1, 2), keepdims=True)) * window)
        if self.key is None:
            self.key = spectra
        cross = spectra * self.key.conj()
        peaks = np.fft.irfft2(cross / (np.abs(cross) + 1e-6)).reshape(len(tiles), -1).argmax(axis=1)
        shifts = np.fft.fftfreq(_FLOW_TILE, 1 / _FLOW_TILE)
        distances = np.hypot(shifts[peaks // _FLOW_TILE], shifts[peaks % _FLOW_TILE])
        # Plain tiles correlate only their noise.
        distance = float(np.median(distances[tiles.std(axis=(1, 2)).argsort()[len(tiles) // 2 :]]))
        if distance < _FLOW_STEP:
            return 0.0
        self.key = spectra
        return distance / _FLOW_SIDE


def _sharpness(grey: NDArray[np.float32]) -> float:
    """The energy of second differences along the blurrier axis, as a shake smears only one."""
    return min(float(np.square(np.diff(grey, 2, axis)).sum()) for axis in (0, 1))


def _decode(video: Path, filters: list[str]) -> Iterator[Image.Image]:
    """Every frame once, whatever its time stamp. ffmpeg applies the file's rotation."""
    source = [*_input(video), "-v", "error", "-map", "0:V:0"]
    sink = ["-fps_mode", "passthrough", "-pix_fmt", "rgb24", "-c:v", "ppm", "-f", "image2pipe", "-"]
    command, n_frames = [*source, "-vf", ",".join(filters), *sink], 0
    with tempfile.TemporaryFile() as log:
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log) as process:
            assert process.stdout is not None
            while frame := _next_frame(process.stdout):
                n_frames += 1
                yield frame
        log.seek(0)
        complaints = log.read(4096).decode(errors="replace").strip().splitlines()
    reason = complaints[0].rpartition("] ")[2] if complaints else "it has no frames"
    if not n_frames:
        raise InputError(f"Cannot read the video {video}: {reason}. Copy or export it again.")
    if complaints:
        warnings.warn(f"{video} is damaged, so parts of it may be missing.", NgpWarning, 2)


def _next_frame(stream: IO[bytes]) -> Image.Image | None:
    """A PPM picture is three lines, of which the second is its size, and then its pixels."""
    _, size, end = (stream.readline() for _ in range(3))
    if not end:
        return None
    width, height = map(int, size.split())
    data = stream.read(3 * width * height)
    return (
        Image.frombytes("RGB", (width, height), data) if len(data) == 3 * width * height else None
    )
