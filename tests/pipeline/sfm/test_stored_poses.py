"""format_2 has the report of `ngp poses` on six stored photos, a mask and an empty file.

Never change these files. Format 1 is in the stored runs of release 0.1.
"""

import shutil
from pathlib import Path

import pytest

import ngp
from ngp.pipeline.sfm.pose_estimation import is_posed_from

SAMPLE = Path(__file__).with_name("format_2")
PROJECT = Path(__file__).parents[1] / "run/release_0_1/video/scene"


def test_a_report_of_format_2_knows_its_photos_and_masks(tmp_path):
    photos = shutil.copytree(PROJECT / "images", tmp_path / "photos")
    mask = Path(shutil.copy(SAMPLE / "frame_000001_mask.png", photos))
    (photos / "empty.jpg").touch()
    out = shutil.copytree(PROJECT, tmp_path / "out")
    shutil.copy(SAMPLE / "poses.json", out)

    with pytest.warns(ngp.NgpWarning, match="not placed.*empty.jpg"):
        report = ngp.estimate_poses(photos, out)
    assert (report.n_placed, list(report.unplaced)) == (6, ["empty.jpg"])
    assert all(is_posed_from(out, file) for file in photos.iterdir())
    assert not is_posed_from(out, SAMPLE / "poses.json")
    mask.unlink()
    with pytest.raises(ngp.InputError, match="with other masks"):
        ngp.estimate_poses(photos, out)
