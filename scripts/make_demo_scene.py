"""Model the demo scene and render it as a NeRF-synthetic dataset; see assets/README.md."""

import json
from pathlib import Path

import numpy as np
import tyro
from demo_scene.island import build_island
from demo_scene.studio import Studio
from numpy.typing import NDArray
from PIL import Image
from rich.progress import track

FOV_DEGREES = 36.0
TARGET = np.array([0.0, 0.0, 0.1])
DISTANCE = 3.92

# The number of views, their lowest and highest elevation, and the first one's azimuth, in degrees.
SPLITS = {"train": (60, -35, 75, 0), "test": (8, -15, 50, -70)}


def spiral(n_views: int, lowest: float, highest: float, start: float) -> NDArray[np.float64]:
    """Poses with OpenGL axes, [N, 4, 4], spread evenly over a band of the sphere."""
    z = np.linspace(np.sin(np.radians(highest)), np.sin(np.radians(lowest)), n_views)
    golden_angle = np.pi * (3 - np.sqrt(5))
    azimuth = np.radians(start) + golden_angle * np.arange(n_views)
    right = np.stack([-np.sin(azimuth), np.cos(azimuth), 0 * z], -1)
    back = np.sqrt(1 - z**2)[:, None] * np.cross(right, (0, 0, 1)) + z[:, None] * (0, 0, 1)
    poses = np.tile(np.eye(4), (n_views, 1, 1))
    poses[:, :3] = np.stack([right, np.cross(back, right), back, TARGET + DISTANCE * back], -1)
    return poses.round(8)


def write_view(path: Path, rgba: NDArray[np.float32]) -> None:
    """Save as lossless WebP, with colours rounded to steps of 5/255 and alpha to 1/255.

    The rounding is below the path tracer's noise and saves 40% of the file. Lossy WebP would
    halve the resolution of the chroma, which costs this scene 14 dB.
    """
    steps = np.array([5, 5, 5, 1])
    pixels = (steps * (255 * rgba / steps).round()).astype(np.uint8)
    Image.fromarray(pixels).save(path, lossless=True, quality=90, method=5)


def main(
    out: Path = Path(__file__).parents[1] / "assets" / "demo",
    size: int = 400,
    samples: int = 196,
    seed: int = 0,
) -> None:
    """Model the demo scene and render it as a NeRF-synthetic dataset.

    Args:
        out: The dataset's folder.
        size: Width and height of the images, in pixels.
        samples: Light paths per pixel; a square number.
        seed: Decides the rocks, the plants, the textures and the light paths.
    """
    rng = np.random.default_rng(seed)
    mesh, materials = build_island(rng)
    studio = Studio(mesh, materials, rng, size=size, fov_degrees=FOV_DEGREES)
    out.mkdir(parents=True, exist_ok=True)
    mesh.export(out / "mesh.ply", vertex_normal=False)
    for split, views in SPLITS.items():
        (out / split).mkdir(exist_ok=True)
        frames = []
        for i, pose in enumerate(track(spiral(*views), description=split)):
            name = f"{split}/{i:03}.webp"
            write_view(out / name, studio.render(pose, samples, seed=int(rng.integers(2**31))))
            frames.append({"file_path": f"./{name}", "transform_matrix": pose.tolist()})
        transforms = {"camera_angle_x": np.radians(FOV_DEGREES), "frames": frames}
        (out / f"transforms_{split}.json").write_text(json.dumps(transforms, indent=1) + "\n")


if __name__ == "__main__":
    tyro.cli(main)
