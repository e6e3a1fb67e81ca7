import math

import pytest
from PIL import Image
from PIL.ExifTags import IFD, Base

from ngp.io.images.exif_lens import read_lenses

FILM = math.hypot(36, 24)
SENSOR = {"FocalLength": 18.0, "ExifImageWidth": 6000, "ExifImageHeight": 4000}


@pytest.fixture
def lenses(tmp_path):
    def read(*tag_sets):
        paths = [tmp_path / f"{i}.jpg" for i in range(len(tag_sets))]
        for path, tags in zip(paths, tag_sets, strict=True):
            exif = Image.Exif()
            exif.get_ifd(IFD.Exif).update({Base[name]: value for name, value in tags.items()})
            Image.new("RGB", (60, 40)).save(path, exif=exif)
        return read_lenses(paths)

    return read


@pytest.mark.parametrize(
    ("tags", "on_film"),
    [
        ({"FocalLengthIn35mmFilm": 27, "DigitalZoomRatio": 0.0}, 27),
        ({"FocalLengthIn35mmFilm": 27, "DigitalZoomRatio": 2.0}, 54),
        ({"FocalLengthIn35mmFilm": 54, "DigitalZoomRatio": 2.0, "Make": "Apple"}, 54),
        # A sensor of 24 x 16 mm has 250 pixels to the millimetre.
        (SENSOR | {"FocalPlaneXResolution": 6350.0, "FocalLengthIn35mmFilm": 0}, 27),
        (SENSOR | {"FocalPlaneXResolution": 2500.0, "FocalPlaneResolutionUnit": 3}, 27),
        (SENSOR | {"FocalPlaneXResolution": 72.0}, 0),
        (SENSOR, 0),
        ({}, 0),
    ],
)
def test_the_focal_length_comes_from_whichever_tags_there_are(lenses, tags, on_film):
    assert lenses(tags)[0].focal * FILM == pytest.approx(on_film)


@pytest.mark.parametrize("stated", [26, 52])
@pytest.mark.parametrize("make", ["Apple", "Other"])
def test_a_zoom_counts_once_whether_or_not_the_focal_length_includes_it(lenses, make, stated):
    wide, zoomed = lenses(
        {"Make": make, "FocalLengthIn35mmFilm": 26},
        {"Make": make, "FocalLengthIn35mmFilm": stated, "DigitalZoomRatio": 2.0},
    )
    assert (wide.focal * FILM, zoomed.focal * FILM) == pytest.approx((26, 52))


def test_a_zoom_alone_makes_another_lens(lenses):
    assert len(set(lenses({}, {"DigitalZoomRatio": 1.0}, {"DigitalZoomRatio": 1.5}))) == 2
