"""Datasets, camera paths, images, video, meshes, splats and pose graphs. Writes are atomic."""

from ngp.io.camera_path import read_camera_path
from ngp.io.datasets.dataset import Dataset, load_dataset
from ngp.io.datasets.photos import Photos
from ngp.io.datasets.views import Views
from ngp.io.g2o import read_g2o, write_g2o
from ngp.io.graph_plot import plot_pose_graph
from ngp.io.images.codec import read_image, write_image
from ngp.io.meshes.mesh_file import read_mesh, write_mesh
from ngp.io.splats.splat_file import read_splats, write_splats
from ngp.io.video.writer import VideoWriter

__all__ = [
    "Dataset",
    "Photos",
    "VideoWriter",
    "Views",
    "load_dataset",
    "plot_pose_graph",
    "read_camera_path",
    "read_g2o",
    "read_image",
    "read_mesh",
    "read_splats",
    "write_g2o",
    "write_image",
    "write_mesh",
    "write_splats",
]
