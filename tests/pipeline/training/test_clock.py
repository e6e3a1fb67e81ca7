import pytest

from ngp.pipeline.training.clock import QueueClock


def test_queued_steps_count_as_the_last_ones_took_and_a_wait_sets_the_total_right():
    clock = QueueClock()

    def interval(n_steps, each):
        """Queuing a step takes 1. Returns what was counted before the wait, and in all."""
        early = sum(clock.queued(1.0) for _ in range(n_steps))
        return early, early + clock.waited(n_steps * (each - 1))

    assert interval(4, 900) == (4, 3600)
    assert interval(6, 5) == (6, 30)
    assert interval(10, 4) == pytest.approx((50, 40))
