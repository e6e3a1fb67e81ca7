"""The training loop's one step."""

import math
import time

import numpy as np
import torch

from ngp.fields import FieldConfig, RadianceField
from ngp.io.photos import Photos
from ngp.nn import SparseAdam
from ngp.pipeline.framing import covered_patches, frame_scene
from ngp.pipeline.knobs import K
from ngp.pipeline.ray_sampler import RaySampler
from ngp.pipeline.scene import Scene
from ngp.pipeline.train_config import TrainConfig
from ngp.volume import Sampling


class Trainer:
    def __init__(self, photos: Photos, *, seconds=None, steps=None, config=None, seed=0) -> None:
        began = time.perf_counter()
        self.max_seconds, self.max_steps = seconds or math.inf, steps or math.inf
        covered = covered_patches(photos)
        bounds, empty_cells = frame_scene(photos, covered)
        self.unbounded = bounds.contracted
        self.field = RadianceField(
            FieldConfig(n_levels=K("L", 8), n_features=K("F", 4), log2_table_size=K("T", 18), base_resolution=K("base", 16), finest_resolution=K("finest", 1024), sample_width=K("W", 32), ray_width=K("RW", 64), n_ray_layers=K("RL", 2), half_table=bool(K("half", 1))),
            contracted=bounds.contracted,
            occupancy_resolution=64,
            near=K("near", 0.3) if bounds.contracted else 0,
            generator=torch.Generator().manual_seed(seed),
        )
        if empty_cells is not None:
            self.field.occupancy.forbid(empty_cells)
        self.sampler = RaySampler(photos, bounds, seed=seed, covered=covered)
        table, *networks = self.field.weights()
        self.optimizer = SparseAdam([{"params": [table], "betas": (K("b1", 0.9), K("b2", 0.99))}, {"params": networks}])
        self.scene = Scene(self.field, bounds, photos.cameras)
        self.n_steps = self.n_samples = self.n_rays = 0
        self.per_ray, self.mse, self.next_update, self.t_occ = 32.0, 0.1, 32, 0
        self.seconds = time.perf_counter() - began

    @property
    def progress(self):
        return min(1, max(self.seconds / self.max_seconds, self.n_steps / self.max_steps))

    @property
    def done(self):
        return self.progress >= 1

    @property
    def psnr(self):
        return -10 * math.log10(self.mse)

    def step(self) -> None:
        began = time.perf_counter()
        field, step, p = self.field, self.n_steps, self.progress
        final = K("march", 192 if self.unbounded else 384)
        march = min(final * K("m0", 0.5) ** max(0, 1 - p / K("mp", 0.7)), 24 * 2 ** (step / K("ramp", 96)))
        field.step = 2 / march
        lr = K("lr", 0.025) * min(1, (step + 1) / 20) * (0.02 + 0.98 * min(1, (1 - p) / K("decay", 0.7)))
        self.optimizer.param_groups[0]["lr"] = lr
        self.optimizer.param_groups[1]["lr"] = lr * K("mlr", 0.3)
        n = int(min(max(K("batch", 32768) * min(1, K("b0", 0.5) + p * K("bp", 1.0)) / self.per_ray, 256), 32768)) // 64 * 64
        batch = self.sampler.draw(n)
        sampling = Sampling(K("mint", 0.01), K("mina", 0.005), K("period", 16), K("revive", 0.15))
        out = field(batch.origins, batch.directions, jitter=batch.jitter, sampling=sampling)
        error = out.over(batch.backgrounds) - batch.targets
        w = batch.chances ** -K("unbias", 0.5)
        w = w / w.sum()
        h = torch.nn.functional.huber_loss(error, torch.zeros_like(error), reduction="none", delta=K("huber", 0.1)).sum(1)
        loss = ((h + K("dist", 0.01 if self.unbounded else 0.001) * min(1, step / 300) * out.distortion) * w).sum()
        loss.backward()
        n_samples = len(field.grid.table.grad.factors()[1])
        self.optimizer.step()
        field.zero_grad()
        e2 = error.detach().square().mean(1)
        self.sampler.report(batch, e2.sqrt())
        self.mse += 0.02 * (float(e2.mean()) - self.mse)
        self.per_ray += 0.2 * (n_samples / n - self.per_ray)
        self.n_samples += n_samples
        self.n_rays += n
        self.n_steps += 1
        if self.n_steps == self.next_update:
            t = time.perf_counter()
            occ = field.occupancy
            if occ.resolution < K("G", 128) and march > occ.resolution * (2 if not self.unbounded else 1) * K("sub", 0.8):
                occ.subdivide()
            occ.update(field.density, threshold=min(1, step / 400) * K("thr", 0.3 if self.unbounded else 1.0), decay=K("odecay", 0.7), margin=int(not self.unbounded and p < K("grow", 0.6)), explore=K("explore", 1 / 32), seed=step)
            self.next_update += min(K("every", 256), step // 3)
            self.t_occ += time.perf_counter() - t
        self.seconds += time.perf_counter() - began
        self.scene.step, self.scene.seconds = self.n_steps, self.seconds
