import math
from dataclasses import replace

import pytest
import torch

import ngp
from ngp.io.datasets.photos import Photos
from ngp.pipeline.run.checkpoint import to_state
from ngp.pipeline.training.config import ModelConfig
from ngp.pipeline.training.plan import budget_of, make_plan

SMALL_BATCHES = ngp.TrainConfig(batch_size=12_000)


def run(photos, **options):
    trainer = ngp.Trainer(photos, **options)
    while not trainer.done:
        trainer.step()
    return trainer


def opaque(photos):
    pixels = photos.pixels.clone()
    pixels[:, :3] *= pixels[:, 3:] > 127
    pixels[:, 3] = 255
    return Photos.from_pixels(photos.cameras, pixels)


@pytest.mark.parametrize("unbounded", [False, True])
def test_the_weights_do_not_depend_on_the_number_of_threads(tiny_photos, threads, unbounded):
    photos, states = opaque(tiny_photos) if unbounded else tiny_photos, []
    for n in (1, 2, 6):
        threads(n)
        scene = run(photos, steps=50, config=SMALL_BATCHES).scene
        states.append(to_state(scene)[0])
    assert scene.bounds.contracted == unbounded
    assert all(torch.equal(state[key], states[0][key]) for state in states for key in state)


def test_the_references_train_too(tiny_photos):
    with ngp.ops.use_backend("reference"):
        trainer = ngp.Trainer(tiny_photos, steps=40, config=ngp.TrainConfig(batch_size=2048))
        trainer.step()
        first = trainer.psnr
        while not trainer.done:
            trainer.step()
    assert trainer.psnr > first + 2


def test_a_loss_that_stays_nan_stops_the_run_and_spares_the_table(tiny_photos):
    trainer = ngp.Trainer(tiny_photos, steps=100)
    field = trainer.scene.field
    field.ray_mlp.weights.data.fill_(math.nan)
    table = field.grid.table.detach().clone()
    with pytest.raises(ngp.TrainingError, match="not been finite since step 0"):
        while not trainer.done:
            trainer.step()
    assert torch.equal(field.grid.table, table)


@pytest.mark.parametrize("limits", [{}, {"steps": 0}, {"seconds": -1}, {"seconds": math.nan}])
def test_a_run_needs_a_limit(tiny_photos, limits):
    with pytest.raises(ngp.InputError, match="positive limit"):
        ngp.Trainer(tiny_photos, **limits)


@pytest.mark.parametrize("contracted", [False, True])
def test_the_model_follows_the_budget_up_to_what_the_photos_hold(contracted):
    def model(seconds, n_pixels):
        effort = budget_of(seconds, math.inf, n_threads=2)
        return make_plan(
            ngp.TrainConfig(), effort, n_pixels, "subject" if contracted else "object"
        ).model

    assert model(600, 2000).finest_resolution > 1.5 * model(30, 2000).finest_resolution
    assert model(600, 2000).log2_table_size > model(30, 2000).log2_table_size
    assert model(600, 100).finest_resolution == model(30, 100).finest_resolution


def test_settings_that_are_given_win(tiny_photos):
    model = ModelConfig(n_levels=3, finest_resolution=12, half_table=False)
    config = ngp.TrainConfig(model, march_steps=10, occupancy_resolution=32, distortion_weight=0.0)
    trainer = run(tiny_photos, steps=40, config=config)
    field = trainer.scene.field
    assert (field.grid.shape.resolutions, field.grid.table.dtype) == ((12,) * 3, torch.float32)
    assert (field.step, field.occupancy.resolution) == (0.2, 32)
    assert trainer.config.distortion_weight == 0
    assert None not in (*vars(trainer.config).values(), *vars(trainer.config.model).values())


@pytest.mark.parametrize(
    "options",
    [{"learning_rate": 0}, {"batch_size": 1}, {"march_steps": 2}, {"occupancy_resolution": 100}],
)
def test_a_bad_setting_is_refused_by_name(options):
    with pytest.raises(ngp.InputError, match=next(iter(options))):
        ngp.TrainConfig(**options)


def test_the_mic_keeps_its_cable_and_scores_alike_on_white_and_black(shared_data):
    dataset = ngp.load_dataset(shared_data / "mic", downscale=2)
    scene = ngp.train(dataset, steps=400, config=SMALL_BATCHES, progress=False)
    few = replace(dataset, test=dataset.test.select(range(0, len(dataset.test), 3)))
    white, black = (
        ngp.evaluate(scene, few, background=name, progress=False) for name in ("white", "black")
    )
    assert white.psnr > 29
    assert abs(white.psnr - black.psnr) < 2
    solid = dataset.test.image(0)[..., 3] == 255
    alpha = scene.render(dataset.test.cameras[0], background="transparent")[0, ..., 3]
    assert (alpha[solid] > 0.5).float().mean() > 0.995


def test_a_real_capture_trains_unbounded_through_its_lens(shared_data):
    with pytest.warns(ngp.NgpWarning, match="17") as caught:
        dataset = ngp.load_dataset(shared_data / "fox", downscale=8, holdout=8)
    assert len(caught) == 1
    scene = ngp.train(dataset, steps=300, config=SMALL_BATCHES, progress=False)
    assert scene.bounds.contracted
    assert ngp.evaluate(scene, dataset, progress=False).psnr > 26


def test_the_smallest_budget_still_takes_a_step_even_without_grad_mode(tiny_photos):
    with torch.no_grad():
        trainer = run(tiny_photos, seconds=1e-9)
    assert trainer.n_steps == 1 and trainer.n_samples > 0


def test_photos_of_nothing_and_a_field_that_no_ray_meets_are_errors(tiny_photos):
    blank = Photos.from_pixels(tiny_photos.cameras, torch.zeros_like(tiny_photos.pixels))
    with pytest.raises(ngp.InputError, match="wholly transparent"):
        ngp.Trainer(blank, steps=100)
    trainer = ngp.Trainer(tiny_photos, steps=100)
    grid = trainer.scene.field.occupancy
    grid.forbid(torch.ones_like(grid.occupied))
    with pytest.raises(ngp.TrainingError, match="No ray has met the scene"):
        while not trainer.done:
            trainer.step()
