"""Train a network that stages pictures of meshes, and a classifier of those, with one loss.

    python scripts/examples/learn_to_stage.py [--out FILE.png]

From noise, the stager predicts each picture's light, camera and background. Every batch is rendered
inside the loop, in one call, so every backward pass has a graph of its own. The picture shows a
batch before training above one after.
"""

import argparse

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, interpolate, normalize

import ngp
from ngp.mesh import Mesh, PointLight, icosphere, render

SIZE = 32


def shapes() -> list[Mesh]:
    """A ball, a disc and a rod, each with its own number of faces."""
    stretches = torch.tensor([[0.8, 0.8, 0.8], [1, 0.25, 1], [0.3, 1.1, 0.3]])
    spheres = [icosphere(level) for level in (2, 1, 0)]
    return [x.replace(vertices=x.vertices * k) for x, k in zip(spheres, stretches, strict=True)]


class Stager(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.network = nn.Sequential(nn.Linear(8, 64), nn.ReLU(), nn.Linear(64, 3 + 3 + 3 * 16))

    def forward(self, meshes: list[Mesh]) -> Tensor:
        """Pictures [N, 3, SIZE, SIZE]."""
        light, eye, backdrop = self.network(torch.randn(len(meshes), 8)).split([3, 3, 48], dim=1)
        cameras = ngp.Cameras.look_at(
            3 * normalize(eye), [0, 0, 0], [0, 1, 0], width=SIZE, height=SIZE, fov_y_degrees=50
        )
        background = interpolate(backdrop.sigmoid().view(-1, 3, 4, 4), SIZE, mode="bilinear")
        pictures = render(
            meshes,
            cameras,
            light=PointLight(10 * light),
            background=background.movedim(1, 3),
            antialias=True,
        )
        return pictures[..., :3].movedim(3, 1)


def fit(n_batches: int = 300, batch: int = 12) -> tuple[list[float], Stager, Tensor]:
    """Each batch's loss, the stager, and the picture."""
    torch.manual_seed(0)
    meshes, stager = shapes(), Stager()
    classifier = nn.Sequential(
        nn.Conv2d(3, 8, 4, 4), nn.ReLU(), nn.Flatten(), nn.Linear(8 * 64, len(meshes))
    )
    optimizer = torch.optim.Adam([*stager.parameters(), *classifier.parameters()], lr=5e-3)
    losses, rows = [], []
    for step in range(n_batches):
        labels = torch.randint(len(meshes), (batch,))
        pictures = stager([meshes[label] for label in labels])
        loss = cross_entropy(classifier(pictures - 0.5), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
        if step in (0, n_batches - 1):
            rows.append(torch.cat(list(pictures.detach()), dim=2))
    return losses, stager, torch.cat(rows, dim=1).movedim(0, 2)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", default="learn_to_stage.png")
    out = parser.parse_args().out
    losses, _, picture = fit()
    ngp.io.write_image(out, picture)
    print(f"loss {losses[0]:.3f} -> {losses[-1]:.4f} in {len(losses)} batches")
