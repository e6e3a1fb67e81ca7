import re
import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from ngp.errors import InputError, NgpWarning
from ngp.io import load_dataset
from ngp.io.datasets.layouts import read_layout
from ngp.io.files.repairs import Repairs

LENS = {"f": 10, "b1": 0.5, "cx": 0.2, "cy": -0.3, "k1": 0.04, "k4": 0.01, "p1": 0.02, "p2": -0.01}
# The camera stands at (1, 2, 3), turned a quarter about z. The world is the chunk turned a quarter
# about x, doubled, and moved by 100 along x.
XML = f"""<?xml version="1.0" encoding="UTF-8"?>
<document version="2.0.0"><chunk>
<sensors><sensor id="4" type="frame">
<calibration class="initial"><f>99</f></calibration>
<calibration class="adjusted"><resolution width="8" height="6"/>
{"".join(f"<{key}>{value}</{key}>" for key, value in LENS.items())}</calibration>
</sensor></sensors>
<components><component id="0"><transform><rotation>1 0 0 0 0 -1 0 1 0</rotation>
<translation>100 0 0</translation><scale>2</scale></transform></component></components>
<cameras><group><camera sensor_id="4" component_id="0" label="a">
<transform>0 -1 0 1 1 0 0 2 0 0 1 3 0 0 0 1</transform></camera></group>
<camera sensor_id="4" label="off" enabled="false"/></cameras>
</chunk></document>"""


@pytest.fixture
def load(tmp_path, put_image):
    put_image("photos/a.JPG", format="JPEG")

    def write_and_load(text):
        (tmp_path / "cameras.xml").write_text(text)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*(found images in|differ in case)")
            return load_dataset(tmp_path).train

    return write_and_load


@pytest.mark.parametrize("kind", ["frame", "fisheye"])
def test_a_point_lands_where_metashapes_formulas_put_it(load, kind):
    local = np.array([0.3, -0.2, 1.0])
    in_chunk = np.array([1 - local[1], 2 + local[0], 3 + local[2]])
    in_world = 2 * in_chunk[[0, 2, 1]] * [1, -1, 1] + [100, 0, 0]
    radius = np.hypot(*local[:2])
    x, y = local[:2] * (np.arctan(radius) / radius if kind == "fisheye" else 1)
    f, b1, cx, cy, k1, k4, p1, p2 = LENS.values()
    r2 = x * x + y * y
    bent_x = x * (1 + k1 * r2 + k4 * r2**4) + p1 * (r2 + 2 * x * x) + 2 * p2 * x * y
    bent_y = y * (1 + k1 * r2 + k4 * r2**4) + p2 * (r2 + 2 * y * y) + 2 * p1 * x * y
    train = load(XML.replace('"frame"', f'"{kind}"'))
    pixel, depth = train.cameras.project(in_world[None])
    assert train.names == ["photos/a.JPG"] and depth.item() == pytest.approx(2)
    assert pixel[0, 0].tolist() == pytest.approx([4 + cx + (f + b1) * bent_x, 3 + cy + f * bent_y])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("</document>", "", "not valid XML"),
        ('"frame"', '"spherical"', "SPHERICAL .* not supported"),
        ("<f>10</f>", "<f>10</f><p3>1</p3>", "p3 and p4"),
        ("<f>10</f>", "<f>10,5</f>", '"f" must be a finite number'),
        ("<f>10</f>", "<f>10</f><b2>1e9</b2>", "skew is larger"),
        (" 0 0 0 1<", "<", "16 numbers, not 12"),
        ('id="4" type', 'id="5" type', "no calibration"),
    ],
)
def test_what_cannot_be_read_is_named(load, old, new, message):
    with pytest.raises(InputError, match=f"cameras.xml.*{message}"):
        load(XML.replace(old, new))


@pytest.mark.parametrize("downscale", [1, 2])
def test_a_skew_is_taken_out_of_the_photo(load, tmp_path, downscale):
    f, b2, cy = 50, 9, 24 + 5
    lens = f'width="64" height="48"/><f>{f}</f><b2>{b2}</b2><cy>5</cy></calibration>'
    u, v = np.meshgrid(np.arange(64) + 0.5, np.arange(48) + 0.5)
    x = (u - 32 - b2 * (v - cy) / f) / f
    Image.fromarray(np.uint8(128.5 + 150 * x)).save(tmp_path / "photos/a.JPG", "PNG")
    photos = load(re.sub(r'(?s)width="8".*</calibration>', lens, XML)).downscaled(downscale).load()

    width, height = photos.cameras.sizes[0].tolist()
    fx, _, cx, _ = photos.cameras.intrinsics[0].tolist()
    errors = photos.image(0)[..., 0].numpy() - (128 + 150 * (np.arange(width) + 0.5 - cx) / fx)
    usable = photos.usable.view(height, width).numpy()
    assert (
        np.abs(errors[usable]).max() < 1 + 1.5 * downscale and np.abs(errors[usable]).mean() < 0.7
    )
    assert not usable[0, 0] and not usable[-1, -1] and usable[:, 3:-3].mean() > 0.98


@given(at=st.integers(0, len(XML)), n_cut=st.integers(0, 9), junk=st.text("01-e. a", max_size=3))
def test_any_damage_gives_cameras_or_an_input_error(load, at, n_cut, junk):
    warnings.simplefilter("ignore", NgpWarning)
    try:
        assert load(XML[:at] + junk + XML[at + n_cut :]).cameras.centers.isfinite().all()
    except InputError as error:
        assert "cameras.xml" in str(error)


def test_the_cameras_of_a_real_export_see_its_region(shared_data):
    file = shared_data / "files/poses/metashape_cameras.xml"
    cameras = read_layout(file, Repairs(file))["train"].cameras()
    pixels, depths = cameras.project(np.array([[1.131, 0.129, -4.554]]))
    is_seen = ((pixels[:, 0] > 0) & (pixels[:, 0] < cameras.sizes)).all(dim=1)
    assert len(cameras) == 94 and (depths > 0).all() and is_seen.float().mean() > 0.5
