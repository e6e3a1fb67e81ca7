"""Training curves for TensorBoard."""

import time
from pathlib import Path
from typing import Any

from torch import Tensor

from ngp.errors import InputError
from ngp.io.files.atomic import check_writable_folder
from ngp.io.images.formats import import_extra
from ngp.pipeline.distributed.ranks import own_rank
from ngp.pipeline.training.trainer import Trainer

_FOLDER_NAME = "logs"
_SUFFIX = ".fused-ngp"
_STEPS_PER_POINT = 10


def check_tensorboard(run: Path | None) -> None:
    if run is None:
        raise InputError("Training curves go into the run's folder. Give it as out.")
    if own_rank() == 0:
        import_extra("tensorboard", "logs", "Writing training curves")


def event_files(run: Path) -> list[Path]:
    """Those that training has written into the folder `run`."""
    return list((run / _FOLDER_NAME).glob(f"events.out.tfevents.*{_SUFFIX}"))


class Curves:
    """Writes a new event file into `run`/logs, which carries on from where `trainer` stands."""

    def __init__(self, run: Path, trainer: Trainer) -> None:
        # Torch's SummaryWriter names its file after the machine, and needs a path in UTF-8.
        from tensorboard.compat.proto.event_pb2 import Event, SessionLog
        from tensorboard.summary.writer.record_writer import RecordWriter
        from torch.utils.tensorboard import summary

        check_writable_folder(run / _FOLDER_NAME)
        file = run / _FOLDER_NAME / f"events.out.tfevents.{time.time():.6f}{_SUFFIX}"
        self._writer, self._event = RecordWriter(file.open("xb")), Event
        self._summary: Any = summary
        self._write(trainer.n_steps + 1, file_version="brain.Event:2")
        # This hides the steps that a killed run took after its last save.
        self._write(trainer.n_steps + 1, session_log=SessionLog(status=SessionLog.START))
        self._last = trainer.n_steps, trainer.n_samples, trainer.seconds

    def note_step(self, trainer: Trainer) -> None:
        if trainer.n_steps % _STEPS_PER_POINT and not trainer.done:
            return
        now = trainer.n_steps, trainer.n_samples, trainer.seconds
        n_steps, n_samples, seconds = (new - old for new, old in zip(now, self._last, strict=True))
        self._last = now
        values = {
            "train/psnr": trainer.psnr,
            "train/samples_per_step": n_samples / n_steps,
            "time/seconds": trainer.seconds,
        }
        if seconds:  # Several ranks count a step's time only in the next one.
            values["time/samples_per_second"] = n_samples / seconds
        for tag, value in values.items():
            self._write(trainer.n_steps, summary=self._summary.scalar(tag, value))

    def note_save(self, trainer: Trainer, preview: Tensor) -> None:
        """Add what is too dear for every step, with `preview` [H, W, 3], and flush."""
        occupied, step = trainer.scene.field.occupancy.occupied, trainer.n_steps
        share = int(occupied.sum()) / occupied.numel()
        self._write(step, summary=self._summary.scalar("train/occupied", share))
        self._write(step, summary=self._summary.image("preview", preview, dataformats="HWC"))
        self._writer.flush()

    def close(self) -> None:
        self._writer.close()

    def _write(self, step: int, **content: object) -> None:
        event = self._event(wall_time=time.time(), step=step, **content)
        self._writer.write(event.SerializeToString())
