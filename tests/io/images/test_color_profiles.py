"""Expected colours come from the published matrices and curves, in NumPy."""

import os
import struct
import sys
import zlib

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageCms, PngImagePlugin

from ngp.io import load_dataset, read_image
from ngp.io.images.color_profiles import _SRGB, _matrix_profile, linear_from_srgb

P3 = 0.3127, 0.329, 0.68, 0.32, 0.265, 0.69, 0.15, 0.06
P3_PROFILE, LINEAR_PROFILE = _matrix_profile(P3, linear_from_srgb), _matrix_profile(_SRGB, 1.0)
FROM_P3 = np.array([[1.2249, -0.2249, 0], [-0.0421, 1.0421, 0], [-0.0196, -0.0786, 1.0983]])
FROM_ADOBE = np.array([[1.3984, -0.3984, 0], [0, 1, 0], [0, -0.0429, 1.0429]])
GREEN = 110, 170, 70


def encoded(light):
    light = np.clip(light, 0, 1)
    return 255 * np.where(light < 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)


def from_p3(levels):
    return encoded(((np.asarray(levels) / 255 + 0.055) / 1.055) ** 2.4 @ FROM_P3.T)


def icc(kind, tags):
    """A profile of `kind`: its class, colour space and connection space."""
    white = b"XYZ " + struct.pack(">4x3i", 63190, 65536, 54061)
    index, end = struct.pack(">I", len(tags) + 1), 144 + 12 * len(tags)
    for name, data in (tags := {b"wtpt": white} | tags).items():
        index += struct.pack(">4sII", name, end, len(data))
        end += len(data)
    header = struct.pack(">I4xI12s12x4s28x", end, 0x02100000, kind, b"acsp") + white[8:]
    return header.ljust(128, b"\0") + index + b"".join(tags.values())


LINEAR_GREY = icc(b"mntrGRAYXYZ ", {b"kTRC": b"curv" + struct.pack(">4xIH2x", 1, 256)})


def assert_color(path, expected, n_levels=1):
    assert abs(read_image(path).numpy()[..., :3] - np.asarray(expected)).max() <= n_levels


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.webp"])
@pytest.mark.parametrize("n_channels", [3, 4])
def test_display_p3_becomes_srgb_and_alpha_stays(tmp_path, name, n_channels):
    pixels = np.random.default_rng(0).integers(110, 190, (6, 8, n_channels), np.uint8)
    Image.fromarray(pixels).save(tmp_path / name, icc_profile=P3_PROFILE, lossless=True)
    assert_color(tmp_path / name, from_p3(pixels[..., :3]))
    assert n_channels == 3 or np.array_equal(read_image(tmp_path / name)[..., 3], pixels[..., 3])


@pytest.mark.parametrize(("name", "mode"), [("a.jpg", "RGB"), ("a.png", "P")])
def test_a_dataset_is_converted_at_any_scale(tmp_path, put_transforms, name, mode):
    image = Image.new("RGB", (8, 6), GREEN).convert(mode, palette=Image.Palette.ADAPTIVE)
    image.save(tmp_path / name, icc_profile=P3_PROFILE, quality=100)
    photos = load_dataset(put_transforms(name), downscale=2).train.load()
    assert abs(photos.pixels[:, :3].numpy() - from_p3(GREEN)).max() <= 2  # JPEG rounds too.


def test_an_srgb_profile_changes_nothing(put_image):
    pixels = np.random.default_rng(0).integers(0, 256, (6, 8, 4), np.uint8)
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    assert np.array_equal(
        read_image(put_image("a.png", pixels=pixels, icc_profile=profile)), pixels
    )


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_grey_follows_its_curve(tmp_path, dtype):
    light = np.linspace(0, 1, 200)[None] ** 3
    stored = (light * np.iinfo(dtype).max).round().astype(dtype)
    Image.fromarray(stored).save(tmp_path / "a.png", icc_profile=LINEAR_GREY)
    assert_color(tmp_path / "a.png", encoded(stored / np.iinfo(dtype).max)[..., None], 1.5)


@pytest.mark.parametrize("name", ["a.png", "raw.tif", "zlib.tif"])
def test_16_linear_bits_keep_their_shadows(tmp_path, name):
    stored = (65535 * np.random.default_rng(0).random((6, 8, 3)) ** 4).astype(np.uint16)
    if name == "a.png":
        chunks = {
            b"IHDR": struct.pack(">IIBB3x", 8, 6, 16, 2),
            b"iCCP": b"linear\0\0" + zlib.compress(LINEAR_PROFILE),
            b"IDAT": zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in stored)),
            b"IEND": b"",
        }
        with (tmp_path / name).open("wb") as file:
            file.write(b"\x89PNG\r\n\x1a\n")
            for kind, data in chunks.items():
                PngImagePlugin.putchunk(file, kind, data)
    else:
        options = {"compression": "zlib" if name == "zlib.tif" else None}
        tifffile = pytest.importorskip("tifffile")
        tifffile.imwrite(tmp_path / name, stored, iccprofile=LINEAR_PROFILE, **options)
    assert_color(tmp_path / name, encoded(stored / 65535), 1.5)  # rounded twice, between corners


