"""What each of two ranks does under torchrun. It leaves its findings for test_two_ranks.py.

Each rank works in a folder of its own, as machines without a shared disk would. In the first
attempt they make their own process group, and one is killed. Torchrun then starts both again.
"""

import contextlib
import io
import math
import os
import signal
import sys
import warnings
import zlib
from importlib.util import find_spec
from pathlib import Path

import torch

import ngp
from ngp.cli import main
from ngp.ops.network.factored_gradient import FactoredGradient, dense_table_gradient
from ngp.pipeline.distributed.gradient_exchange import sum_gradients
from ngp.pipeline.distributed.ranks import current_ranks
from ngp.pipeline.run import folder as run_folder
from ngp.pipeline.run.checkpoint import to_state
from ngp.pipeline.training import step as training_step

RANK = int(os.environ["RANK"])
SMALL = ngp.TrainConfig(batch_size=1024, march_steps=24, occupancy_resolution=32)
# Past the first update of the exposures, and saved with rays that the poses have yet to use.
ROOM = {"steps": 114, "config": SMALL, "holdout": 4, "refine_poses": True, "progress": False}


def fingerprint(scene):
    tensors = to_state(scene)[0] | {"density": scene.field.occupancy.density}
    return {
        name: zlib.crc32(tensor.detach().contiguous().view(torch.uint8).numpy().data)
        for name, tensor in tensors.items()
    }


def command(line):
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        code = main(line.split())
    return code, out.getvalue(), err.getvalue()


def outcome(*arguments, **options):
    try:
        return fingerprint(ngp.train(*arguments, config=SMALL, progress=False, **options))
    except (Exception, KeyboardInterrupt) as error:
        return type(error).__name__, str(error)


def on_second_rank(step, act):
    return lambda trainer: RANK == 1 and trainer.n_steps == step and act(trainer)


def be_killed():
    def watch(trainer):
        run_folder.RunWriter.is_due = trainer.n_steps == 104
        if RANK == 1 and trainer.n_steps == 110:
            os.kill(os.getpid(), signal.SIGKILL)

    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # The survivor must end without torchrun's help.
    torch.distributed.init_process_group("gloo")
    try:
        ngp.train("../room", "killed", resume=True, on_step=watch, **ROOM)
    except ngp.NgpError as error:
        Path("../survivor.txt").write_text(str(error))
    os._exit(1)


def restart():
    steps = []
    scene = ngp.train(
        "../room", "killed", resume=True, on_step=lambda t: steps.append(t.n_steps), **ROOM
    )
    return steps[0], fingerprint(scene), fingerprint(ngp.train("../room", **ROOM))


def exchange(sphere, **model):
    """The fingerprint after each step, and the bytes received in the last one."""
    config = ngp.TrainConfig(ngp.ModelConfig(**model), batch_size=1024, march_steps=24)
    ranks, prints, received = current_ranks(), [], []

    def watch(trainer):
        prints.append(fingerprint(trainer.scene))
        received.append(ranks.n_bytes)

    scene = ngp.train(sphere, steps=34, config=config, on_step=watch, progress=False)
    return prints, received[-1] - received[-2], scene.field.grid.table.nbytes


def summed_gradient(log2_table_size):
    """The exchange's sum for batches of two sizes, and the sum of their dense gradients."""
    grid = ngp.nn.HashGrid(log2_table_size=log2_table_size, sparse_gradient=True)
    grid.n_active_levels, gradients = 5, []
    for rank in (0, 1):
        points = torch.rand(40 + 9 * rank, 3, generator=torch.Generator().manual_seed(rank))
        loss = (grid(points) * points[:, :1]).sum()
        gradients.append([*torch.autograd.grad(loss, grid.table), torch.full((3,), 1.0 + rank)])
    expected = grid.table.new_zeros(grid.table.shape)
    for gradient, _ in gradients:
        expected += dense_table_gradient(
            grid.shape, gradient.factors()[1], grid.table.detach(), gradient.factors()[2]
        )
    table, network = sum_gradients(current_ranks(), grid, gradients[RANK], 49)
    error = float((table - expected).abs().max() / expected.abs().max())
    return isinstance(table, FactoredGradient), error, network.tolist()


def spoil_one_loss(trainer):
    def spoiled(*arguments, plain=training_step.photo_loss):
        training_step.photo_loss = plain
        loss, scores = plain(*arguments)
        return loss * math.nan, scores

    training_step.photo_loss = spoiled


def skipped_step(sphere):
    tables = []

    def watch(trainer):
        tables.append(fingerprint(trainer.scene)["grid.table"])
        on_second_rank(2, spoil_one_loss)(trainer)

    outcome(sphere, steps=4, on_step=watch)
    return tables


def damaged_photo():
    dataset = ngp.load_dataset("../damaged")
    current_ranks().barrier()
    if RANK == 1:  # Only decoding shows it now, and only to the photo's owner.
        dataset.train.files[3].path.write_bytes(b"damaged")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        scene = ngp.train(dataset, steps=1, config=SMALL, progress=False)
    return scene.cameras.centers, [str(w.message) for w in caught if "r_03" in str(w.message)]


def alone(sphere):
    with ngp.single_process():
        return outcome(sphere, steps=3) if RANK == 1 else None


def findings(sphere):
    terminate = on_second_rank(5, lambda _: [signal.raise_signal(signal.SIGTERM) for _ in "12"])
    curves = RANK == 0 and find_spec("tensorboard") is not None
    timed = ngp.train(sphere, seconds=0.3, config=SMALL, progress=False)
    return {
        "restart": restart(),
        "factors": exchange(sphere, log2_table_size=16),
        "dense": exchange(sphere, log2_table_size=6, half_table=False),
        "sums": [summed_gradient(size) for size in (12, 4)],
        "timed": (timed.step, timed.seconds, fingerprint(timed)),
        "skipped": skipped_step(sphere),
        "damaged": damaged_photo(),
        "alone": alone(sphere),
        "curves": outcome(sphere, "curves", steps=1, tensorboard=curves),
        "terminated": outcome(sphere, "stopped", steps=12, on_step=terminate),
        "bug": outcome(sphere, steps=9, on_step=on_second_rank(3, lambda _: 1 / 0)),
        "other seeds": outcome(sphere, steps=1, seed=RANK),
        "missing": command(f"train {'nowhere' if RANK else sphere} --out none --steps 1"),
        "train": command(f"train {sphere} --out run --steps 2"),
        "taken": command(f"train {sphere} --out run --steps 1"),
        "from one": command(f"train {sphere} --out from_one --steps 202 --resume"),
        "eval": command("eval from_one --json"),
        "frames": command("render from_one --out frames --frames 3 --output depth"),
        "video": command("render from_one --out orbit.mp4 --frames 3"),
        "info": command("info run --json"),
    }


if __name__ == "__main__":
    os.chdir(f"rank_{RANK}")
    if os.environ["TORCHELASTIC_RESTART_COUNT"] == "0":
        be_killed()
    torch.save(findings(sys.argv[1]), Path("..") / f"findings_{RANK}.pt")
