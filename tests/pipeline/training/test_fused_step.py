"""The fused step against the same step through the public modules and autograd."""

import pytest
import torch
from torch.utils._pytree import tree_map_only

import ngp
from ngp.io.datasets.photos import Photos
from ngp.pipeline.scene.backdrop import BackdropConfig
from ngp.pipeline.training.capture import Capture, examine

TINY = ngp.TrainConfig(
    ngp.ModelConfig(
        log2_table_size=10, base_resolution=4, finest_resolution=32, sample_width=64, n_ray_layers=2
    ),
    batch_size=2048,
    march_steps=16,
    occupancy_resolution=32,
)


def copied(state):
    return tree_map_only(torch.Tensor, torch.clone, state)


def with_every_prior(*arguments):
    found = examine(*arguments)
    windows = torch.rand(2, 3, 3, 4, device="cpu")
    windows[..., 0], windows[..., 3] = windows[..., 0] - 1, (3 * windows[..., 3]).floor()
    priors = {"maps": windows.half(), "views": torch.arange(len(arguments[0].all_cameras)) % 2}
    backdrop = BackdropConfig("camera", [0.0] * 3, [0.0, 0, 1], 0.5, 16, [0.0] * 5, [1.0] * 5)
    return Capture(found.kind, found.framing, found.detail, found.near, priors, backdrop)


@pytest.mark.parametrize("is_capture", [False, True])
def test_both_give_the_same_gradients_and_counts(
    native_backend, mlp_error, tiny_photos, monkeypatch, is_capture
):
    device, tolerance = torch.get_default_device(), 2e-2 + 10 * mlp_error()
    with torch.device("cpu"):
        pixels, n = tiny_photos.pixels.clone(), len(tiny_photos.pixels)
        pixels[:, 3] |= 255 * is_capture
        extras = (torch.arange(n) % 50 > 0, torch.full((n,), 4.0)) if is_capture else ()
        photos = Photos.from_pixels(tiny_photos.cameras, pixels, *extras)
        if is_capture:
            monkeypatch.setattr("ngp.pipeline.training.trainer.examine", with_every_prior)
        fused = ngp.Trainer(photos, steps=100, config=TINY, device=device)
        for _ in range(3):  # On a GPU, the last two and the next are a graph's.
            fused.step()
        before = copied(fused.state_dict())
        plain = ngp.Trainer(photos, steps=100, state=copied(before), device=device)
        plain._fused = None
        for trainer in (fused, plain):
            for moments in trainer._problem.optimizer.state.values():
                moments["exp_avg"].zero_(), moments["exp_avg_sq"].zero_()
            trainer.step()
        ours, theirs = fused.state_dict(), plain.state_dict()

    def assert_alike(a, b):
        # A half table's moments are rounded at random to 8 bits.
        assert b.any() and (a.float() - b.float()).norm() <= tolerance * b.float().norm()

    assert len(ours["optimizer"]) == 3 + 2 * is_capture
    for number, moments in ours["optimizer"].items():
        others = theirs["optimizer"][number]
        assert_alike(moments["exp_avg_sq"].sqrt(), others["exp_avg_sq"].sqrt())
        if moments["exp_avg"].ndim == 1:
            assert_alike(moments["exp_avg"], others["exp_avg"])
    moves = (x["field"]["grid.table"] - before["field"]["grid.table"] for x in (ours, theirs))
    assert torch.eq(*(x.sign() for x in moves)).float().mean() > 0.99
    assert ours["tally"] == pytest.approx(theirs["tally"], rel=1e-3)
    assert_alike(ours["sampler"]["errors"], theirs["sampler"]["errors"])
    for part in ("exposure", "transients") * is_capture:
        assert_alike(ours[part]["sums"], theirs[part]["sums"])


def test_a_grid_that_is_changed_between_steps_is_the_one_marched(tiny_photos):
    trainer = ngp.Trainer(tiny_photos, steps=100, config=TINY)
    trainer.step()
    n_samples, grid = trainer.n_samples, trainer.scene.field.occupancy
    grid.set_occupied(torch.zeros_like(grid.occupied))
    trainer.step()
    assert trainer.n_samples == n_samples > 0


def test_a_step_ends_the_graphs_that_saved_the_weights(tiny_photos, random_rays):
    trainer = ngp.Trainer(tiny_photos, steps=100, config=TINY)
    color = trainer.scene.field(*random_rays(9)[:2]).color
    trainer.step()
    with pytest.raises(ngp.StaleGraphError):
        color.sum().backward()
