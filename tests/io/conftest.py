import json
import warnings

import numpy as np
import pytest
from PIL import Image

from ngp.errors import NgpWarning


@pytest.fixture(autouse=True)
def no_unexpected_repairs():
    """A repair that a test does not ask for with `pytest.warns` is a failure."""
    with warnings.catch_warnings():
        warnings.simplefilter("error", NgpWarning)
        yield


@pytest.fixture
def put_image(tmp_path):
    """Writes a flat image under `tmp_path`, or the given pixels."""

    def put(name, size=(8, 6), color=(200, 100, 50), *, pixels=None, orientation=None, **options):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        image = Image.new("RGB", size, color) if pixels is None else Image.fromarray(pixels)
        if orientation:
            options["exif"] = Image.Exif()
            options["exif"][0x0112] = orientation
        image.save(path, **options)
        return path

    return put


@pytest.fixture
def put_transforms(tmp_path):
    """Writes a transforms file. A frame is a path or a dict of keys; frame i stands at x = i."""

    def put(*frames, name="transforms.json", **top):
        entries = []
        for x, frame in enumerate(frames):
            pose = np.eye(4)
            pose[0, 3] = x
            keys = {"file_path": frame} if isinstance(frame, str) else frame
            entries.append({"transform_matrix": pose.tolist()} | keys)
        (tmp_path / name).write_text(json.dumps({"fl_x": 10, "frames": entries} | top))
        return tmp_path / name

    return put
