import numpy as np
import pytest
import torch

from ngp.errors import InputError
from ngp.geometry import Cameras
from ngp.io import Photos

CAMERAS = Cameras([np.eye(4)] * 2, [1, 1, 1, 1], [[3, 2], [1, 4]])
IMAGES = [torch.arange(24).byte().view(2, 3, 4), torch.ones(4, 1, 4, dtype=torch.uint8)]


def test_images_are_views_of_one_buffer():
    photos = Photos.from_images(CAMERAS, IMAGES)
    assert photos.starts.tolist() == [0, 6]
    assert all(photos.image(i).equal(IMAGES[i]) for i in range(len(photos)))
    assert photos.image(-1).data_ptr() == photos.pixels[6].data_ptr()


def test_parts_that_do_not_fit_the_cameras_are_refused():
    pixels = torch.zeros(10, 4, dtype=torch.uint8)
    with pytest.raises(InputError, match=r"uint8 \[10, 4\]"):
        Photos.from_pixels(CAMERAS, pixels[1:])
    with pytest.raises(InputError, match="starts"):
        Photos(CAMERAS, pixels, torch.tensor([0, 7]))
    with pytest.raises(InputError, match="images"):
        Photos.from_images(CAMERAS, IMAGES[::-1])
