"""Niantic's SPZ: each attribute in a few bytes, compressed. Version 3 is written, 2 to 4 are read.

Its axes are right, up, back, where those of a PLY file count as right, down, forward. So y and z
change sign on the way in and out, as they do in Niantic's converter.
"""

import math
import struct
import warnings
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from ngp.errors import InputError, NgpWarning
from ngp.io.files.limits import MAX_SPLATS, check_count, check_expansion
from ngp.splats import Splats
from ngp.splats.splats import MAX_DEGREE

_Bytes = NDArray[np.uint8]

MAGIC, GZIP_MAGIC = b"NGSP", b"\x1f\x8b"
_HEADER = struct.Struct("<4sIIBBBB")
_GZIP = 16 + zlib.MAX_WBITS
_ANTIALIASED, _EXTENDED = 1, 2
_MOST_EXTENSION_BYTES = 1 << 24
_MEMORY_PER_BYTE = 8  # the byte, the float that it becomes, and temporaries

# What a half turn about x does to a position, to a quaternion (x, y, z, w), and to each harmonic.
FLIP_AXES, _FLIP_ROTATION = np.array([1, -1, -1], "f4"), np.array([1, -1, -1, 1], "f4")
_FLIP_HARMONICS = np.array([-1, -1, 1, -1, 1, 1, -1, 1, -1, 1, -1, -1, 1, -1, 1], "f4")[:, None]

_LARGEST_POSITION = 2**23 - 1
_USUAL_FRACTIONAL_BITS, _MOST_FRACTIONAL_BITS = 12, 23
_STEPS_PER_SIZE = 8  # of a position, within the size of all but the smallest tenth of the splats
_LOG_SCALES = -10, 255 / 16 - 10
LARGEST_SIZE = math.exp(_LOG_SCALES[1])
_COLOR_SCALE = 0.15
_OTHERS = np.array([[1, 2, 3], [0, 2, 3], [0, 1, 3], [0, 1, 2]])  # than a quaternion's largest
_SHIFTS = np.array([20, 10, 0], np.uint32)

# Harmonics are most of a file. They get the finest of these steps, in 128ths, that keeps it within
# so many bytes a splat, or within the size under which nobody minds.
_HARMONIC_STEPS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 64)
_BYTES_PER_SPLAT, _SMALL_FILE_BYTES = 29, 4e6
_N_SAMPLED = 20_000  # splats, to tell how well a step compresses

# The shares of splats that may be out of the format's range, before a warning and an error.
_FEW, _MOST = 0.01, 0.5


class _Header(NamedTuple):
    magic: bytes
    version: int
    n_splats: int
    degree: int
    fractional_bits: int
    flags: int
    n_streams: int

    @property
    def widths(self) -> list[int]:
        """Bytes a splat of positions, alphas, colours, scales, rotations and harmonics."""
        return [9, 1, 3, 3, 3 if self.version == 2 else 4, 3 * ((self.degree + 1) ** 2 - 1)]


