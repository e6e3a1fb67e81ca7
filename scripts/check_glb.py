"""Check an exported GLB with Khronos's validator, and in Blender against our own rasterizer.

    npm install gltf-validator
    python scripts/check_glb.py RUN MESH.glb [--camera N] [--picture FILE.png]

Needs `node` and `blender` on the PATH. Exits with 1 if the validator has an error or a warning, if
the scene is not upright in Blender, or if Blender's picture from the camera differs from ours.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

import ngp
from ngp.pipeline.evaluation.metrics import psnr
from ngp.pipeline.scene.pictures import photo_picture, shrunk

# The two filter textures in different colour spaces, and sample pixels at different places.
LEAST_PSNR = 35.0
OVERSAMPLING = 3

VALIDATE = """
const bytes = new Uint8Array(require("fs").readFileSync(process.argv[1]));
require("gltf-validator").validateBytes(bytes).then(x => console.log(JSON.stringify(x.issues)));
"""

IN_BLENDER = """
import json, sys
import bpy, numpy

numpy.bool = bool  # The importer of Blender 3.4 needs this alias, which NumPy 1.24 lacks.
glb, name, width, height, picture, facts = sys.argv[sys.argv.index("--") + 1 :]
bpy.ops.wm.read_factory_settings(use_empty=True)
bpy.ops.import_scene.gltf(filepath=glb)
scene, node = bpy.context.scene, bpy.data.objects[name]
scene.camera = node if node.type == "CAMERA" else node.children[0]
scene.render.engine, scene.render.film_transparent = "CYCLES", True
scene.cycles.samples, scene.cycles.use_denoising = 16, False
scene.cycles.pixel_filter_type = "BOX"
scene.view_settings.view_transform, scene.render.dither_intensity = "Standard", 0
scene.render.resolution_x, scene.render.resolution_y = int(width), int(height)
scene.render.filepath = picture
bpy.ops.render.render(write_still=True)
with open(facts, "w") as file:
    json.dump(list(scene.camera.matrix_world.to_3x3()[2]), file)
"""


def is_valid(glb: Path) -> bool:
    issues = json.loads(subprocess.check_output(["node", "-e", VALIDATE, glb]))
    print(f"Validator: {issues['numErrors']} errors, {issues['numWarnings']} warnings")
    for message in issues["messages"]:
        print(f"  {message['code']} at {message.get('pointer')}: {message['message']}")
    return not (issues["numErrors"] or issues["numWarnings"])


def in_blender(
    glb: Path, number: int, width: int, height: int
) -> tuple[torch.Tensor, torch.Tensor]:
    """The picture over white, and how far up each of the camera's axes points."""
    with TemporaryDirectory() as folder:
        picture, facts = Path(folder) / "picture.png", Path(folder) / "facts.json"
        command = [
            "blender",
            "--background",
            "--python-exit-code",
            "1",
            "--python-expr",
            IN_BLENDER,
        ]
        arguments = glb.resolve(), f"camera_{number:03}", width, height, picture, facts
        subprocess.run(
            [*command, "--", *map(str, arguments)], check=True, stdout=subprocess.DEVNULL
        )
        heights = torch.tensor(json.loads(facts.read_text()), dtype=torch.float64)
        return photo_picture(ngp.io.read_image(picture), "white"), heights


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("run", type=Path)
    parser.add_argument("glb", type=Path)
    parser.add_argument("--camera", type=int, default=0)
    parser.add_argument("--picture", type=Path, help="write ours and Blender's side by side")
    args = parser.parse_args()

    scene = ngp.load(args.run)
    given = scene.upright_cameras[args.camera]
    (width, height), (_, focal, _, _) = given.sizes[0].tolist(), given.intrinsics[0].tolist()
    # The lens as glTF can state it: centred, with square pixels and no distortion.
    camera = ngp.Cameras(
        given.world_from_camera, [focal, focal, width / 2, height / 2], given.sizes
    )
    fine = camera.resized(OVERSAMPLING * width, OVERSAMPLING * height)
    ours = shrunk(ngp.mesh.render(ngp.io.read_mesh(args.glb), fine)[0, ..., :3], camera)

    valid = is_valid(args.glb)
    theirs, heights = in_blender(args.glb, args.camera, width, height)
    expected = scene.up @ camera.world_from_camera[0, :3, :3] * torch.tensor([1, -1, -1])
    upright, match = torch.allclose(heights, expected, atol=2e-3), psnr(ours, theirs)
    print(f"Blender: {'upright' if upright else 'NOT upright'}, {match:.1f} dB from our picture")
    if args.picture:
        ngp.io.write_image(args.picture, torch.cat([ours, theirs], dim=1))
    return 0 if valid and upright and match >= LEAST_PSNR else 1


if __name__ == "__main__":
    sys.exit(main())
