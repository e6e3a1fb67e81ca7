"""The solver and the camera poses are plain torch, so on a GPU only their devices can go wrong."""

import pytest
import torch
from torch.testing import assert_close

import ngp
from ngp.pipeline.scene import placement
from ngp.pipeline.training import pose_refiner
from ngp.solver import SE2, Between, Huber, LevenbergMarquardt, Residual, Variables, solve
from tests.cuda.test_pipeline import TINY


@pytest.mark.parametrize(("method", "backward"), [("dense", "unroll"), ("sparse", "implicit")])
def test_a_solve_and_its_gradients_are_the_cpus(gpu, method, backward):
    measured = 0.2 * torch.randn(2, 3, 3, dtype=torch.float64)

    def results(device):
        odometry = measured.to(device, copy=True).requires_grad_()
        poses = Variables("poses", SE2, SE2.identity(2, 4).to(odometry), fixed=[0])
        costs = [
            Between(poses[:-1], poses[1:], SE2.from_xy_angle(odometry), loss=Huber(1.0)),
            Residual(lambda pose: 0.1 * pose[..., :2], poses[3]),
        ]
        optimizer = LevenbergMarquardt(max_iterations=3, linear_solver=method)
        solved = solve(costs, optimizer, backward=backward)[poses]
        assert solved.device == odometry.device
        return solved.cpu(), torch.autograd.grad(solved.sum(), odometry)[0].cpu()

    assert_close(results(gpu), results("cpu"))


def test_poses_are_refined_and_photos_placed(gpu, tiny_photos, monkeypatch):
    monkeypatch.setattr(pose_refiner, "_FIRST_STEP", 0)
    monkeypatch.setattr(pose_refiner, "_STEPS_PER_UPDATE", 2)
    monkeypatch.setattr(placement, "_N_RAYS", 32)
    trainer = ngp.Trainer(tiny_photos, steps=4, config=TINY, device=gpu, refine_poses=True)
    for _ in range(2):
        trainer.step()
    given = tiny_photos.cameras
    placed = ngp.place_photo(trainer.scene, tiny_photos.image(0), given[0], max_degrees=0)
    moves = trainer.scene.cameras.world_from_camera - given.world_from_camera
    assert moves.isfinite().all() and moves.any()
    assert placed.world_from_camera.isfinite().all() and placed.world_from_camera.is_cpu
