"""A whole visit: start the server, load or train the scene, and serve until Ctrl-C."""

import os
from contextlib import closing
from pathlib import Path
from typing import Any

import torch

from ngp.errors import InputError
from ngp.io.datasets.dataset import Dataset
from ngp.io.images.formats import import_extra
from ngp.ops.core.backend import checked_device
from ngp.pipeline.interrupts import deferred_interrupts
from ngp.pipeline.progress import say
from ngp.pipeline.run.checkpoint import CHECKPOINT_NAME, checkpoint_file, is_run, load_with_version
from ngp.pipeline.scene.scene import Scene
from ngp.pipeline.train import train
from ngp.pipeline.training.config import TrainConfig
from ngp.viewer.source import Source

LOOPBACK = "127.0.0.1"


def view(
    source: Scene | Dataset | str | os.PathLike[str],
    out: str | os.PathLike[str] | None = None,
    *,
    port: int | None = None,
    host: str = LOOPBACK,
    device: torch.device | str = "cpu",
    seconds: float | None = None,
    steps: int | None = None,
    downscale: int | None = None,
    holdout: int | None = None,
    config: TrainConfig | str | os.PathLike[str] | None = None,
    seed: int | None = None,
    refine_poses: bool = False,
    subject: bool = False,
    resume: bool = False,
    overwrite: bool = False,
    tensorboard: bool = False,
) -> Scene:
    """Print an address, show a scene there until Ctrl-C, and then return what is not erased.

    Args:
        source: A scene, a run folder or a checkpoint; or a dataset, which trains while you watch.
        out: The folder for camera paths and exports, and for the run that a dataset trains. By
            default the first two go into the folder of the run that is shown, or else the current
            one, and training is not saved.
        port: By default the first free one from 8080. With 0, the system picks one.
        host: The address to listen on. Beyond loopback, the page's address has a secret token.
        device: Where to load or train. A `Scene` stays where it is.
        subject: Show, or train, only the thing that the photos circle.

    The other arguments are for a dataset, as in `train`.

    Raises:
        InputError: If viser is missing, the port is taken, or `load` or `train` raises it.
        KeyboardInterrupt: On Ctrl-C or SIGTERM before training has ended, as in `train`.
    """
    import_extra("viser", "viewer", "The viewer")
    from ngp.viewer.server import serving
    from ngp.viewer.session import Session

    training: dict[str, Any] = {
        "seconds": seconds,
        "steps": steps,
        "downscale": downscale,
        "holdout": holdout,
        "config": config,
        "seed": seed,
        "refine_poses": refine_poses,
        "subject": subject,
        "resume": resume,
        "overwrite": overwrite,
        "tensorboard": tensorboard,
    }
    checkpoint = None
    if not isinstance(source, Scene | Dataset):
        path = Path(source).expanduser()
        if not os.path.exists(path):
            raise InputError(f"{source} does not exist. Give a run or a dataset.")
        if is_run(path) and resume:
            out = out or path
        elif is_run(path):
            checkpoint = checkpoint_file(path).absolute()
            source = load_with_version(path, checked_device(device))[0]
    is_part = False
    if isinstance(source, Scene):
        _check_unused(training | {"subject": False})
        whole, source = source, source.subject() if subject else source
        is_part = source.field is not whole.field
    elif out is not None:
        checkpoint = Path(out).expanduser().absolute() / CHECKPOINT_NAME
    folder = (
        Path(out).expanduser() if out is not None else checkpoint.parent if checkpoint else Path()
    )
    stored = Source(folder.absolute(), checkpoint, is_part)

    with serving(host, port) as server, closing(Session(server, stored)) as session:
        print(f"Viewing at {server.url} until Ctrl-C", flush=True)
        if not isinstance(source, Scene):
            say("This run will not be saved. To keep one, give --out.", enabled=out is None)
            source = train(source, out, device=device, on_step=session.watch, **training)
        with deferred_interrupts() as interrupts:
            session.show(source)
            while not interrupts:
                session.serve()
    return source.erased(*session.erased)


def _check_unused(training: dict[str, Any]) -> None:
    given = [name for name, value in training.items() if value is not None and value is not False]
    if given:
        raise InputError(
            f"This scene is already trained, so it takes no {', '.join(given)}. To train on while "
            "you watch: ngp view SCENE --out RUN --resume."
        )
