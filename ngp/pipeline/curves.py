"""Training curves for TensorBoard."""

from pathlib import Path

from torch import Tensor

from ngp.io.atomic import check_writable_folder
from ngp.io.image_formats import import_extra
from ngp.pipeline.trainer import Trainer

__all__ = ["Curves", "check_tensorboard", "event_files"]

_FOLDER_NAME = "logs"
_SUFFIX = ".fused-ngp"
_STEPS_PER_POINT = 10


def check_tensorboard() -> None:
    import_extra("tensorboard", "logs", "Writing training curves")


def event_files(run: Path) -> list[Path]:
    """Those that training has written into the folder `run`."""
    return list((run / _FOLDER_NAME).glob(f"events.out.tfevents.*{_SUFFIX}"))


class Curves:
    """Writes a new event file into `run`/logs, which carries on from where `trainer` stands."""

    def __init__(self, run: Path, trainer: Trainer) -> None:
        from torch.utils.tensorboard import SummaryWriter

        check_writable_folder(run / _FOLDER_NAME)
        # Purging hides the steps that a killed run took after its last save.
        self._writer = SummaryWriter(
            str(run / _FOLDER_NAME), purge_step=trainer.n_steps + 1, filename_suffix=_SUFFIX
        )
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
            self._writer.add_scalar(tag, value, trainer.n_steps)

    def note_save(self, trainer: Trainer, preview: Tensor) -> None:
        """Add what is too dear for every step, with `preview` [H, W, 3], and flush."""
        occupied, step = trainer.scene.field.occupancy.occupied, trainer.n_steps
        self._writer.add_scalar("train/occupied", int(occupied.sum()) / occupied.numel(), step)
        self._writer.add_image("preview", preview, step, dataformats="HWC")
        self._writer.flush()

    def close(self) -> None:
        self._writer.close()
