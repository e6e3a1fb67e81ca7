"""Launches the kernels that make up FitField. None of them makes the host wait."""

import torch

from ngp.cuda import trace
from ngp.cuda.launch import launch
from ngp.native import structs
from ngp.native.inputs import Tape
from ngp.native.structs import Filled, Live
from ngp.native.training import RENDERED


def fit_field(args: Filled) -> None:
    given = args.given
    field, objective = given["field"], given["objective"]
    results = trace.record(field, given["rays"], args.capacity - 1)
    tape, loss = Tape(*results[4:]), objective.given["loss"].zero_()
    rendered = dict(zip(RENDERED, results, strict=False))
    launch(scored := structs.PhotoLoss(objective=objective, **rendered))

    # A step that is not sound goes on with no rays and no samples, and so changes nothing.
    n_samples = given["n_samples"].copy_(tape.tiles[-1, -1])
    is_sound = (loss.isfinite() & (n_samples <= len(tape.pages))).to(torch.float64)
    n_rays = Live(is_sound * args.live.get("rays.n_rays", args.rays.n_rays), args.rays.n_rays)
    n_points = Live(is_sound * n_samples, len(tape.pages))
    if objective.d_backdrop:
        objective.given["d_backdrop"].mul_(is_sound)

    upstream = {f"d_{name}": x for name, x in zip(RENDERED, scored.results, strict=True)}
    points, d_features, *d_networks = trace.backward(field, tape, upstream, n_rays, n_points)
    for result, gradient in zip(args.results, d_networks, strict=False):
        result.copy_(gradient)
    state = {"rule": given["rule"], "grid": field.given["grid"], "moments": given["moments"]}
    launch(structs.AdamFactored(n_points=n_points, points=points, d_features=d_features, **state))
