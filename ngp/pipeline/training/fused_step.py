"""One training step as a few launches whose shapes never change.

The host only uploads the step's schedule. How many rays there are, how many samples they took and
whether the loss is finite stay on the device, so a GPU replays the step as a graph.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from ngp.native import structs
from ngp.native.inputs import AdamRule, Rays
from ngp.native.structs import Filled, Live
from ngp.native.training import (
    FEWEST_SAMPLES_PER_RAY,
    RAYS_MULTIPLE,
    Batch,
    LossWeights,
    RayBatch,
    objective,
)
from ngp.ops.core.backend import is_native
from ngp.ops.core.replay import Replay
from ngp.ops.training.adam import moments
from ngp.ops.volume.trace import fits
from ngp.pipeline.training.error_map import ERROR_RENEWAL, MIN_PDF
from ngp.pipeline.training.step import Problem, Stepped

_SPARE_SAMPLES = 2  # A GPU has room for at least so many batches, and skips a step that needs more.
_FEWEST_SAMPLES = 1 << 14


class FusedStep:
    """Trains `problem`, and fills its structs anew whenever a tensor of that has been replaced."""

    def __init__(self, problem: Problem) -> None:
        self._problem, self._weights = problem, problem.weights()
        device = self._weights[0].device
        # The seed, the march's step, the levels, the batch size, the loss's weights, and then the
        # rate, the decay and the seed of each parameter's update.
        n_values = 4 + len(LossWeights._fields) + 3 * len(self._weights)
        self._schedule = torch.zeros(n_values, dtype=torch.float64, device=device)
        self._staged = self._schedule.cpu()
        self._values = self._staged.numpy()
        self._replay, self._filled_for = Replay(device), tuple[Any, ...]()
        self._stepped: Stepped | None = None

    def is_possible(self) -> bool:
        """Whether the kernels can take the problem as it now stands."""
        problem, table = self._problem, self._weights[0]
        if not is_native(table):
            return False
        field, buffers = problem.field, problem.field.occupancy._buffers
        tensors: list[Any] = [*self._weights, buffers["clearance"], buffers["box"]]
        key = *[x.data_ptr() for x in tensors], field.near, id(problem.priors), id(problem.sums)
        if key != self._filled_for:
            # What the key names is kept, or its addresses could pass to something new.
            self._filled_for, self._kept = key, (tensors, problem.priors, problem.sums)
            self._stepped = None
            if fits(field.shape(problem.sampling), table):
                self._fill()
        return self._stepped is not None

    def __call__(self, weights: LossWeights, batch_size: float) -> Stepped:
        """The arguments are those of `autograd_step`. The next call overwrites the results."""
        field, optimizer = self._problem.field, self._problem.optimizer
        seed = self._problem.error_map.next_seed()
        values = [seed, field.step, field.grid.n_active_levels, batch_size, *weights]
        for group in optimizer.param_groups:
            for parameter in group["params"]:
                rule = optimizer.advance(group, parameter)
                values += rule.rate, rule.decay, rule.seed
        self._values[:] = values
        if self._staged is not self._schedule:  # So small a copy takes its source at once.
            self._schedule.copy_(self._staged, non_blocking=True)
        self._replay.run()
        # Kernels write behind autograd's back. This is what ends graphs that saved the weights.
        torch.autograd.graph.increment_version(self._weights)
        assert self._stepped
        return self._stepped

    def _fill(self) -> None:
        problem, live = self._problem, map(Live, self._schedule)
        field, counts, pool = problem.field, problem.error_map.counts, problem.error_map.pool
        seed, step, n_levels, batch_size = (next(live) for _ in range(4))
        loss_weights = LossWeights._make(next(live) for _ in LossWeights._fields)
        table, *updates = (self._update_of(tensor, live) for tensor in self._weights)

        most_rays = problem.most_samples // FEWEST_SAMPLES_PER_RAY + RAYS_MULTIPLE
        n_rays = Live(counts["next_rays"], most_rays)
        draw = structs.DrawRays(
            **pool._asdict(),
            n_rays=n_rays,
            seed=seed,
            footprint=Live(counts["next_footprint"]),
            error_scale=counts["next_scale"],
            min_pdf=MIN_PDF,
        )
        batch = RayBatch(*draw.results)
        before = self._shade_backdrop(batch, n_rays)
        colors = before[-1].results[0] if before else None

        shape = field.shape(problem.sampling)
        shape = shape._replace(volume=shape.volume._replace(step=step))  # type: ignore[arg-type]
        fit = structs.FitField(
            field=shape.struct(field.weights(), n_active_levels=n_levels),
            rays=Rays(*batch[:3])._asdict() | {"n_rays": n_rays},
            objective=objective(
                Batch.of(batch), problem.priors, loss_weights, colors, n_rays=n_rays
            ),
            rule=table["rule"],
            moments=_moments(table),
            capacity=max(_SPARE_SAMPLES * problem.most_samples, _FEWEST_SAMPLES),
        )
        *d_networks, n_samples = fit.results
        loss, scores, *d_colors = fit.given["objective"].results
        after = [
            structs.AdamDense(gradient=gradient, **update)
            for gradient, update in zip(d_networks, updates, strict=False)
        ]
        if before:
            after += _fit_backdrop(before[0], before[1], d_colors[0], updates[2], updates[3])

        note = structs.UpdateErrorMap(
            batch=fit.given["objective"].given["batch"],
            rate=ERROR_RENEWAL,
            cameras=pool.cameras,
            slots=batch.slots,
            scores=scores,
            **problem.sums._asdict(),
        )
        count = structs.CountStep(
            n_rays=n_rays,
            n_ranks=1,
            batch_size=batch_size,
            blurred_pixels=problem.blurred_pixels,
            loss=loss,
            n_samples=n_samples,
            sums=note.results[0],
            counts=counts.row,
        )
        self._replay.set([draw, *before, fit, *after, note, count])
        self._stepped = Stepped(batch, scores, counts["last_rays"])

    def _update_of(self, values: Tensor, live: Iterator[Live]) -> dict[str, Any]:
        """The members of AdamDense, but for the gradient."""
        optimizer = self._problem.optimizer
        (group,) = (x for x in optimizer.param_groups if any(values is y for y in x["params"]))
        rate, decay, seed = next(live), next(live), next(live)
        rule = AdamRule._make([rate, *group["betas"], group["eps"], decay, seed])
        means, squares = optimizer.moments(values)
        return {"rule": rule, "values": values, "means": means, "squares": squares}

    def _shade_backdrop(self, batch: RayBatch, n_rays: Live) -> list[Filled]:
        if not (backdrop := self._problem.backdrop):
            return []
        encode = structs.EncodeBackdrop(
            grid=backdrop.grid.shape.paired_struct(backdrop.grid.table),
            n_rays=n_rays,
            scale=backdrop.config.scale,
            views=self._problem.views,
            images=batch.images,
            directions=batch.directions,
        )
        mlp = backdrop.mlp.shape.struct(backdrop.mlp.weights)
        return [encode, structs.MlpForward(mlp=mlp, n_rows=n_rays, inputs=encode.results[1])]


def _fit_backdrop(
    encode: Filled, forward: Filled, d_colors: Tensor, table: dict[str, Any], mlp: dict[str, Any]
) -> list[Filled]:
    rows = {key: forward.given[key] for key in ("mlp", "n_rows", "inputs")}
    backward = structs.MlpBackward(d_outputs=d_colors, **rows)
    d_inputs, d_weights = backward.results
    factored = structs.AdamFactored(
        rule=table["rule"],
        grid=encode.given["grid"],
        moments=_moments(table),
        n_points=rows["n_rows"],
        points=encode.results[0],
        d_features=d_inputs,
    )
    return [backward, factored, structs.AdamDense(gradient=d_weights, **mlp)]


def _moments(update: dict[str, Any]) -> Filled:
    return moments(update["values"], update["means"], update["squares"])
