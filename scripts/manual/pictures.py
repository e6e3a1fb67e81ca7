"""Make the manual's pictures from the demo scene, by doing what the tutorials do.

    python scripts/manual/pictures.py

The run and its mesh are kept in runs/manual. Delete that folder to train again.
"""

import re
from pathlib import Path

import torch
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

import ngp
from ngp.pipeline.scene.pictures import depth_picture, normal_picture, photo_picture

ROOT = Path(__file__).parents[2]
RUN = ROOT / "runs/manual"
STEPS, SNAPSHOTS, FACES = 1000, (40, 150), 50_000
VIEW = 2  # of the held-out photos

INK, CAMERA_COLOR, HELD_OUT_COLOR = "#444444", "#3b78c4", "#e8692c"
CAPTION_HEIGHT = 30


def save(name: str, panels: dict[str, Tensor | Image.Image], side: int = 300) -> None:
    """Square pictures in a row, each over its caption."""
    sheet = Image.new("RGB", (side * len(panels), side + CAPTION_HEIGHT), "white")
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(16)
    for i, (caption, panel) in enumerate(panels.items()):
        image = panel if isinstance(panel, Image.Image) else to_image(panel)
        sheet.paste(image.resize((side, side), Image.Resampling.LANCZOS), (i * side, 0))
        pen.text(((i + 0.5) * side, side + CAPTION_HEIGHT / 2), caption, INK, font, "mm")
    sheet.save(ROOT / f"docs/pictures/{name}.jpg", quality=85, optimize=True)


def to_image(picture: Tensor) -> Image.Image:
    return Image.fromarray((picture[..., :3].clamp(0, 1) * 255).round().byte().numpy())


def train(dataset: ngp.Dataset) -> None:
    def take_snapshot(trainer: ngp.Trainer) -> None:
        if trainer.n_steps in SNAPSHOTS:
            picture = trainer.scene.render(dataset.test.cameras[VIEW])[0]
            ngp.io.write_image(RUN / f"step_{trainer.n_steps}.png", picture)

    scene = ngp.train(dataset, RUN, steps=STEPS, on_step=take_snapshot)
    mesh = ngp.export(scene, RUN / "island.glb", faces=FACES).mesh
    print(f"Field: {ngp.evaluate(scene)}\nMesh: {ngp.evaluate(scene, mesh=mesh)}")


def draw_cameras(dataset: ngp.Dataset, scene: ngp.Scene) -> Image.Image:
    """The island from afar, among a small pyramid for each camera."""
    observer = ngp.Cameras.look_at(
        [9, -12, 4], [0, 0, 0.7], [0, 0, 1], width=1000, height=1000, fov_y_degrees=31
    )
    image = to_image(scene.render(observer)[0])
    pen = ImageDraw.Draw(image)
    for views, color in ((dataset.train, CAMERA_COLOR), (dataset.test, HELD_OUT_COLOR)):
        for camera in views.cameras:
            corners = torch.tensor([[0, 0], [1, 0], [1, 1], [0, 1]]) * camera.sizes[0]
            origins, directions = camera.rays(corners[None])
            points = torch.cat([origins[0, :1], origins[0] + 0.45 * directions[0]])
            apex, a, b, c, d = map(tuple, observer.project(points)[0][0].tolist())
            pen.line([a, apex, b, a, d, apex, c, d], color, 3)
            pen.line([b, c], color, 3)
    return image


def draw_photos_to_mesh(dataset: ngp.Dataset) -> None:
    scene, mesh = ngp.load(RUN), ngp.io.read_mesh(RUN / "island.glb")
    camera, photo = dataset.test.cameras[VIEW], photo_picture(dataset.test.image(VIEW), "white")
    color, depth, normal = (
        scene.render(camera, output=output)[0] for output in ("color", "depth", "normal")
    )
    textured = ngp.mesh.render(mesh, camera, antialias=True)[0]
    lamp = ngp.mesh.PointLight(camera.centers[0].float() + torch.tensor([0, 0, 3]), 0.3, 0.6, 0)
    bare = ngp.mesh.Mesh(mesh.vertices, mesh.faces)
    shaded = ngp.mesh.render(bare, camera.resized(800, 800), light=lamp, shading="flat")[0]
    texture = mesh.materials[0].texture.image

    rows = torch.arange(0, 54, 6).view(3, 3).tolist()
    photos = torch.cat([torch.cat([dataset.train.image(i) for i in row], dim=1) for row in rows])
    photos = photo_picture(photos, "white")

    save("overview", {"Photos": photos, "A new view": color, "The mesh": shaded}, side=320)
    save("photos", {"Nine of the 60 photos": photos}, side=480)
    save("poses", {"Trained on (blue), held out (orange)": draw_cameras(dataset, scene)}, side=480)
    early = {f"Step {step}": Image.open(RUN / f"step_{step}.png") for step in SNAPSHOTS}
    save("training", {**early, f"Step {STEPS}": color, "The held-out photo": photo}, side=260)
    near, far = depth[depth > 0].quantile(torch.tensor([0.01, 0.99])).tolist()
    depth, normal = depth_picture(depth, near, far, "white"), normal_picture(normal, "white")
    save("outputs", {"color": color, "depth": depth, "normal": normal})
    save("mesh", {"Triangles": shaded, "Texture": texture, "Both": textured})


def draw_own_field() -> None:
    """Runs the tutorial's own code."""
    page = (ROOT / "docs/tutorial-field.md").read_text()
    names: dict = {}
    exec("".join(re.findall(r"^```python\n(.*?)^```", page, re.M | re.S)), names)
    rays, shape = names["rays"], (*names["picture"].shape[:2], 1)
    depth = torch.where(rays.opacity > 0.5, rays.depth, 0).view(shape)
    near, far = depth[depth > 0].quantile(torch.tensor([0.01, 0.99])).tolist()
    panels = {
        "The held-out photo": names["photo"],
        "Our field": names["picture"],
        "Its depth": depth_picture(depth, near, far, "white"),
    }
    save("own_field", panels, side=240)


if __name__ == "__main__":
    demo = ngp.load_dataset(ROOT / "assets/demo")
    if not (RUN / "island.glb").exists():
        train(demo)
    draw_photos_to_mesh(demo)
    draw_own_field()
