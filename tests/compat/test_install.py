"""What `install` does for every front end."""

import importlib
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from ngp import StaleGraphError

HOLDERS = ["local", "attribute", "buffer", "list", "fused"]

without_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")


def run(program, *arguments):
    command = [sys.executable, "-m", "ngp.compat", Path(__file__).parent / program, *arguments]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    return result


@without_gpu
def test_a_program_for_cuda_runs_on_the_cpu_and_is_told_so_once():
    assert run("cuda_program.py").stderr.count("runs on the CPU") == 1


def test_a_spawned_worker_has_the_front_ends_too(tmp_path):
    (script := tmp_path / "workers.py").write_text(
        "import multiprocessing, tinycudann\n"
        "if __name__ == '__main__':\n"
        "    worker = multiprocessing.get_context('spawn').Process(target=print, args=['here'])\n"
        "    worker.start(), worker.join()\n"
    )
    assert run(script).stdout == "here\n"


@without_gpu
def test_a_field_for_cuda_with_a_scaler_trains_as_well_as_one_for_float32(sphere_dataset):
    printed = run("instant_ngp_program.py", sphere_dataset, "1", "60").stdout
    for_gpu, in_float32 = map(float, printed.split())
    assert for_gpu > 20 and for_gpu == pytest.approx(in_float32, abs=0.1)


def next_line():
    return f"test_install.py:{sys._getframe(1).f_lineno + 1}"


@pytest.mark.parametrize(
    ("holder", "retain_graph"), [("local", True), *((h, False) for h in HOLDERS)]
)
def test_a_kept_tensor_is_named_with_its_line_whichever_node_raises(
    installed, holder, retain_graph
):
    network = importlib.import_module("tinycudann").Network(3, 3, {"n_hidden_layers": 1})
    leaf, lines = torch.ones(3, requires_grad=True), {}

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            lines["attribute"] = next_line()
            self.box = leaf.square() + 1
            lines["buffer"] = next_line()
            self.register_buffer("corner", leaf.square())

    model, optimizer = Model(), torch.optim.SGD([leaf, network.params])
    lines["local"] = next_line()
    size = leaf.square()
    lines["list"] = next_line()
    sizes = [leaf.square()]
    lines["fused"] = next_line()
    code = network(torch.ones(3))
    with pytest.raises(StaleGraphError, match=rf"held by .*{lines[holder]}\b") as raised:
        for _ in range(2):
            kept = size, model.box, model.corner, sizes[0], code
            loss = network(kept[HOLDERS.index(holder)]).sum()
            del kept
            loss.backward(retain_graph=retain_graph)
            optimizer.step()
    assert "retain_graph" not in str(raised.value) and ".detach()" in str(raised.value)
    assert str(raised.value).count("held by") == 1


def test_an_edit_in_place_within_one_batch_keeps_torchs_error(installed):
    y = torch.ones(1, requires_grad=True).exp()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.add_(1).backward()


@pytest.mark.parametrize(
    "statement",
    [
        "from nerfacc import ray_marching",
        "import nerfacc.grid.cuda",
        "import nerfacc; nerfacc.OccGridEstimator([0, 0, 0, 1, 1, 1], 2).every_n_step",
        "import theseus; theseus.DCEM",
        "import theseus; theseus.eb.GPCostWeight",
        "import theseus; theseus.Objective().vectorized",
        "from theseus.geometry.se3 import SE3",
        "from tinycudann.modules import null_tensor_like",
        "import tinycudann; tinycudann.Encoding(1, {'otype': 'Identity'})._native_tcnn_module",
    ],
)
def test_a_missing_name_says_so(installed, statement):
    with pytest.raises((ImportError, AttributeError), match="not part of fused-ngp's front end"):
        exec(statement)
