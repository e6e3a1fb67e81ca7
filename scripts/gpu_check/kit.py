"""A folder with what a machine without a network lacks: wheels, the CPU's kernels and a scene."""

import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]

# A machine that runs torch on a GPU has the first four. Only videos need ffmpeg, which is large.
_LEFT_OUT = {"torch", "numpy", "scipy", "pillow", "imageio-ffmpeg"}
_FOR_TESTS = ["pytest", "hypothesis"]
_LONGEST_SIDE, _MOST_PHOTOS = 960, 100


def pack(kit: Path, scene: Path | None, python: str) -> None:
    """For Linux on x86-64, with that version of Python."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    names = [x for x in project["dependencies"] if re.split(r"[^\w-]", x)[0] not in _LEFT_OUT]
    platforms = [f"--platform=manylinux_2_{minor}_x86_64" for minor in range(17, 36)]
    options = ["--only-binary=:all:", "--python-version", python, "--platform=manylinux2014_x86_64"]
    pip = [sys.executable, "-m", "pip", "download", "--quiet", "--dest", str(kit / "wheels")]
    subprocess.run([*pip, *options, *platforms, *names, *_FOR_TESTS], check=True)
    for wheel in (kit / "wheels").iterdir():
        if wheel.name.partition("-")[0].lower() in _LEFT_OUT:  # Others bring them along.
            wheel.unlink()
    for library in (ROOT / "ngp" / "cpu").glob("libngp_*.so"):
        shutil.copy(library, kit)
    if scene:
        _shrink(scene, kit / "scene")
    size = sum(file.stat().st_size for file in kit.rglob("*") if file.is_file())
    print(f"Packed {size / 1e6:.0f} MB. Take {kit} along, and check with --kit {kit}")


def unpack(kit: Path, site: Path) -> Path | None:
    """Let this process's children use the kit. Returns its scene, if it has one."""
    wheels = map(str, (kit / "wheels").glob("*.whl"))
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-index", "--no-deps"]
    subprocess.run([*pip, "--no-compile", "--target", str(site), *wheels], check=True)
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(site), os.getenv("PYTHONPATH")]))
    for library in kit.glob("libngp_*.so"):
        if not (target := ROOT / "ngp" / "cpu" / library.name).exists():
            shutil.copy(library, target)
    return kit / "scene" if (kit / "scene").exists() else None


def _shrink(source: Path, target: Path) -> None:
    """A copy of a real capture in few megabytes, with its lenses."""
    import ngp
    from ngp.io.images.codec import write_image

    longest = int(ngp.load_dataset(source).train.cameras.sizes.max())
    views = ngp.load_dataset(source, downscale=-(-longest // _LONGEST_SIDE)).train
    target.mkdir(exist_ok=True)
    frames = []
    for index in range(0, len(views), -(-len(views) // _MOST_PHOTOS)):
        camera, pixels = views.cameras[index], views.image(index)
        is_opaque = bool((pixels[..., 3] == 255).all())
        name = f"{index:04}.jpg" if is_opaque else f"{index:04}.png"
        write_image(target / name, pixels[..., : 3 if is_opaque else 4] / 255)
        pose = camera.world_from_camera[0] * camera.world_from_camera.new_tensor([1, -1, -1, 1])
        numbers = *camera.intrinsics[0].tolist(), *camera.sizes[0].tolist()
        keys = "fl_x", "fl_y", "cx", "cy", "w", "h", "k1", "k2", "k3", "k4", "p1", "p2"
        frame = dict(zip(keys, (*numbers, *camera.distortion[0].tolist()), strict=True))
        frame["camera_model"] = "OPENCV_FISHEYE" if camera.fisheye[0] else "OPENCV"
        frames.append(frame | {"file_path": name, "transform_matrix": pose.tolist()})
    (target / "transforms.json").write_text(json.dumps({"frames": frames}), encoding="utf-8")
