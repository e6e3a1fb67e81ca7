import struct
import zlib

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from ngp.errors import InputError
from ngp.io import read_image, write_image
from ngp.io.images.codec import read_header
from ngp.io.images.formats import BrokenImageError

NOISE = np.random.default_rng(0).integers(0, 256, (6, 8, 4), dtype=np.uint8)


def png(size, depth, color_type, rows):
    """A PNG put together directly, for the kinds that Pillow cannot write."""
    header = struct.pack(">IIBBBBB", *size, depth, color_type, 0, 0, 0)
    data = zlib.compress(b"".join(b"\0" + row for row in rows))
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in (b"IHDR" + header, b"IDAT" + data, b"IEND")
    )


@pytest.mark.parametrize(
    ("name", "mode", "color", "options", "expected"),
    [
        ("a.png", "L", 70, {}, [70, 70, 70, 255]),
        ("a.png", "LA", (70, 9), {}, [70, 70, 70, 9]),
        ("a.png", "1", 1, {}, [255, 255, 255, 255]),
        ("a.png", "P", (1, 2, 3), {}, [1, 2, 3, 255]),
        ("a.png", "P", (1, 2, 3), {"transparency": 0}, [1, 2, 3, 0]),
        ("a.png", "RGB", (1, 2, 3), {"transparency": (1, 2, 3)}, [1, 2, 3, 0]),
        ("a.png", "I;16", 70 * 257, {}, [70, 70, 70, 255]),
        ("a.png", "I;16", 257, {"transparency": 257}, [1, 1, 1, 0]),
        ("a.tif", "I;16B", 70 * 257, {}, [70, 70, 70, 255]),
        ("a.jpg", "CMYK", (255, 0, 0, 0), {}, [0, 255, 255, 255]),
        ("a.jpg", "RGBA", (1, 2, 3, 4), {"format": "PNG"}, [1, 2, 3, 4]),
    ],
)
def test_every_mode_becomes_rgba(tmp_path, name, mode, color, options, expected):
    Image.new(mode, (8, 6), color).save(tmp_path / name, **options)
    assert read_image(tmp_path / name).tolist() == [[expected] * 8] * 6


@pytest.mark.parametrize(("color_type", "channels"), [(2, [0, 1, 2]), (4, [0, 3]), (6, range(4))])
def test_16_bit_colour_is_scaled(tmp_path, color_type, channels):
    wide = np.random.default_rng(0).integers(0, 65536, (6, 8, 4))[..., channels].astype(">u2")
    (tmp_path / "a.png").write_bytes(png((8, 6), 16, color_type, [row.tobytes() for row in wide]))
    error = read_image(tmp_path / "a.png").numpy()[..., channels] - wide / 257
    assert np.abs(error).max() < 1


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_pixels_keep_their_stored_order_unless_asked(put_image, name, orientation):
    path = put_image(name, pixels=NOISE, orientation=orientation)
    header = read_header(path)
    assert (header.size, header.orientation) == ((8, 6), orientation)
    assert np.array_equal(read_image(path), NOISE)
    with Image.open(put_image("b.png", pixels=NOISE, orientation=orientation)) as image:
        assert np.array_equal(read_image(path, upright=True), ImageOps.exif_transpose(image))


@pytest.mark.parametrize("factor", [2, 3, 5])
def test_downscale_is_a_premultiplied_box_filter(put_image, factor):
    def premultiplied(rgba):
        return np.concatenate([rgba[..., :3] * (rgba[..., 3:] / 255), rgba[..., 3:]], axis=-1)

    height, width = 6 // factor, 8 // factor
    blocks = premultiplied(NOISE)[: height * factor, : width * factor]
    expected = blocks.reshape(height, factor, width, factor, 4).mean(axis=(1, 3))
    small = read_image(put_image("a.png", pixels=NOISE), downscale=factor).numpy()
    # Premultiplying, averaging and dividing again each round to 8 bits.
    np.testing.assert_allclose(premultiplied(small), expected, atol=1.5)


