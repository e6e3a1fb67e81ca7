"""Replace a plain MLP with a hash grid and two fused MLPs, and train it batch after batch.

The model learns a marbled ball: a density and a view-dependent colour at each point. Its bounding
box is cached, and comes from vertices that are themselves learned. Such a box carries a graph, and
using it in a second batch is the usual cause of "Trying to backward through the graph a second
time". `HashGrid(box=...)` stores it detached. Run with --keep-graph to see the fault and how
`ngp.explain_stale_graph` finds it.
"""

import argparse

import torch
from torch import Tensor, nn
from torch.nn.functional import mse_loss, normalize

import ngp


class Model(nn.Module):
    def __init__(self, vertices: Tensor, keep_graph: bool) -> None:
        super().__init__()
        box = torch.stack([vertices.min(dim=0).values, vertices.max(dim=0).values])
        self.kept_box = box if keep_graph else None
        self.grid = ngp.nn.HashGrid(
            log2_table_size=15,
            finest_resolution=64,
            base_resolution=4,
            box=None if keep_graph else box,
            sparse_gradient=True,
        )
        self.harmonics = ngp.nn.SphericalHarmonics(4)
        self.density_mlp = ngp.nn.FusedMLP(self.grid.n_outputs, 16)
        self.color_mlp = ngp.nn.FusedMLP(32, 3, n_hidden_layers=2, output_activation="sigmoid")

    def forward(self, points: Tensor, directions: Tensor) -> tuple[Tensor, Tensor]:
        if self.kept_box is not None:
            points = (points - self.kept_box[0]) / (self.kept_box[1] - self.kept_box[0])
        features = self.density_mlp(self.grid(points))
        color = self.color_mlp(torch.cat([features, self.harmonics(directions)], dim=1))
        return features[:, 0].sigmoid(), color


def marbled_ball(points: Tensor, directions: Tensor) -> tuple[Tensor, Tensor]:
    density = torch.sigmoid(20 * (0.8 - points.norm(dim=1)))
    veins = torch.sin(6 * points + 2 * torch.sin(5 * points.roll(1, dims=1)))
    return density, 0.5 + 0.3 * veins + 0.15 * directions[:, 2:]


def fit(n_batches: int = 200, keep_graph: bool = False) -> list[float]:
    """Train, and return each batch's loss."""
    torch.manual_seed(0)
    vertices = nn.Parameter(normalize(torch.randn(500, 3), dim=1))
    model = Model(vertices, keep_graph)
    optimizer = ngp.nn.SparseAdam(model.parameters(), lr=1e-2)
    losses = []
    for _ in range(n_batches):
        points, directions = 2 * torch.rand(4096, 3) - 1, normalize(torch.randn(4096, 3), dim=1)
        density, color = model(points, directions)
        true_density, true_color = marbled_ball(points, directions)
        loss = mse_loss(density, true_density) + mse_loss(color, true_color)
        optimizer.zero_grad()
        try:
            loss.backward()
        except RuntimeError as error:
            raise ngp.StaleGraphError(ngp.explain_stale_graph(loss)) from error
        optimizer.step()
        losses.append(loss.item())
    return losses


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep-graph", action="store_true", help="use the box with its graph")
    try:
        losses = fit(keep_graph=parser.parse_args().keep_graph)
    except ngp.StaleGraphError as error:
        raise SystemExit(str(error)) from None
    print(f"loss {losses[0]:.4f} -> {losses[-1]:.6f} in {len(losses)} batches")
