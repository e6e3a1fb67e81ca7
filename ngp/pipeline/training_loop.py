"""The loop of a run: steps, a progress bar, saves, and a clean stop on a signal."""

import time
from collections.abc import Callable
from pathlib import Path

from ngp.pipeline.distributed.collectives import Ranks
from ngp.pipeline.distributed.ranks import single_process
from ngp.pipeline.interrupts import Terminated, deferred_interrupts
from ngp.pipeline.progress import ProgressBar
from ngp.pipeline.run.folder import RunWriter
from ngp.pipeline.training.trainer import Trainer

__all__ = ["run_to_the_end"]

_STEPS_PER_POLL = 8  # Several ranks ask each other only this often whether to stop or to save.


def run_to_the_end(
    trainer: Trainer,
    ranks: Ranks,
    folder: Path | None,
    writer: RunWriter | None,
    label: str,
    progress: bool,
    on_step: Callable[[Trainer], None] | None,
) -> None:
    """If the run has a `folder`, the first rank has its `writer`, and all help to save."""

    def status() -> str:
        return f"step {trainer.n_steps}, PSNR {trainer.psnr:.2f} dB"

    def save() -> None:
        began, state = time.monotonic(), trainer.state_dict()
        if writer:
            writer.save(trainer, state, began)
        ranks.barrier()

    with deferred_interrupts(relayed=ranks.size > 1) as interrupts:
        with ProgressBar(label, status, enabled=progress) as bar:
            while not trainer.done:
                if ranks.size == 1 or trainer.n_steps % _STEPS_PER_POLL == 0:
                    stops, saves = ranks.all_gather_numbers(
                        len(interrupts), bool(writer and writer.is_due)
                    )
                    if any(stops):
                        break
                    if any(saves):
                        save()
                trainer.step()
                bar.update(trainer.progress)
                if writer and writer.curves:
                    writer.curves.note_step(trainer)
                try:
                    if on_step:
                        with single_process():
                            on_step(trainer)
                except KeyboardInterrupt as interrupt:
                    interrupts.append(type(interrupt))
        if folder:
            save()
        stops, ends = ranks.all_gather_numbers(len(interrupts), Terminated in interrupts)
    if any(stops):
        kind = interrupts[0] if interrupts else Terminated if any(ends) else KeyboardInterrupt
        raise kind(
            f"Saved step {trainer.n_steps} in {folder}. Go on with --resume." if folder else ""
        )
