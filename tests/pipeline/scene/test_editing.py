import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch

import ngp
from ngp.pipeline.run.erasures import write_erased
from ngp.pipeline.scene.editing import keeps

UPPER_HALF = ngp.Box.between([-2, -2, 0], [2, 2, 2])
FRONT = ngp.Cameras.look_at([0, -4, 0], [0, 0, 0], [0, 0, 1], width=32, height=32, fov_y_degrees=40)


def halves(scene):
    """How much of the sphere shows above its equator, and how much below."""
    alpha = scene.render(FRONT, background="transparent")[0, :, 12:20, 3]
    return [round(float(rows.mean()), 1) for rows in (alpha[8:13], alpha[19:24])]


def test_a_box_is_kept_or_erased_and_the_scene_stays_whole(scene):
    cropped, erased = scene.cropped(UPPER_HALF), scene.erased(UPPER_HALF)
    assert (halves(cropped), halves(erased), halves(scene)) == ([1, 0], [0, 1], [1, 1])
    assert cropped.field.grid is erased.field.grid is scene.field.grid

    points = torch.tensor([[0, 0, 1], [0, 0, -1], [1, 0, 1.0]])
    both = cropped.erased(ngp.Box([1, 0, 1], [0.1, 0.1, 0.1]))
    assert keeps(both, points).tolist() == [True, False, False] and keeps(scene, points).all()


def test_a_crop_box_must_be_a_box_that_holds_something(scene):
    with pytest.raises(ngp.InputError, match="nothing in the crop box"):
        scene.cropped(ngp.Box([9, 9, 9], [1, 1, 1]))
    with pytest.raises(TypeError, match="ngp.Box"):
        scene.erased([UPPER_HALF])


@pytest.fixture
def checkpoint(sphere_run, tmp_path):
    return Path(shutil.copy(sphere_run / "checkpoint.safetensors", tmp_path))


def test_what_is_erased_from_a_run_stays_out_until_it_is_put_back(scene, checkpoint):
    stored = checkpoint.read_bytes()
    write_erased(checkpoint, scene, [UPPER_HALF])
    assert halves(ngp.load(checkpoint.parent)) == [0, 1] and checkpoint.read_bytes() == stored
    write_erased(checkpoint, scene, [])
    assert halves(ngp.load(checkpoint)) == [1, 1] and len(list(checkpoint.parent.iterdir())) == 1


def test_boxes_of_other_photos_do_not_count(scene, checkpoint):
    write_erased(checkpoint, replace(scene, cameras=scene.cameras[:3]), [UPPER_HALF])
    assert halves(ngp.load(checkpoint)) == [1, 1]


def test_version_1_opens_and_a_damaged_or_newer_file_is_named_and_kept(scene, checkpoint):
    file = checkpoint.with_suffix(".erased.json")
    version_1 = {
        "format": "fused-ngp-erased",
        "format_version": 1,
        "mean_camera": scene.cameras.centers.mean(dim=0).tolist(),
        "boxes": [
            {"center": [0, 0, 1], "size": [4, 4, 2], "axes": [[0, -1, 0], [1, 0, 0], [0, 0, 1]]}
        ],
    }
    file.write_text(json.dumps(version_1))
    assert halves(ngp.load(checkpoint)) == [0, 1]

    for change, cause in [({"boxes": [{"size": 1}]}, "damaged"), ({"format_version": 2}, "newer")]:
        file.write_text(json.dumps(version_1 | change))
        with pytest.raises(ngp.InputError, match=f"checkpoint.erased.json is .*{cause}"):
            ngp.load(checkpoint)
    with pytest.raises(ngp.InputError, match="newer"):
        write_erased(checkpoint, scene, [])
    assert file.exists()
