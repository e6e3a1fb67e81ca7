"""From the colour space that an image declares to sRGB, by LittleCMS.

An image declares it by an ICC profile, or by a few numbers from which one is made here. Colours
that sRGB has are kept, and others are clipped to it.
"""

import io
import struct
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from itertools import pairwise, product
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageCms

Conversion = ImageCms.ImageCmsTransform
Curve = Callable[[NDArray[np.float64]], NDArray[np.float64]]  # from a signal to light, in 0..1

# The x and y of white, red, green and blue.
_SRGB = 0.3127, 0.329, 0.64, 0.33, 0.3, 0.6, 0.15, 0.06
_ADOBE_RGB = 0.3127, 0.329, 0.64, 0.33, 0.21, 0.71, 0.15, 0.06
_P3 = 0.68, 0.32, 0.265, 0.69, 0.15, 0.06
# By their code points. Those of standard-definition video count as sRGB's, as in a video's frames.
_PRIMARIES = {
    **dict.fromkeys((1, 5, 6, 7), _SRGB),
    9: (0.3127, 0.329, 0.708, 0.292, 0.17, 0.797, 0.131, 0.046),
    11: (0.314, 0.351, *_P3),
    12: (0.3127, 0.329, *_P3),
}
_ADOBE_GAMMA = 563 / 256
_UNCALIBRATED = 0xFFFF  # EXIF's colour space for all but sRGB
_D50 = np.array([0.9642, 1, 0.8249])
_BRADFORD = np.array(
    [[0.8951, 0.2664, -0.1614], [-0.7502, 1.7135, 0.0367], [0.0389, -0.0685, 1.0296]]
)
_MODES = {"RGB": "RGB", "GRAY": "L", "CMYK": "CMYK"}  # Pillow's, by a profile's colour space
# The cache of the last pixel is all that keeps threads from sharing a transform.
_FLAGS = ImageCms.Flags.NOCACHE | ImageCms.Flags.BLACKPOINTCOMPENSATION
_KNEE = 0.75  # HDR light above this share of white is compressed into what is left.


def conversion_of(image: Image.Image) -> Conversion | None:
    """What converts an image that is open and not yet loaded, or None if it counts as sRGB."""
    profile = _profile(image)
    try:
        conversion = _conversion(profile) if profile else None
    except ImageCms.PyCMSError:
        return None
    # Programs leave a profile in place when they change the mode. Only grey can take another's.
    base = "CMYK" if image.mode == "CMYK" else Image.getmodebase(image.mode)
    fitting = {"L": ("L", "RGB"), "P": ("L", "RGB")}.get(base, (base,))
    return conversion if conversion and conversion.input_mode in fitting else None


def has_broken_profile(image: Image.Image) -> bool:
    try:
        if profile := image.info.get("icc_profile"):
            _conversion(bytes(profile))
    except ImageCms.PyCMSError:
        return True
    return False


def to_srgb(image: Image.Image, conversion: Conversion) -> Image.Image:
    """An RGB or CMYK image as RGB, or an RGBA image with its alpha as it was."""
    source = image if image.mode == conversion.input_mode else image.convert(conversion.input_mode)
    converted = conversion.point(source)
    converted.info = {}
    if image.mode == "RGBA":
        converted.putalpha(image.getchannel("A"))
    return converted


