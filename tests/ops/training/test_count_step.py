import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from ngp.ops import use_backend
from ngp.ops.training.count_step import count_step
from ngp.pipeline.training.counts import Counts

STEP = st.tuples(
    st.sampled_from([0, 64, 5000]),
    st.sampled_from([0.3, math.nan, math.inf]),
    st.sampled_from([None, 0, 7001]),
    st.sampled_from([(9.0, 3.0, 70.0), (0.0, 0.0, 0.0), (math.nan, 1.0, 1.0)]),
)


@given(steps=st.lists(STEP, min_size=1, max_size=6), n_ranks=st.integers(1, 3))
def test_the_kernel_matches_the_reference(native_backend, steps, n_ranks):
    def run():
        counts = Counts(torch.empty(0).device)
        for n_rays, *totals in steps:
            totals = [None if x is None else torch.tensor(x) for x in totals]
            count_step(counts.row, n_rays, n_ranks, 30_001.0, 41_003.0, *totals)
        return counts.row

    found = run()
    with use_backend("reference"):
        assert_close(found, run(), rtol=1e-12, atol=0)


def test_batches_come_to_hold_the_samples_that_are_asked_for(backend):
    counts, loss, sums = Counts(torch.empty(0).device), torch.tensor(1.0), torch.ones(3)
    for _ in range(50):
        n_rays = int(counts["next_rays"])
        count_step(counts.row, n_rays, 1, 30_000.0, 0.0, loss, torch.tensor(5 * n_rays), sums)
    assert 5 * n_rays == pytest.approx(30_000, abs=5 * 64)
