"""Times the kernels against tinycudann and nerfacc, where those import, on models of one size."""

import importlib
import sys
from functools import partial
from typing import Any

import torch
from torch import Tensor

import ngp
from ngp.nn import SparseAdam
from scripts.check_gpu import LEFT_OUT
from scripts.gpu_check.timing import Bench, Work, there_and_back, training

Pairs = dict[str, tuple[Work, Work]]

_FUSED_ADAM = partial(torch.optim.Adam, fused=True)


def optional(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except Exception as error:  # Both raise more than ImportError when their build does not fit.
        print(f"{name} is left out: {error}")
        return None


def grid_config(grid: ngp.nn.HashGrid) -> dict[str, Any]:
    first, *_, last = resolutions = grid.shape.resolutions
    return {
        "otype": "HashGrid",
        "n_levels": len(resolutions),
        "n_features_per_level": grid.shape.n_features,
        "log2_hashmap_size": grid.shape.log2_table_size,
        "base_resolution": first,
        "per_level_scale": (last / first) ** (1 / (len(resolutions) - 1)),
    }


def mlp_config(mlp: ngp.nn.FusedMLP) -> dict[str, Any]:
    return {
        "otype": "FullyFusedMLP",
        "activation": "ReLU",
        "output_activation": "None",
        "n_neurons": mlp.shape.width,
        "n_hidden_layers": mlp.shape.n_hidden_layers,
    }


def tinycudann_pairs(bench: Bench, tcnn: Any) -> Pairs:
    field = bench.fog()[0]
    grid, mlp = field.grid, field.sample_mlp
    encoding = tcnn.Encoding(3, grid_config(grid)).to(bench.device)
    network = tcnn.Network(grid.n_outputs, mlp.n_outputs, mlp_config(mlp)).to(bench.device)
    points = torch.rand(bench.n_items, 3, device=bench.device)
    x = torch.rand(bench.n_items, grid.n_outputs, device=bench.device, requires_grad=True)
    still = torch.no_grad()
    return {
        "Hash grid, forward": (still(lambda: grid(points)), still(lambda: encoding(points))),
        "Hash grid with Adam": (
            training(grid, lambda: grid(points), SparseAdam),
            training(encoding, lambda: encoding(points), _FUSED_ADAM),
        ),
        "MLP, forward": (still(lambda: mlp(x)), still(lambda: network(x))),
        "MLP, forward and backward": (
            there_and_back(lambda: mlp(x), x, mlp.weights),
            there_and_back(lambda: network(x), x, *network.parameters()),
        ),
    }


def nerfacc_pairs(bench: Bench, nerfacc: Any, tcnn: Any) -> Pairs:
    field, origins, directions = bench.fog()
    estimator = nerfacc.OccGridEstimator([-1, -1, -1, 1, 1, 1], field.occupancy.resolution)
    estimator.to(bench.device).binaries.fill_(True)

    def sample() -> tuple[Tensor, Tensor, Tensor]:
        return estimator.sampling(origins, directions, render_step_size=field.step)

    march = partial(ngp.volume.march, origins, directions, field.occupancy, step=field.step)
    if tcnn is None:
        return {"March": (march, sample)}

    # Their model is ours: colour is found once a ray, from composited features.
    density = tcnn.NetworkWithInputEncoding(
        3, 16, grid_config(field.grid), mlp_config(field.sample_mlp)
    )
    harmonics = tcnn.Encoding(3, {"otype": "SphericalHarmonics", "degree": 4})
    color = tcnn.Network(31, 3, mlp_config(field.ray_mlp))
    model = torch.nn.ModuleList([density, harmonics, color]).to(bench.device)

    def render() -> Tensor:
        rays, starts, ends = sample()
        points = origins[rays] + (starts + ends)[:, None] / 2 * directions[rays]
        outputs, packing = (
            density(points / 2 + 0.5).float(),
            {"ray_indices": rays, "n_rays": len(origins)},
        )
        weights = nerfacc.render_weight_from_density(starts, ends, outputs[:, -1].exp(), **packing)[
            0
        ]
        features = nerfacc.accumulate_along_rays(weights, outputs[:, :-1], **packing)
        return color(torch.cat([harmonics(directions / 2 + 0.5), features], dim=1))

    ours = training(field, lambda: field(origins, directions).color, SparseAdam)
    return {"March": (march, sample), "Training step": (ours, training(model, render, _FUSED_ADAM))}


def main(bench: Bench) -> None:
    tcnn, nerfacc = optional("tinycudann"), optional("nerfacc")
    pairs = tinycudann_pairs(bench, tcnn) if tcnn else {}
    pairs |= nerfacc_pairs(bench, nerfacc, tcnn) if nerfacc else {}
    if pairs:
        bench.heading("Peer")
    for title, works in pairs.items():
        bench.compare(title, *map(bench.milliseconds, works))
    if not (tcnn and nerfacc):
        sys.exit(LEFT_OUT)
