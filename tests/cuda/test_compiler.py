"""NVRTC needs no GPU, so these tests use the real one."""

import math
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

import ngp
from ngp.cuda import compiler, driver, launch, mlp, trace
from ngp.cuda.compiler import Program
from ngp.native.inputs import AdamRule, Rays, Shot, Weights
from ngp.ops.core.self_test import CAMERA, cases
from ngp.ops.network.grid_encoding import grid_encoding
from ngp.ops.network.mlp import FusedMlp
from ngp.ops.training.adam import _adam_factored
from ngp.ops.volume.march import march
from ngp.ops.volume.render_frame import render_frame
from ngp.pipeline.training.config_file import preset_names, read_config
from ngp.pipeline.training.plan import make_plan
from ngp.volume import Sampling
from tests.pipeline.training.test_fused_step import TINY, with_every_prior

pytest.importorskip("cuda.bindings")

# The most that a block may have, from the table of compute capabilities in the CUDA guide.
SHARED_KIB = {75: 64, 80: 163, 86: 99, 89: 99, 90: 227, 120: 99}


@pytest.fixture
def programs_of(monkeypatch):
    """The programs that some launchers, run on CPU tensors, would launch on an architecture."""

    def record(architecture, launch_all):
        programs = {}
        listener = SimpleNamespace(
            shared_bytes=1024 * SHARED_KIB[architecture],
            launch=lambda program, *_: programs.setdefault(program),
        )
        with monkeypatch.context() as patch:
            for module in (driver, mlp, trace):
                patch.setattr(module, "gpu_at", lambda device: listener)
            patch.setattr("ngp.ops.core.launch.cpu", launch)
            patch.setattr("ngp.ops.core.replay.cpu", launch)
            patch.setattr("ngp.ops.volume.trace.cpu", trace)
            patch.setattr(torch.Tensor, "new_empty", torch.Tensor.new_zeros)  # No count is written.
            launch_all()
        return set(programs)

    return record


def launch_self_tests():
    for case in cases():
        case.kernel(*case.arguments)


def launch_preset(name):
    """All that depends on the model, of what training and rendering launch."""
    config = read_config(ngp.TrainConfig, name)
    for contracted in (False, True):
        model = make_plan(config, 100, math.inf, "subject" if contracted else "object").model
        model = replace(model, log2_table_size=4)  # which is no compile-time size
        field = ngp.fields.RadianceField(model, contracted=contracted, occupancy_resolution=4)
        shape = field.shape(Sampling())
        grid, volume = shape.grid, shape.volume
        assert trace.fits(shape, None)

        table, points = torch.zeros(grid.n_entries, grid.n_features).half(), torch.zeros(1, 3)
        weights = Weights(table, *(torch.zeros(x.shape) for x in field.weights()[1:]))
        rays = Rays(points, points)
        ngp.ops.volume.trace.trace(shape, rays, weights)
        trace.record(shape.struct(weights), rays)
        render_frame(shape, weights, Shot(torch.tensor(CAMERA), 1, 1, points[0], False))
        march(volume, rays)
        factors = grid, points, *grid_encoding(grid, points, table)
        _adam_factored(AdamRule(*[0] * 6), table, table.bfloat16(), table.bfloat16(), *factors)
        for network, values in zip((shape.sample_mlp, shape.ray_mlp), weights[1:], strict=True):
            inputs = torch.zeros(1, network.n_inputs), values
            FusedMlp.backward_kernel((network,), inputs, FusedMlp.run((network,), *inputs), ())


@pytest.mark.parametrize("architecture", SHARED_KIB)
def test_no_shipped_variant_asks_for_more_shared_memory_than_there_is(programs_of, architecture):
    programs = programs_of(
        architecture, lambda: [launch_self_tests(), *map(launch_preset, preset_names())]
    )
    assert 0 < max(program.shared_bytes for program in programs) <= 1024 * SHARED_KIB[architecture]


@pytest.mark.every_architecture
@pytest.mark.parametrize("architecture", SHARED_KIB, ids="sm_{}".format)
def test_every_shipped_variant_compiles_and_the_default_ones_spill_nothing(
    programs_of, architecture, tiny_photos, monkeypatch
):
    monkeypatch.setattr("ngp.pipeline.training.trainer.examine", with_every_prior)
    fused_step = ngp.Trainer(tiny_photos, steps=9, config=TINY).step
    by_preset = {
        name: programs_of(architecture, lambda n=name: launch_preset(n)) for name in preset_names()
    }
    default = (
        programs_of(architecture, launch_self_tests)
        | programs_of(architecture, fused_step)
        | by_preset["gpu"]
        | by_preset["small"]
        | by_preset["default"]
    )
    programs = list(default.union(*by_preset.values()))
    files = {name.split("/")[-1][:-3] for name in compiler.sources() if name.endswith(".cu")}
    assert {program.stem for program in default} == files

    with ThreadPoolExecutor(2) as pool:
        results = pool.map(lambda program: compiler.compile_for(program, architecture), programs)
    for program, (image, log) in zip(programs, results, strict=True):
        assert image.startswith(b"\x7fELF") and "warning" not in log, (program, log)
        in_memory = re.findall(r"(\d+) bytes (?:stack frame|spill)", log)
        # The forward kernel has no register to spare for the step's three live numbers.
        allowed = 64 if program.stem == "trace" and "LIVE" in dict(program.sizes) else 0
        assert in_memory and (program not in default or max(map(int, in_memory)) <= allowed), (
            program,
            log,
        )


def test_an_architecture_that_nvrtc_does_not_know_gets_ptx():
    image = compiler.compile_for(Program("photo_loss"), 990).image
    assert b".entry ngp_PhotoLoss" in image and image.endswith(b"\0")


def test_a_compile_error_is_reported_with_the_log():
    with pytest.raises(ngp.GpuError, match="(?s)sm_80.*too little shared memory"):
        compiler.compile_for(Program("draw_rays", shared_bytes=4), 80)


def test_an_image_is_compiled_once_for_each_source_and_architecture(tmp_path, monkeypatch):
    monkeypatch.setenv("NGP_CACHE", str(tmp_path))
    first = compiler.image_of(Program("photo_loss"), 80)
    monkeypatch.setattr(compiler, "compile_for", lambda *_: compiler.Compiled(b"new", ""))
    assert compiler.image_of(Program("photo_loss"), 80) == first
    assert compiler.image_of(Program("photo_loss"), 90) == b"new"
    monkeypatch.setitem(compiler.sources(), "ngp/native/include/scalar.h", "")
    assert compiler.image_of(Program("photo_loss"), 80) == b"new"
