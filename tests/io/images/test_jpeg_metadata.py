import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image

from ngp.io import read_image
from ngp.io.images.jpeg_metadata import without_metadata
from ngp.pipeline.sfm.frames import frames_from_photos
from tests.io.images.test_color_profiles import GREEN, P3_PROFILE, from_p3

NOISE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (24, 32, 3), np.uint8))
TAG, IFD = ExifTags.Base, ExifTags.IFD
LENS = {TAG.FocalLength: 4.25, TAG.FocalLengthIn35mmFilm: 26, TAG.ColorSpace: 0xFFFF}


def private_jpeg(image=NOISE, orientation=1, **options):
    """Says SECRET wherever a phone or an editor may."""
    exif, file = Image.Exif(), io.BytesIO()
    exif.update({TAG.Artist: "SECRET", TAG.Model: "Box", TAG.Orientation: orientation})
    exif[IFD.GPSInfo] = {1: "N", 2: (48.0, 51.0, 29.0), 18: "SECRET"}
    private = {TAG.MakerNote: b"SECRET", TAG.BodySerialNumber: "SECRET"}
    exif[IFD.Exif] = LENS | private | {IFD.Interop: {1: "R03"}}
    extra = b"".join(bytes([255, kind, 0, 10]) + b"SECRET\xff\xd9" for kind in (225, 226, 235, 237))
    image.save(file, "JPEG", exif=exif, comment="SECRET", extra=extra, **options)
    return file.getvalue() + b"\xff\xd8 SECRET clip \xff\xd9"


@pytest.mark.parametrize(
    "options", [{}, {"progressive": True}, {"restart_marker_blocks": 1}, {"keep_rgb": True}]
)
def test_pixels_profile_and_lens_stay_and_nothing_else(options):
    before = private_jpeg(icc_profile=P3_PROFILE, **options)
    after = without_metadata(before)
    old, new = (Image.open(io.BytesIO(data)) for data in (before, after))
    assert b"SECRET" not in after and np.array_equal(old, new)
    assert new.info["icc_profile"] == P3_PROFILE
    exif = new.getexif()
    assert exif.keys() == {TAG.Model, TAG.Orientation, IFD.Exif}
    assert LENS.items() < exif.get_ifd(IFD.Exif).items()
    assert exif.get_ifd(IFD.Interop) == {1: "R03"}


@pytest.mark.filterwarnings("ignore::UserWarning")
@given(place=st.integers(30, 280), byte=st.integers(0, 255))
def test_damaged_tags_cost_no_pixel(place, byte):
    whole = private_jpeg()
    damaged = whole[:place] + bytes([byte]) + whole[place + 1 :]
    scan = without_metadata(whole).partition(b"\xff\xdb")[2]
    assert without_metadata(damaged).endswith(scan)


@pytest.mark.parametrize("orientation", [1, 6])
def test_a_copied_photo_has_its_colours_and_no_secret(tmp_path, orientation):
    image = Image.new("RGB", (16, 8), GREEN)
    (photo := tmp_path / "a.jpeg").write_bytes(
        private_jpeg(image, orientation, icc_profile=P3_PROFILE, quality=100)
    )
    (frame,) = frames_from_photos([photo], tmp_path, tmp_path)
    assert b"SECRET" not in (tmp_path / frame.name).read_bytes()
    colors = read_image(tmp_path / frame.name)[..., :3].numpy()
    assert abs(colors - from_p3(GREEN)).max() <= 3  # JPEG rounds, twice if it is turned.