def test_colour_under_zero_alpha_has_no_effect(put_image):
    pixels = np.uint8([[[255, 0, 0, 255], [0, 255, 0, 0]]] * 2)
    assert read_image(put_image("a.png", pixels=pixels), downscale=2).tolist() == [
        [[255, 0, 0, 128]]
    ]


@pytest.mark.parametrize("name", ["a.png", "a.jpg"])
def test_the_header_check_tells_cut_off_files_from_padded_ones(put_image, name):
    path = put_image(name, pixels=np.tile(NOISE[..., :3], (8, 8, 1)))
    whole = path.read_bytes()
    path.write_bytes(whole + b"a motion photo's video")
    assert read_header(path).size == (64, 48)
    path.write_bytes(whole[:-60])
    with pytest.raises(BrokenImageError, match=name):
        read_header(path)


@pytest.mark.parametrize(
    ("name", "content", "message", "counts_as_missing"),
    [
        ("a.png", b"", "empty", True),
        ("a.png", b"version https://git-lfs.github.com/spec/v1\n", "Git LFS", True),
        ("a.png", b"<html>Not found</html>", "not a known kind", True),
        ("a.dng", b"II*\0", "camera raw", False),
        ("a.png", png((32_769, 1), 8, 0, []), "limit", False),
        ("a.png", png((30_000, 40_000), 8, 0, []), "limit", False),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_other_files_are_refused_by_name(tmp_path, name, content, message, counts_as_missing):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name}.*{message}") as raised:
        read_image(tmp_path / name)
    assert isinstance(raised.value, BrokenImageError) == counts_as_missing


@pytest.mark.parametrize(
    ("dtype", "tags", "message"), [(np.float32, {}, "floating"), (np.uint16, {262: 0}, "white-is")]
)
def test_tiffs_that_would_be_misread_are_refused(put_image, dtype, tags, message):
    with pytest.raises(InputError, match=message):
        read_image(put_image("a.tif", pixels=np.ones((6, 8), dtype), tiffinfo=tags))


@pytest.mark.filterwarnings("error")
def test_a_200_megapixel_photo_passes_pillows_guard(tmp_path):
    (tmp_path / "a.png").write_bytes(png((16_384, 12_288), 8, 2, []))
    assert read_header(tmp_path / "a.png").size == (16_384, 12_288)


@pytest.mark.filterwarnings("ignore::UserWarning")
@given(name=st.sampled_from(["a.png", "a.jpg", "a.tif"]), n_bytes=st.integers(0, 700))
def test_a_cut_off_file_is_an_error_or_whole(put_image, name, n_bytes):
    path = put_image(name, pixels=NOISE[..., :3])
    whole = read_image(path)
    path.write_bytes(path.read_bytes()[:n_bytes])
    try:
        assert read_image(path).equal(whole)
    except BrokenImageError as error:
        assert name in str(error)


@pytest.mark.parametrize("n_channels", [1, 3, 4])
def test_written_floats_round_trip(tmp_path, n_channels):
    pixels = torch.from_numpy(NOISE[..., :n_channels])
    write_image(tmp_path / "new" / "a.png", (pixels / 255).requires_grad_())
    assert read_image(tmp_path / "new" / "a.png")[..., :n_channels].equal(pixels)


def test_writing_clamps_and_leaves_its_input_alone(tmp_path):
    image = torch.tensor([[[-1, 2, torch.nan]]])
    write_image(tmp_path / "a.png", image)
    assert read_image(tmp_path / "a.png").tolist() == [[[0, 255, 0, 255]]]
    assert image[0, 0, 1] == 2


@pytest.mark.parametrize(
    ("name", "shape", "message"),
    [("a.png", (3, 6, 8), "shape"), ("a.jpg", (6, 8, 4), "transparency"), ("a", (6, 8, 3), ".png")],
)
def test_what_cannot_be_written_leaves_no_file(tmp_path, name, shape, message):
    with pytest.raises(InputError, match=message):
        write_image(tmp_path / name, torch.zeros(shape))
    assert not any(tmp_path.iterdir())
