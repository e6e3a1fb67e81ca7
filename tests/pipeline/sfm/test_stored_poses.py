"""format_2 and format_3 have reports of `ngp poses` on six stored photos, a mask and an empty file.

Never change these files. Format 1 is in the stored runs of release 0.1.
"""

import shutil
from pathlib import Path

import pytest

import ngp
from ngp.pipeline.sfm.pose_estimation import is_posed_from

SAMPLE = Path(__file__).with_name("format_2")
PROJECT = Path(__file__).parents[1] / "run/release_0_1/video/scene"


@pytest.mark.parametrize("sample", ["format_2", "format_3"])
def test_a_report_knows_its_photos_and_masks(tmp_path, sample):
    photos = shutil.copytree(PROJECT / "images", tmp_path / "photos")
    mask = Path(shutil.copy(SAMPLE / "frame_000001_mask.png", photos))
    (photos / "empty.jpg").touch()
    out = shutil.copytree(PROJECT, tmp_path / "out")
    shutil.copy(SAMPLE.with_name(sample) / "poses.json", out)

    with pytest.warns(ngp.NgpWarning, match="not placed.*empty.jpg"):
        report = ngp.estimate_poses(photos, out)
    assert (report.n_placed, list(report.unplaced)) == (6, ["empty.jpg"])
    assert all(is_posed_from(out, file) for file in photos.iterdir())
    assert not is_posed_from(out, SAMPLE / "poses.json")
    mask.unlink()
    with pytest.raises(ngp.InputError, match="with other masks"):
        ngp.estimate_poses(photos, out)


def test_without_its_model_a_result_still_tells_its_images_from_the_users(tmp_path):
    shutil.copytree(PROJECT / "images", tmp_path / "images")
    shutil.copy(SAMPLE.with_name("format_3") / "poses.json", tmp_path)
    (tmp_path / "images" / "mine.jpg").touch()
    with pytest.raises(ngp.InputError, match="mine.jpg is not from `ngp poses`"):
        ngp.estimate_poses(PROJECT / "images", tmp_path, overwrite=True)
