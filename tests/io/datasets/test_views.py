import numpy as np
import pytest

from ngp.errors import InputError, NgpWarning
from ngp.io import load_dataset


@pytest.fixture
def views(put_image, put_transforms):
    put_image("a.png", (8, 6), (1, 2, 3))
    put_image("b.png", pixels=np.full((5, 3, 4), 9, np.uint8))
    put_image("c.png", (6, 10), (4, 5, 6))
    return load_dataset(put_transforms("a.png", "b.png", "c.png")).train


def test_mixed_sizes_and_modes_share_one_buffer(views):
    photos = views.load()
    assert photos.cameras.intrinsics[:, 2:].tolist() == [[4, 3], [1.5, 2.5], [3, 5]]
    assert photos.pixels[photos.starts].tolist() == [[1, 2, 3, 255], [9] * 4, [4, 5, 6, 255]]
    assert all(photos.image(i).equal(views.image(i)) for i in range(3))


def test_a_damaged_image_is_left_out_with_its_camera(views):
    views.files[0].path.write_bytes(b"damaged")
    with pytest.warns(NgpWarning, match="a.png"):
        photos = views.load()
    assert photos.cameras.centers[:, 0].tolist() == [1, 2] and photos.names == ["b.png", "c.png"]
    assert all(photos.image(i).equal(views.image(i + 1)) for i in range(2))
    views.files[1].path.unlink()
    with pytest.raises(InputError, match="Most images"):
        views.load()


def test_an_error_on_a_loader_thread_reaches_the_caller(views, put_image):
    put_image("c.png", (10, 6))
    with pytest.raises(InputError, match="c.png has changed size"):
        views.load()


@pytest.mark.parametrize("factor", [2, 3, 4])
def test_downscaled_pixels_stay_on_their_rays_for_any_size(put_image, put_transforms, factor):
    # Red and green hold ten times each pixel's own coordinates, which averaging preserves.
    x, y = np.meshgrid(np.arange(23) + 0.5, np.arange(13) + 0.5)
    put_image("a.png", pixels=np.uint8(10 * np.stack([x, y, x], axis=-1)))
    path = put_transforms("a.png", cx=11, cy=7, k1=0.05)
    full, small = (load_dataset(path, downscale=k).train for k in (1, factor))
    assert small.cameras.sizes.tolist() == [[23 // factor, 13 // factor]]
    _, expected = full.cameras.rays(small.image(0)[None, ..., :2].double() / 10)
    np.testing.assert_allclose(small.cameras.rays()[1], expected, atol=1e-12)
