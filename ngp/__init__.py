"""fused-ngp: hash-grid radiance fields on fused kernels.

    scene = ngp.train("my_scene", seconds=60)
    pictures = scene.render(ngp.camera_path(scene, "orbit"))

The parts are ordinary PyTorch modules, in `ngp.nn`, `ngp.volume` and `ngp.fields`.
`ngp.mesh` is a differentiable mesh renderer, and `ngp.solver` a least-squares layer.
"""

from importlib.metadata import PackageNotFoundError, version

from ngp import compat, fields, geometry, io, mesh, nn, ops, solver, splats, volume
from ngp.errors import GpuError, InputError, NgpError, NgpWarning, StaleGraphError, TrainingError
from ngp.geometry import Bounds, Box, Cameras
from ngp.io.datasets.dataset import Dataset, load_dataset
from ngp.ops import check_graphs, explain_stale_graph
from ngp.pipeline.demo import run_demo
from ngp.pipeline.distributed.ranks import single_process
from ngp.pipeline.evaluation.scoring import Scores, evaluate
from ngp.pipeline.export import Export, export
from ngp.pipeline.info import describe
from ngp.pipeline.report.page import Report, report
from ngp.pipeline.run.checkpoint import load, save
from ngp.pipeline.run.results import record_scores
from ngp.pipeline.scene.placement import place_photo
from ngp.pipeline.scene.scene import Scene
from ngp.pipeline.sfm.pose_estimation import PoseReport, estimate_poses
from ngp.pipeline.solve import solve_g2o
from ngp.pipeline.splatting.export import SplatExport, splat
from ngp.pipeline.splatting.page import write_splat_page
from ngp.pipeline.train import train
from ngp.pipeline.training.config import ModelConfig, TrainConfig
from ngp.pipeline.training.ray_sampler import RaySampler
from ngp.pipeline.training.trainer import Trainer
from ngp.pipeline.video.camera_paths import camera_path
from ngp.pipeline.video.frames import write_fly_through, write_frames
from ngp.viewer import view

try:
    __version__ = version("fused-ngp")
except PackageNotFoundError:
    __version__ = "unknown"

__all__ = [
    "Bounds",
    "Box",
    "Cameras",
    "Dataset",
    "Export",
    "GpuError",
    "InputError",
    "ModelConfig",
    "NgpError",
    "NgpWarning",
    "PoseReport",
    "RaySampler",
    "Report",
    "Scene",
    "Scores",
    "SplatExport",
    "StaleGraphError",
    "TrainConfig",
    "Trainer",
    "TrainingError",
    "camera_path",
    "check_graphs",
    "compat",
    "describe",
    "estimate_poses",
    "evaluate",
    "explain_stale_graph",
    "export",
    "fields",
    "geometry",
    "io",
    "load",
    "load_dataset",
    "mesh",
    "nn",
    "ops",
    "place_photo",
    "record_scores",
    "report",
    "run_demo",
    "save",
    "single_process",
    "solve_g2o",
    "solver",
    "splat",
    "splats",
    "train",
    "view",
    "volume",
    "write_fly_through",
    "write_frames",
    "write_splat_page",
]
