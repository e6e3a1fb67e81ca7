"""Training and rendering on a GPU, as a user starts them: torch's default device is the CPU."""

import json
import time
import warnings
from contextlib import contextmanager
from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close

import ngp
from ngp.cpu import library
from ngp.io.datasets.photos import Photos
from ngp.pipeline.training.config_file import read_config
from ngp.pipeline.training.plan import fit_to_device
from tests import emulator
from tests.emulator.graphs import Graph
from tests.pipeline.training import test_fused_step

# The GPU preset's widths, so that its kernels serve, and otherwise as little as will learn.
TINY = replace(test_fused_step.TINY, batch_size=1024)


@pytest.fixture
def cpu_kernels():
    try:
        library.load(library.default_isa())
    except ngp.NgpError as error:
        pytest.skip(str(error))


@pytest.fixture
def waits(request):
    """A context that gives a list, which afterwards has an entry for each time the host waited."""

    @contextmanager
    def on_the_emulator():
        found, all_waits = [], emulator.install().torch.waits
        n_before = len(all_waits)
        yield found
        found += all_waits[n_before:]

    @contextmanager
    def on_a_real_gpu():
        torch.cuda.set_sync_debug_mode("warn")
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("ignore")
            warnings.filterwarnings("always", ".*synchronizing CUDA operation")
            try:
                yield caught
            finally:
                torch.cuda.set_sync_debug_mode("default")

    return on_the_emulator if request.config.getoption("emulate") else on_a_real_gpu


def test_the_loss_follows_the_cpus(gpu, cpu_kernels, tiny_photos):
    def curve(device):
        trainer = ngp.Trainer(tiny_photos, steps=40, config=TINY, device=device)
        return torch.tensor([trainer.step() or trainer.psnr for _ in range(40)])

    found, expected = curve(gpu), curve("cpu")
    assert found[-1] > found[0] + 4
    # Both start with the same rays. Later, rounding leads them to draw different ones.
    assert_close(found[:10], expected[:10], atol=0.02, rtol=0)
    assert_close(found, expected, atol=0.5, rtol=0)


@pytest.mark.parametrize("unbounded", [False, True])
def test_steps_wait_for_the_gpu_only_at_occupancy_updates(gpu, waits, tiny_photos, unbounded):
    pixels = tiny_photos.pixels.clone()
    pixels[:, 3] |= 255 * unbounded
    photos = Photos.from_pixels(tiny_photos.cameras, pixels)
    trainer = ngp.Trainer(photos, steps=100, config=TINY, device=gpu)
    assert trainer.scene.bounds.contracted == unbounded
    trainer.step()
    trainer._next_update, n_waits = 4, []
    for _ in range(4):
        with waits() as found:
            trainer.step()
        n_waits.append(len(found))
    assert n_waits == [0, 0, 2, 2]  # The next update follows at once, so early in a run.


@pytest.mark.parametrize("ask", [lambda x: x.psnr, lambda x: x.n_samples, ngp.Trainer.state_dict])
def test_a_wait_for_the_gpu_between_steps_counts_as_training(gpu, tiny_photos, monkeypatch, ask):
    trainer = ngp.Trainer(tiny_photos, steps=100, config=TINY, device=gpu)
    trainer.step()
    read, before = trainer._counts.read, trainer.seconds
    monkeypatch.setattr(trainer._counts, "read", lambda: time.sleep(0.05) or read())
    ask(trainer)
    assert trainer.seconds > before + 0.04


def test_a_step_is_one_graph_or_plain_launches_if_capturing_fails(
    gpu, emulated, tiny_photos, monkeypatch
):
    def run():
        trainer = ngp.Trainer(tiny_photos, steps=100, config=TINY, device=gpu)
        for _ in range(4):
            trainer.step()
        return trainer.psnr, trainer.n_samples

    def refuse(*arguments, **options):
        raise RuntimeError("out of order")

    before = Graph.n_replays
    counted = run()
    assert Graph.n_replays == before + 3
    monkeypatch.setattr(Graph, "capture_begin", refuse)
    with pytest.warns(ngp.NgpWarning, match="launched one by one: out of order"):
        assert run() == pytest.approx(counted, rel=1e-4)  # Atomics come in any order.


def test_one_checkpoint_serves_both_devices(gpu, sphere_dataset, tmp_path):
    scene = ngp.train(sphere_dataset, tmp_path, steps=12, config=TINY, device=gpu, progress=False)
    view = scene.cameras[0].resized(16, 12)
    picture = scene.render(view)
    assert picture.device == gpu and picture.std() > 0.01 and (tmp_path / "preview.png").exists()
    with ngp.ops.use_backend("reference"):
        on_cpu = ngp.load(tmp_path)
        assert (on_cpu.render(view) - picture.cpu()).abs().mean() < 1e-3
    ngp.save(on_cpu, tmp_path)
    assert torch.equal(ngp.load(tmp_path, device=gpu).render(view), picture)


