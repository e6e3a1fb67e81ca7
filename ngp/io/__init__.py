"""Reading datasets and camera paths; writing images, video and other files atomically."""

from ngp.io.atomic import atomic_path, check_writable, check_writable_folder, write_atomically
from ngp.io.camera_path import load_camera_path
from ngp.io.dataset import Dataset, load_dataset
from ngp.io.images import read_image, write_image
from ngp.io.photos import Photos
from ngp.io.video import VideoWriter
from ngp.io.views import Views

__all__ = [
    "Dataset",
    "Photos",
    "VideoWriter",
    "Views",
    "atomic_path",
    "check_writable",
    "check_writable_folder",
    "load_camera_path",
    "load_dataset",
    "read_image",
    "write_atomically",
    "write_image",
]
