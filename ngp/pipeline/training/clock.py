"""The time that steps take on a device that the host runs ahead of."""


class QueueClock:
    """Between two waits, a step is taken to last as long as those before the first of them did.

    Otherwise the schedules would stand still, and a run overrun its budget by all that is queued.
    """

    def __init__(self) -> None:
        self._usual: float | None = None  # The first steps compile, and so tell nothing.
        self._n_steps, self._measured, self._counted = 0, 0.0, 0.0

    @property
    def is_ahead(self) -> bool:
        """Whether steps were queued since the last wait."""
        return self._n_steps > 0

    def queued(self, seconds: float) -> float:
        """What to count for a step that took the host so long."""
        counted = max(seconds, self._usual or 0.0)
        self._n_steps += 1
        self._measured += seconds
        self._counted += counted
        return counted

    def waited(self, seconds: float) -> float:
        """What to count, more or less, now that the host has waited so long for all steps."""
        measured = self._measured + seconds
        correction = measured - self._counted
        self._usual = 0.0 if self._usual is None else measured / self._n_steps
        self._n_steps, self._measured, self._counted = 0, 0.0, 0.0
        return correction
