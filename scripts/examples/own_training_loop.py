"""Train a scene with a short loop of your own, over the modules that `ngp.train` uses.

python scripts/examples/own_training_loop.py SCENE --steps 2000
"""

import argparse
import time

import ngp


def train(dataset: ngp.Dataset, n_steps: int) -> tuple[ngp.Scene, float]:
    """The trained scene, and how many samples were trained a second."""
    photos = dataset.train.load()
    sampler = ngp.RaySampler(photos)
    unbounded = sampler.bounds.contracted
    config = ngp.fields.FieldConfig(half_table=True)
    field = ngp.fields.RadianceField(config, contracted=unbounded, near=0.3 if unbounded else 0.0)
    sampler.carve(field.occupancy)
    table, *networks = field.parameters()
    optimizer = ngp.nn.SparseAdam([{"params": [table], "betas": (0.0, 0.9)}, {"params": networks}])
    sampling = ngp.volume.Sampling(min_transmittance=0.04, min_alpha=0.02, faint_period=16)

    n_rays, n_samples, began = 512, 0, time.perf_counter()
    for step in range(n_steps):
        ramp, left = min(1, (step + 1) / 400), 1 - step / n_steps
        field.step = 2 / (24 + ramp * (100 if unbounded else 230))
        for group, rate in zip(optimizer.param_groups, (0.05, 0.01), strict=True):
            group["lr"] = rate * min(1, 20 * ramp, 2 * left)

        batch = sampler.draw(n_rays)
        rendered = field(batch.origins, batch.directions, jitter=batch.jitter, sampling=sampling)
        loss = sampler.loss(batch, rendered, distortion_weight=0.005 * ramp)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

        n_trained = field.grid.n_gradient_points
        n_samples += n_trained
        n_rays = min(16384, 1 + n_rays * 49152 // max(1, n_trained))
        if step in (32, 64, 128) or step % 256 == 255:
            field.occupancy.update(field.density, threshold=2 * ramp, margin=int(left > 0.8))
    seconds = time.perf_counter() - began
    return ngp.Scene(
        field, sampler.bounds, photos.cameras, step=n_steps, seconds=seconds
    ), n_samples / seconds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scene")
    parser.add_argument("--steps", type=int, default=2000)
    arguments = parser.parse_args()
    dataset = ngp.load_dataset(arguments.scene)
    scene, rate = train(dataset, arguments.steps)
    print(f"{rate / 1e6:.2f} million samples a second")
    if dataset.test:
        print(ngp.evaluate(scene, dataset))
