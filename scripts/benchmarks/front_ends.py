"""Times the tinycudann front end against nerfstudio's torch field, and an eikonal step against the
references. Each pair runs in turns, and each figure is the median of its trials.

scripts/check_nerfstudio.py says how to install nerfstudio. Without it, its rows are left out.
"""

import argparse
import statistics
import time
from collections.abc import Callable, Iterator
from importlib.util import find_spec

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

import ngp
from ngp.compat import tinycudann

Work = Callable[[], None]
Pair = tuple[str, Work, Work]


def step_of(model: nn.Module, loss: Callable[[], Tensor]) -> Work:
    def step() -> None:
        model.zero_grad()
        loss().backward()

    return step


def nerfstudio_pairs(n: int) -> Iterator[Pair]:
    ngp.compat.install()
    from nerfstudio.cameras.rays import Frustums, RaySamples
    from nerfstudio.field_components.field_heads import FieldHeadNames
    from nerfstudio.fields.nerfacto_field import NerfactoField

    points, directions, zeros = torch.rand(n, 3), normalize(torch.randn(n, 3)), torch.zeros(n, 1)
    frustums = Frustums(points, directions, zeros, zeros, zeros)
    samples = RaySamples(frustums, camera_indices=zeros.long())
    box, others = torch.tensor([[0.0] * 3, [1.0] * 3]), torch.randn(n, 47)

    def networks(field: nn.Module) -> Tensor:
        return field.mlp_head(torch.cat([field.mlp_base(points), others], dim=1)).float().sum()

    def whole(field: nn.Module) -> Tensor:
        outputs = field(samples)
        return outputs[FieldHeadNames.RGB].sum() + outputs[FieldHeadNames.DENSITY].sum()

    fields = [NerfactoField(box, 1, implementation=name) for name in ("tcnn", "torch")]
    for title, loss in (("Hash grid and both MLPs", networks), ("All of NerfactoField", whole)):
        yield title, *(step_of(field, lambda f=field, loss=loss: loss(f)) for field in fields)


def eikonal_pairs(n: int) -> Iterator[Pair]:
    grid = {"otype": "HashGrid", "per_level_scale": 128 ** (1 / 15), "interpolation": "Smoothstep"}
    network = {"n_neurons": 64, "n_hidden_layers": 2, "activation": "Softplus"}
    own = ngp.nn.HashGrid(n_levels=16, n_features=2, log2_table_size=19, finest_resolution=2048)
    models = {
        "Eikonal step, tinycudann: Smoothstep, Softplus": tinycudann.NetworkWithInputEncoding(
            3, 1, grid, network, dtype=torch.float32
        ),
        "Eikonal step, ngp.nn: linear, ReLU": nn.Sequential(
            own, ngp.nn.FusedMLP(32, 1, n_hidden_layers=2)
        ),
    }
    points = torch.rand(n, 3)

    def loss(model: nn.Module) -> Tensor:
        x = points.clone().requires_grad_()
        distances = model(x)
        (slopes,) = torch.autograd.grad(distances.sum(), x, create_graph=True)
        return distances.abs().mean() + (slopes.norm(dim=1) - 1).square().mean()

    for title, model in models.items():
        step = step_of(model, lambda model=model: loss(model))
        yield title, step, ngp.ops.use_backend("reference")(step)


def seconds(work: Work) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--points", type=int, default=65536)
    parser.add_argument("--trials", type=int, default=5)
    options = parser.parse_args()
    groups = [nerfstudio_pairs] * bool(find_spec("nerfstudio")) + [eikonal_pairs]
    print("| Forward and backward | Ours | Plain torch | Speed-up |\n|---|---|---|---|")
    for title, *works in (pair for group in groups for pair in group(options.points)):
        _warm_up, *trials = ([seconds(work) for work in works] for _ in range(options.trials + 1))
        ours, theirs = map(statistics.median, zip(*trials, strict=True))
        print(f"| {title} | {1e3 * ours:.0f} ms | {1e3 * theirs:,.0f} ms | {theirs / ours:.1f}x |")


if __name__ == "__main__":
    main()