def decode(data: bytes, path: Path) -> Splats:
    try:
        header, streams = (_unzstd if data.startswith(MAGIC) else _gunzip)(data, path)
    except (EOFError, struct.error, zlib.error):
        raise InputError(f"{path} is cut off or damaged. Copy or export it again.") from None
    for lacking, what in [
        (header.degree > MAX_DEGREE, f"harmonics of degree {header.degree}"),
        (header.flags & _ANTIALIASED, "the antialiasing that it was trained with"),
        (header.flags & _EXTENDED, "its extensions, which may name other axes"),
    ]:
        if lacking:
            warnings.warn(f"{path} is read without {what}.", NgpWarning, stacklevel=3)

    positions, alphas, colors, scales, rotations, rest = (
        np.frombuffer(stream, np.uint8).reshape(header.n_splats, width)
        for stream, width in zip(streams, header.widths, strict=True)
    )
    fixed = np.pad(positions.reshape(-1, 3, 3), [(0, 0), (0, 0), (1, 0)]).view("<i4")[..., 0] >> 8
    opacities = alphas[:, 0].astype(np.float32).clip(0.25, 254.75) / 255  # A logit must be finite.
    n_rest = min(header.widths[-1] // 3, len(_FLIP_HARMONICS))
    harmonics = np.empty((header.n_splats, 1 + n_rest, 3), np.float32)
    harmonics[:, 0] = (colors / np.float32(255) - 0.5) / _COLOR_SCALE
    harmonics[:, 1:] = rest[:, : 3 * n_rest].reshape(header.n_splats, n_rest, 3)
    harmonics[:, 1:] -= 128
    harmonics[:, 1:] *= _FLIP_HARMONICS[:n_rest] / 128
    arrays = (
        fixed.astype(np.float32) * FLIP_AXES * 0.5**header.fractional_bits,
        scales / np.float32(16) + _LOG_SCALES[0],
        np.roll(_unpack_rotations(rotations) * _FLIP_ROTATION, 1, axis=1),
        np.log(opacities / (1 - opacities)),
        harmonics,
    )
    return Splats(*map(torch.from_numpy, arrays))


def encode(splats: Splats, path: object) -> bytes:
    bits = check_range(splats, path)
    fixed = np.rint(splats.positions.double().numpy() * FLIP_AXES * 2.0**bits).astype("<i4", "C")
    harmonics = splats.harmonics.float().numpy()
    header = _Header(MAGIC, 3, len(splats), splats.degree, bits, 0, 0)
    streams = [
        fixed.view(np.uint8).reshape(-1, 4)[:, :3],
        _to_bytes(255 * splats.opacities.float().numpy()),
        _to_bytes(255 * (_COLOR_SCALE * harmonics[:, 0] + 0.5)),
        _to_bytes(16 * (splats.log_scales.float().numpy() - _LOG_SCALES[0])),
        _pack_rotations(np.roll(splats.rotations.double().numpy(), -1, axis=1) * _FLIP_ROTATION),
    ]
    gzip = _compressor()
    file = gzip.compress(_HEADER.pack(*header))
    for stream in streams:  # Each starts a block, and so gets a code of its own.
        file += gzip.compress(stream.tobytes()) + gzip.flush(zlib.Z_BLOCK)
    budget = max(_BYTES_PER_SPLAT * len(splats), _SMALL_FILE_BYTES) - len(file)
    return file + gzip.compress(_pack_harmonics(harmonics[:, 1:], budget).tobytes()) + gzip.flush()


def check_range(splats: Splats, path: object) -> int:
    """The fractional bits for the positions. Raises `InputError` if the format cannot hold them."""
    log_sizes = splats.log_scales.double().amax(dim=1)
    reach = max(splats.positions.abs().max().item(), 1.0)
    most = min(math.floor(math.log2(_LARGEST_POSITION / reach)), _MOST_FRACTIONAL_BITS)
    small = log_sizes.kthvalue(len(splats) // 10 + 1).values.item() / math.log(2)
    bits = min(most, max(math.ceil(math.log2(_STEPS_PER_SIZE) - small), _USUAL_FRACTIONAL_BITS))
    smallest = max(_LOG_SCALES[0], -(bits + 1) * math.log(2))
    share = ((log_sizes < smallest) | (log_sizes > _LOG_SCALES[1])).double().mean().item()
    cause = (
        f"in a scene that reaches {reach:.3g} from the origin, SPZ holds sizes from "
        f"{math.exp(smallest):.2g} to {LARGEST_SIZE:.0f}, and {share:.0%} of the "
        "splats are outside that range. PLY and HTML hold any."
    )
    if bits < 0 or share > _MOST:
        raise InputError(f"Cannot write {path}: {cause}")
    if share > _FEW:
        warnings.warn(f"{path} loses detail: {cause}", NgpWarning, stacklevel=4)
    return bits


def _gunzip(data: bytes, path: Path) -> tuple[_Header, list[bytes]]:
    """Unpacks no more than the header declares."""
    gzip = zlib.decompressobj(_GZIP)
    header = _checked(gzip.decompress(data, _HEADER.size), (2, 3), path, len(data))
    streams = []
    for size in (header.n_splats * width for width in header.widths):
        streams.append(gzip.decompress(gzip.unconsumed_tail, size) if size else b"")
        if len(streams[-1]) < size:
            raise EOFError
    extensions = gzip.decompress(gzip.unconsumed_tail, _MOST_EXTENSION_BYTES)
    if not gzip.eof or (extensions and not header.flags & _EXTENDED):
        raise EOFError
    return header, streams


def _unzstd(data: bytes, path: Path) -> tuple[_Header, list[bytes]]:
    """After the header comes a table of the streams' sizes, and then a frame for each."""
    import zstandard

    header = _checked(data[: _HEADER.size], (4,), path, len(data))
    (table,) = struct.unpack_from("<I", data, _HEADER.size)
    streams, start = [], table + 16 * header.n_streams
    for i, size in enumerate(header.n_splats * width for width in header.widths):
        n_packed, n_unpacked = struct.unpack_from("<QQ", data, table + 16 * i) if size else (0, 0)
        frame, start = data[start : start + n_packed], start + n_packed
        try:
            streams.append(zstandard.ZstdDecompressor().stream_reader(frame).read(size + 1))
        except zstandard.ZstdError:
            raise EOFError from None
        if not len(streams[-1]) == n_unpacked == size or start > len(data):
            raise EOFError
    return header, streams


def _checked(start: bytes, versions: tuple[int, ...], path: Path, n_stored: int) -> _Header:
    if start[: len(MAGIC)] != MAGIC[: len(start)]:
        raise InputError(f"{path} is a gzip archive, but no SPZ file. Unpack it first.")
    header = _Header(*_HEADER.unpack(start))
    if header.version not in versions:
        raise InputError(f"{path} is SPZ version {header.version}. Versions 2 to 4 can be read.")
    if header.degree > 4 or header.fractional_bits > 24:
        raise EOFError
    check_count(header.n_splats, f"splats in {path}", MAX_SPLATS)
    n_bytes = _MEMORY_PER_BYTE * header.n_splats * sum(header.widths)
    check_expansion(f"{path}: with {header.n_splats:,} splats it", n_bytes, n_stored)
    return header


def _compressor() -> Any:
    # The bytes are noise with a few common values, in which long matches are not worth a search.
    return zlib.compressobj(6, wbits=_GZIP, memLevel=9, strategy=zlib.Z_RLE)


def _to_bytes(values: NDArray[np.floating]) -> _Bytes:
    return np.rint(values).clip(0, 255).astype(np.uint8)


def _pack_harmonics(rest: NDArray[np.float32], budget: float) -> _Bytes:
    def rounded(rows: NDArray[np.float32], step: int) -> _Bytes:
        steps = rows * (_FLIP_HARMONICS[: rest.shape[1]] * 128 / step)
        np.rint(steps, out=steps).clip(-(128 // step), 127 // step, out=steps)
        return (steps.astype(np.int16) * step + 128).astype(np.uint8)

    sample = rest[:: math.ceil(len(rest) / _N_SAMPLED)]
    for step in _HARMONIC_STEPS:
        gzip = _compressor()
        n_bytes = len(gzip.compress(rounded(sample, step).tobytes()) + gzip.flush())
        if n_bytes / len(sample) * len(rest) <= budget:
            break
    return rounded(rest, step)


def _pack_rotations(xyzw: NDArray[np.float64]) -> NDArray[Any]:
    """The index of the largest component, and a sign and nine bits for each of the others."""
    xyzw[~xyzw.any(axis=1), 3] = 1
    largest = np.abs(xyzw).argmax(axis=1)[:, None]
    xyzw /= np.linalg.norm(xyzw, axis=1)[:, None] * np.sign(np.take_along_axis(xyzw, largest, 1))
    others = np.take_along_axis(xyzw, _OTHERS[largest[:, 0]], 1)
    fields = np.rint(np.abs(others) * 511 * math.sqrt(2)).astype(np.int64) + 512 * (others < 0)
    return ((largest[:, 0] << 30) + (fields << _SHIFTS).sum(axis=1)).astype("<u4")


def _unpack_rotations(packed: _Bytes) -> NDArray[np.float32]:
    """[N, 4] (x, y, z, w). Version 2 has a byte for each of x, y and z."""
    if packed.shape[1] == 3:
        largest, others = np.full(len(packed), 3), packed / np.float32(127.5) - 1
    else:
        words = packed.view("<u4")
        largest, fields = words[:, 0] >> 30, words >> _SHIFTS
        others = (fields & 511).astype(np.float32) / (511 * math.sqrt(2))
        others[fields & 512 != 0] *= -1
    xyzw = np.sqrt((1 - np.square(others).sum(axis=1, keepdims=True)).clip(0)).repeat(4, axis=1)
    np.put_along_axis(xyzw, _OTHERS[largest], others, 1)
    return xyzw
