import sys
from contextlib import nullcontext

import numpy as np
import pytest
from PIL import Image

from ngp.errors import InputError, NgpWarning
from ngp.io import load_dataset, read_image
from ngp.io.images.formats import BrokenImageError


def test_heic_is_decoded_by_content(tmp_path):
    heif = pytest.importorskip("pillow_heif")
    heif.from_pillow(Image.new("RGB", (64, 48), (200, 100, 50))).save(
        tmp_path / "a.jpg", quality=95
    )
    image = read_image(tmp_path / "a.jpg")
    assert image.shape == (48, 64, 4)
    assert image[20, 20].tolist() == pytest.approx([200, 100, 50, 255], abs=3)
    (tmp_path / "a.jpg").write_bytes((tmp_path / "a.jpg").read_bytes()[:-20])
    with pytest.raises(BrokenImageError):
        read_image(tmp_path / "a.jpg")


def test_exr_is_linear_and_premultiplied_and_its_nan_is_masked(tmp_path, put_transforms):
    exr = pytest.importorskip("OpenEXR")
    row = [[0.5, 0.5, 0.5, 1], [0.25, 0, 0.5, 0.5], [7, -1, 0, 1], [np.nan, 0, 0, 1]]
    exr.File({}, {"RGBA": np.float32([row, [[0.1, 0, 0, 1]] * 4])}).write(str(tmp_path / "a.exr"))
    with pytest.warns(NgpWarning, match="clipped highlights to white: a.exr"):
        photos = load_dataset(put_transforms("a")).train.load()
    assert photos.pixels[:3].tolist() == [
        [188, 188, 188, 255],
        [188, 0, 255, 128],
        [255, 0, 0, 255],
    ]
    assert photos.usable.tolist() == [True, True, True, False] + [True] * 4
    Image.new("RGB", (2, 2)).save(tmp_path / "b.webp")
    with Image.open(tmp_path / "b.webp") as other:  # Our opener must leave other formats to Pillow.
        assert other.format == "WEBP"
    (tmp_path / "a.exr").write_bytes((tmp_path / "a.exr").read_bytes()[:-9])
    with pytest.raises(BrokenImageError):
        read_image(tmp_path / "a.exr")


@pytest.mark.parametrize("unit", [1, 4, 2**20])
def test_exr_photos_in_any_unit_share_one_exposure(tmp_path, put_transforms, unit):
    exr, ramp = pytest.importorskip("OpenEXR"), np.float32([[0.25, 0.5, 1, 1]] * 2)
    for name, light in {"a": ramp, "b": ramp, "c": ramp / 2}.items():
        exr.File({}, {"Y": unit * light}).write(str(tmp_path / f"{name}.exr"))
    with pytest.warns(NgpWarning, match="all are darkened") if unit > 1 else nullcontext():
        dataset = load_dataset(put_transforms("a", "b", "c"), holdout=3)
    assert dataset.test.image(0)[0, :3, 0].tolist() == [137, 188, 255]
    assert dataset.train.load().image(1)[0, :3, 0].tolist() == [99, 137, 188]


@pytest.mark.parametrize(
    ("start", "module"), [(b"v/1\x01", "OpenEXR"), (b"\0\0\0\x18ftypheic", "pillow_heif")]
)
def test_a_missing_decoder_is_named(tmp_path, monkeypatch, start, module):
    monkeypatch.setitem(sys.modules, module, None)
    (tmp_path / "a.png").write_bytes(start)
    with pytest.raises(InputError, match=rf"a.png.*{module}: pip install .*\[images\]"):
        read_image(tmp_path / "a.png")


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.tif"])
def test_pillows_limit_is_neither_changed_nor_ours(put_image, monkeypatch, name):
    path = put_image(name, pixels=np.zeros((6, 8, 3), np.uint8))
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    assert read_image(path).shape == (6, 8, 4) and Image.MAX_IMAGE_PIXELS == 10
    assert "EXR" not in Image.OPEN