def test_every_command_runs_on_the_gpu(gpu, sphere_dataset, tmp_path, capsys):
    commands = pytest.importorskip("ngp.cli.commands").COMMANDS
    run, config, options = tmp_path / "run", tmp_path / "tiny.toml", {"device": str(gpu)}
    config.write_text("batch_size = 512\nmarch_steps = 8\n[model]\nlog2_table_size = 8")
    commands["train"](sphere_dataset, out=run, steps=2, downscale=4, config=config, **options)
    for output, background in (("color", "transparent"), ("depth", "white"), ("normal", "black")):
        settings = {"output": output, "background": background, "preview": True, **options}
        commands["render"](run, out=tmp_path / output, path="test", frames=1, **settings)
        assert (tmp_path / output / "00000.png").exists()
    commands["eval"](run, json=True, **options)
    assert json.loads(capsys.readouterr().out.splitlines()[-1])["psnr"] > 5


def test_the_references_train_on_the_gpu_too(gpu, tiny_photos):
    with ngp.ops.use_backend("reference"):
        trainer = ngp.Trainer(tiny_photos, steps=4, config=TINY, device=gpu)
        before = trainer.scene.field.grid.table.clone()
        for _ in range(2):
            trainer.step()
        trainer.scene.field.occupancy.update(trainer.scene.field.density)
        picture = trainer.scene.render(trainer.scene.cameras[0].resized(8, 6), preview=True)
    assert picture.isfinite().all() and (trainer.scene.field.grid.table != before).any()


def test_the_gpu_preset_fills_only_what_is_left_open(gpu):
    given = ngp.TrainConfig(ngp.ModelConfig(sample_width=16), march_steps=10)
    config, preset = fit_to_device(given, gpu)[0], read_config(ngp.TrainConfig, "gpu")
    assert (config.model.sample_width, config.march_steps) == (16, 10)
    assert config.batch_size == preset.batch_size
    assert config.model.log2_table_size == preset.model.log2_table_size


def test_photos_that_do_not_fit_are_refused_with_their_size(gpu, tiny_photos, monkeypatch):
    def to(tensor, *args, **kwargs):
        if tensor.dtype == torch.uint8:
            raise torch.OutOfMemoryError
        return real_to(tensor, *args, **kwargs)

    real_to = torch.Tensor.to
    monkeypatch.setattr(torch.Tensor, "to", to)
    with pytest.raises(ngp.InputError, match=r"take 8.19e-05 GB.*--downscale"):
        ngp.RaySampler(tiny_photos, device=gpu)


@pytest.mark.parametrize("device", ["cuda:99", "cuda:x", "mps"])
def test_a_device_that_does_not_exist_is_refused(gpu, sphere_dataset, device):
    with pytest.raises(ngp.InputError, match=device):
        ngp.train(sphere_dataset, steps=1, device=device)


def test_gains_masks_and_depths_add_no_wait_and_their_run_goes_on_elsewhere(
    gpu, waits, tiny_photos, monkeypatch
):
    monkeypatch.setattr("ngp.pipeline.training.exposure._FIRST_STEP", 0)
    monkeypatch.setattr("ngp.pipeline.training.exposure._STEPS_PER_UPDATE", 2)
    pixels, n = tiny_photos.pixels.clone(), len(tiny_photos.pixels)
    pixels[:, 3] = 255
    usable, depths = torch.arange(n) % 400 > 0, torch.full((n,), 4.0)
    photos = Photos.from_pixels(tiny_photos.cameras, pixels, usable, depths)
    trainer = ngp.Trainer(photos, steps=100, config=TINY, device=gpu)
    trainer.step()
    for _ in range(2):
        with waits() as found:
            trainer.step()
        assert not found
    assert (trainer.scene.gains != 1).any()
    with ngp.ops.use_backend("reference"):
        resumed = ngp.Trainer(photos, steps=100, state=trainer.state_dict())
        assert torch.equal(resumed.scene.field.grid.table, trainer.scene.field.grid.table.cpu())
        resumed.step()
    assert resumed.n_steps == 4 and resumed.psnr == pytest.approx(trainer.psnr, abs=1)


def test_a_mesh_is_made_on_the_gpu_as_on_the_cpu(gpu, sphere_dataset, tmp_path):
    for package in ("fast_simplification", "xatlas"):
        pytest.importorskip(package)
    with ngp.ops.use_backend("reference"):
        ngp.train(sphere_dataset, tmp_path, steps=50, downscale=2, config=TINY, progress=False)

    def extract(device):
        scene = ngp.load(tmp_path, device=device)
        scene.cameras = scene.cameras[:3]
        mesh = scene.extract_mesh(resolution=16, texture_size=32, refine_steps=2, progress=False)
        assert mesh.vertices.device == scene.device
        return ngp.mesh.render(mesh, scene.cameras[0]).cpu()

    with ngp.ops.use_backend("reference"):
        expected = extract("cpu")
    # Decimation may choose other edges after a difference in the last bit.
    assert (extract(gpu) - expected).abs().mean() < 0.02 < expected[..., 3].mean()
