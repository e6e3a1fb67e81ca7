import json
import shutil

import numpy as np
import pytest
from PIL import Image

from ngp.errors import InputError, NgpWarning
from ngp.io import load_dataset
from ngp.pipeline.evaluation.scoring import evaluate
from ngp.pipeline.train import train


@pytest.mark.parametrize(("background", "shade"), [("white", 1), ("black", 0)])
@pytest.mark.parametrize("preview", [False, True])
def test_psnr_is_the_mean_over_held_out_views(scene, sphere_dataset, background, shade, preview):
    files = sorted((sphere_dataset / "test").iterdir())
    photos = np.stack([np.asarray(Image.open(file)) / 255 for file in files])
    targets = photos[..., :3] * photos[..., 3:] + shade * (1 - photos[..., 3:])
    cameras = load_dataset(sphere_dataset).test.cameras
    images = scene.render(cameras, background=background, preview=preview).numpy()
    expected = np.mean(-10 * np.log10(((images - targets) ** 2).mean(axis=(1, 2, 3))))

    scores = evaluate(scene, background=background, preview=preview, progress=False)
    assert scores.psnr == pytest.approx(expected, abs=1e-3)
    assert scores.psnr > 18  # An empty scene scores about 10.
    assert 0.5 < scores.ssim < 1 and scores.views == 3 and scores.frame_s > 0


def test_a_moved_dataset_is_scaled_and_split_as_in_training(sphere_copy, tmp_path):
    dataset = load_dataset(sphere_copy, downscale=2, holdout=4)
    scene = train(dataset, steps=2, progress=False)
    before = evaluate(scene, dataset, progress=False)
    moved = shutil.move(sphere_copy, tmp_path / "moved")
    with pytest.raises(InputError, match="moved or deleted.*--scene"):
        evaluate(scene)
    after = evaluate(scene, moved, progress=False)
    assert (after.psnr, after.views) == (before.psnr, 4)


def test_another_dataset_is_not_scored_silently(scene, sphere_copy):
    file = sphere_copy / "transforms_train.json"
    transforms = json.loads(file.read_text())
    transforms["frames"][0]["transform_matrix"][0][3] += 0.1
    file.write_text(json.dumps(transforms))
    with pytest.warns(NgpWarning, match="does not have the training cameras"):
        evaluate(scene, sphere_copy, progress=False)


def test_without_held_out_views_the_error_names_the_flag(sphere_dataset):
    scene = train(sphere_dataset / "transforms_train.json", steps=1, progress=False)
    with pytest.raises(InputError, match="no held-out views.*--holdout"):
        evaluate(scene)


def test_a_transparent_background_cannot_be_scored(scene):
    with pytest.raises(InputError, match="'white' or 'black'"):
        evaluate(scene, background="transparent")