def test_inks_follow_their_profile(tmp_path):
    # Cyan alone prints as a grey of L* 50, and every other ink as black.
    lab = [(255 if i == 0 else 128 if i == 8 else 0, 128, 128) for i in range(16)]
    identity = struct.pack(">9i", *(65536 * np.eye(3, dtype=int)).flat)
    table = b"mft1" + struct.pack(">4x3Bx", 4, 3, 2) + identity + 4 * bytes(range(256))
    table += np.uint8(lab).tobytes() + 3 * bytes(range(256))
    profile = icc(b"prtrCMYKLab ", {b"A2B0": table})
    Image.new("CMYK", (8, 8), (255, 0, 0, 0)).save(tmp_path / "a.tif", icc_profile=profile)
    assert_color(tmp_path / "a.tif", encoded(((50.2 + 16) / 116) ** 3))


@pytest.mark.parametrize(
    ("options", "stored", "expected"),
    [
        ({"icc_profile": P3_PROFILE}, GREEN, from_p3(GREEN)),
        ({"color_primaries": 12, "transfer_characteristics": 13}, GREEN, from_p3(GREEN)),
        ({"color_primaries": 1, "transfer_characteristics": 1}, GREEN, GREEN),
        # BT.2408 puts a grey card at 38% in PQ and HLG, and 26 of white's 203 cd/m².
        ({"color_primaries": 9, "transfer_characteristics": 16}, (97,) * 3, encoded(26 / 203)),
        ({"color_primaries": 9, "transfer_characteristics": 18}, (97,) * 3, encoded(26 / 203)),
    ],
)
def test_heic_declares_its_colours_either_way(tmp_path, options, stored, expected):
    heif = pytest.importorskip("pillow_heif")
    heif.from_pillow(Image.new("RGB", (64, 64), stored)).save(tmp_path / "a.heic", **options)
    assert_color(tmp_path / "a.heic", expected, 3)  # HEVC is lossy.


def test_a_camera_marks_adobe_rgb_in_exif_alone(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.IFD.Exif] = {ExifTags.Base.ColorSpace: 0xFFFF, ExifTags.IFD.Interop: {1: "R03"}}
    Image.new("RGB", (8, 8), GREEN).save(tmp_path / "a.jpg", exif=exif, quality=100)
    stored = np.asarray(Image.open(tmp_path / "a.jpg")) / 255
    assert_color(tmp_path / "a.jpg", encoded(stored**2.2 @ FROM_ADOBE.T))


@pytest.mark.parametrize(("gamma", "expected"), [(45455, 20), (100_000, encoded(20 / 255))])
def test_a_png_may_give_only_its_gamma(tmp_path, gamma, expected):
    chunks = PngImagePlugin.PngInfo()
    chunks.add(b"gAMA", struct.pack(">I", gamma))
    Image.new("RGB", (2, 2), (20, 20, 20)).save(tmp_path / "a.png", pnginfo=chunks)
    assert_color(tmp_path / "a.png", expected, 0.5)


def test_exr_has_primaries_and_any_name(tmp_path):
    exr, light = pytest.importorskip("OpenEXR"), np.float32([[[0.2, 0.4, 0.1]]])
    exr.File({"chromaticities": P3[2:] + P3[:2]}, {"RGB": light}).write(str(tmp_path / "a.exr"))
    path = tmp_path / "a.exr"
    if sys.platform == "linux":
        path = path.rename(tmp_path / os.fsdecode(b"caf\xe9.exr"))
    assert_color(path, encoded(light @ FROM_P3.T))


def test_alpha_masks_and_depths_are_no_colours(tmp_path, put_image, put_transforms):
    put_image("a.png")
    Image.new("L", (8, 6), 40).save(tmp_path / "a.alpha.png", icc_profile=LINEAR_GREY)
    depths = Image.fromarray(np.full((6, 8), 3000, np.uint16))
    depths.save(tmp_path / "d.png", icc_profile=LINEAR_GREY)
    views = load_dataset(put_transforms({"file_path": "a.png", "depth_file_path": "d.png"})).train
    assert (views.image(0)[..., 3] == 40).all() and views.depth(0).numpy() == pytest.approx(3)


@pytest.mark.parametrize(
    ("codes", "stored", "expected"),
    [
        ((12, 13), GREEN, from_p3(GREEN)),
        ((1, 1), GREEN, GREEN),
        ((9, 16), (97,) * 3, encoded(26 / 203)),
        ((9, 18), (97,) * 3, encoded(26 / 203)),
    ],
)
def test_a_video_frame_in_a_png_follows_its_code_points(tmp_path, codes, stored, expected):
    chunks = PngImagePlugin.PngInfo()
    chunks.add(b"gAMA", struct.pack(">I", 100_000))
    chunks.add(b"cICP", bytes([*codes, 0, 1]))
    Image.new("RGB", (2, 2), stored).save(tmp_path / "a.png", pnginfo=chunks)
    assert_color(tmp_path / "a.png", expected, 2)