def deep_to_srgb(values: NDArray[np.uint16], conversion: Conversion) -> Image.Image:
    """Colours [H, W, 3] or greys [H, W, 1] of 16 bits, as an RGB image.

    Pillow converts only 8 bits, at which the shadows of a linear image are over ten levels apart.
    So this interpolates between the corners of the tetrahedron of 8-bit colours around each value.
    """
    below, rest = np.divmod(np.broadcast_to(values, (*values.shape[:2], 3)), 257)
    red, green, blue = np.dsplit(rest, 3)
    most, least = np.maximum(red, np.maximum(green, blue)), np.minimum(red, np.minimum(green, blue))
    bounds = [np.full_like(most, 257), most, red + green + blue - most - least, least, 0 * least]
    total = np.zeros(rest.shape, np.uint16)
    for upper, lower in pairwise(bounds):
        corner = (below + (rest >= np.maximum(upper, 1))).astype(np.uint8)
        total += (upper - lower) * np.asarray(to_srgb(Image.fromarray(corner), conversion))
    return Image.fromarray((total // 257 + (total % 257 > 128)).astype(np.uint8))


def to_srgb_primaries(
    light: NDArray[np.float32], primaries: tuple[float, ...]
) -> NDArray[np.float32]:
    """Linear RGB [..., 3], from the x and y of its white, red, green and blue."""
    source, target = _xyz_from_rgb(primaries), _xyz_from_rgb(_SRGB)
    if source is None or target is None:
        return light
    return light @ np.linalg.solve(target, source).T.astype(np.float32)


def _profile(image: Image.Image) -> bytes | None:
    info = image.info
    if image.format == "PNG" and (codes := _cicp(image)) and codes[0] in _PRIMARIES:
        # It overrules all other chunks.
        return _matrix_profile(_PRIMARIES[codes[0]], _TRANSFERS.get(codes[1], linear_from_srgb))
    if info.get("icc_profile"):
        return bytes(info["icc_profile"])
    if nclx := info.get("nclx_profile"):  # HEIC, with the code points of ITU-T H.273
        keys = product(("white", "red", "green", "blue"), "xy")
        primaries = tuple(nclx[f"color_primary_{color}_{axis}"] for color, axis in keys)
        curve = _TRANSFERS.get(nclx["transfer_characteristics"], linear_from_srgb)
        return _matrix_profile(primaries if any(primaries) else _SRGB, curve)
    if image.format == "PNG":
        if "srgb" in info or not info.keys() & {"gamma", "chromaticity"}:
            return None
        # Writers put a gamma of 1 / 2.2 for sRGB.
        gamma = 1 / (info.get("gamma") or 1 / 2.2)
        curve = linear_from_srgb if abs(gamma - 2.2) < 0.05 else gamma
        return _matrix_profile(info.get("chromaticity", _SRGB), curve)
    if image.format in ("JPEG", "MPO") and _is_adobe_rgb(image.getexif()):
        return _matrix_profile(_ADOBE_RGB, _ADOBE_GAMMA)
    return None


def _cicp(image: Any) -> bytes | None:
    """The code points of ITU-T H.273 that ffmpeg gives a video's frames, and Pillow skips."""
    file, place = image.fp, image.fp.tell()
    try:
        file.seek(8)
        while len(header := file.read(8)) == 8 and header[4:] != b"IDAT":
            if header == b"\0\0\0\4cICP":
                return bytes(file.read(4))
            file.seek(int.from_bytes(header[:4]) + 4, io.SEEK_CUR)
        return None
    finally:
        file.seek(place)


def _is_adobe_rgb(exif: Image.Exif) -> bool:
    """A camera says so in EXIF alone, as DCF's R03. Damaged tags do not spoil the photo."""
    with suppress(OSError, KeyError, TypeError, ValueError, AttributeError, struct.error):
        if exif.get_ifd(ExifTags.IFD.Exif).get(ExifTags.Base.ColorSpace) == _UNCALIBRATED:
            return exif.get_ifd(ExifTags.IFD.Interop).get(ExifTags.Base.InteropIndex) == "R03"
    return False


@lru_cache(16)
def _conversion(profile: bytes) -> Conversion | None:
    """None for a profile that is sRGB under whichever name."""
    source = ImageCms.getOpenProfile(io.BytesIO(profile))
    mode = _MODES.get(source.profile.xcolor_space.strip(), "RGB")
    intent = ImageCms.Intent.RELATIVE_COLORIMETRIC
    # LittleCMS's shortcut for grey samples the curve too coarsely.
    flags = _FLAGS | ImageCms.Flags.NOOPTIMIZE if mode == "L" else _FLAGS
    srgb = ImageCms.createProfile("sRGB")
    conversion = ImageCms.buildTransform(source, srgb, mode, "RGB", intent, flags=flags)
    if mode == "CMYK":
        return conversion
    levels = np.array([list(product(range(0, 256, 15), repeat=3))], np.uint8)
    probe = Image.fromarray(levels).convert(mode).convert("RGB")
    change = np.asarray(to_srgb(probe, conversion), int) - np.asarray(probe)
    return conversion if abs(change).max() > 1 else None


@lru_cache(16)
def _matrix_profile(primaries: tuple[float, ...], curve: Curve | float) -> bytes | None:
    """The smallest ICC profile of those primaries and a curve or gamma, if they make sense."""
    if (colorants := _xyz_from_rgb(primaries)) is None:
        return None
    signal = np.linspace(0, 1, 1021)  # Each 8-bit level is an entry.
    light = curve(signal) if callable(curve) else signal**curve
    table = struct.pack(">4s4xI", b"curv", len(light))
    table += (65535 * light).round().astype(">u2").tobytes() + bytes(2)

    def point(xyz: NDArray[np.float64]) -> bytes:
        return b"XYZ " + bytes(4) + (65536 * xyz).round().astype(">i4").tobytes()

    tags = dict(zip((b"rXYZ", b"gXYZ", b"bXYZ"), map(point, colorants.T), strict=True))
    tags |= {b"wtpt": point(_D50), b"rTRC": table, b"gTRC": table, b"bTRC": table}
    index, end = struct.pack(">I", len(tags)), 132 + 12 * len(tags)
    for name, data in tags.items():
        index += struct.pack(">4sII", name, end, len(data))
        end += len(data)
    header = struct.pack(">I4xI12s12x4s28x", end, 0x02100000, b"mntrRGB XYZ ", b"acsp")
    return (header + point(_D50)[8:]).ljust(128, b"\0") + index + b"".join(tags.values())


def _xyz_from_rgb(primaries: tuple[float, ...]) -> NDArray[np.float64] | None:
    """[3, 3], with white adapted to ICC's D50. None if the primaries span no colour space."""
    if len(primaries) != len(_SRGB):
        return None
    x, y = np.reshape(primaries, (4, 2)).T
    xyz = np.stack([x, y, 1 - x - y])
    if not (y[0] > 0.1 and abs(np.linalg.det(xyz[:, 1:])) > 0.01):
        return None
    white, colors = xyz[:, 0] / y[0], xyz[:, 1:]
    cone_gains = (_BRADFORD @ _D50) / (_BRADFORD @ white)
    adaptation = np.linalg.solve(_BRADFORD, cone_gains[:, None] * _BRADFORD)
    return np.asarray(adaptation @ (colors * np.linalg.solve(colors, white)))


def srgb_from_linear(light: NDArray[Any]) -> NDArray[Any]:
    return np.where(light <= 0.0031308, 12.92 * light, 1.055 * light.clip(0) ** (1 / 2.4) - 0.055)


def linear_from_srgb(signal: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.where(signal <= 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)


def _pq_curve(signal: NDArray[np.float64]) -> NDArray[np.float64]:
    """ITU-R BT.2100, with white at 203 cd/m² as in BT.2408."""
    power = signal ** (1 / 78.84375)
    share = (power - 0.8359375).clip(0) / (18.8515625 - 18.6875 * power)
    return _compressed(10_000 / 203 * share ** (1 / 0.1593017578125))


def _hlg_curve(signal: NDArray[np.float64]) -> NDArray[np.float64]:
    """ITU-R BT.2100 on a display of 1000 cd/m², with its gamma applied to each channel."""
    bright = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
    return _compressed(1000 / 203 * np.where(signal <= 0.5, signal**2 / 3, bright) ** 1.2)


def _compressed(light: NDArray[np.float64]) -> NDArray[np.float64]:
    excess = (light - _KNEE).clip(0)
    return np.minimum(light, _KNEE) + excess / (1 + excess / (1 - _KNEE))


# Viewers show the curves of ordinary video as sRGB's, and so do we.
_TRANSFERS: dict[int, Curve | float] = {4: 2.2, 5: 2.8, 8: 1.0, 16: _pq_curve, 18: _hlg_curve}
