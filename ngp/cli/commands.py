"""One function per command. Their signatures and docstrings are the flags and the help."""

from collections.abc import Callable
from dataclasses import asdict
from json import dumps
from pathlib import Path
from typing import Annotated, Literal

from tyro.conf import arg

from ngp.cli.box_flags import Crop, Turn, UprightCrop, chosen_box
from ngp.errors import InputError
from ngp.io.files.outputs import check_not_inputs
from ngp.io.paths import absolute_path
from ngp.io.splats.splat_file import read_splats
from ngp.mesh.extraction.baking import why_no_atlas
from ngp.pipeline.demo import DEMO_FOLDER, MESH_NAME, run_demo
from ngp.pipeline.evaluation.scoring import evaluate
from ngp.pipeline.export import export
from ngp.pipeline.info import describe, summarize
from ngp.pipeline.report.page import report
from ngp.pipeline.run.checkpoint import is_run, load, load_on_each_rank
from ngp.pipeline.run.folder import POSED_NAME, VIDEO_NAME
from ngp.pipeline.run.results import forget_file_scores, record_scores
from ngp.pipeline.run.resume import DEFAULT_SECONDS
from ngp.pipeline.sfm.pose_estimation import estimate_poses
from ngp.pipeline.solve import solve_g2o
from ngp.pipeline.splatting.export import splat
from ngp.pipeline.splatting.fitting import DEFAULT_COUNT
from ngp.pipeline.train import train
from ngp.pipeline.video.camera_paths import camera_path
from ngp.pipeline.video.frames import is_picture, write_fly_through, write_frames
from ngp.viewer.viewing import LOOPBACK, view

_Run = Annotated[Path, arg(metavar="RUN")]
_Device = Annotated[str, arg(metavar="cpu|cuda")]
_Scene = Annotated[Path, arg(metavar="SCENE")]


def _demo(
    *, out: _Run = DEMO_FOLDER, seconds: float = DEFAULT_SECONDS, device: _Device = "cpu"
) -> None:
    """Train the bundled scene, write an orbit video and a mesh, and print the held-out PSNR.

    Args:
        out: The run folder. An earlier demo in it is replaced.
        seconds: Time for training.
        device: Where to train and render.
    """
    scores = run_demo(out, seconds=seconds, device=device)
    mesh = "" if why_no_atlas() else f" and {out / MESH_NAME}"
    print(f"Wrote {out / VIDEO_NAME}{mesh}\n{scores}", flush=True)


def _train(
    scene: _Scene,
    /,
    *,
    out: Annotated[Path | None, arg(metavar="RUN")] = None,
    seconds: float | None = None,
    steps: int | None = None,
    downscale: int | None = None,
    holdout: int | None = None,
    config: Annotated[str | None, arg(metavar="FILE|PRESET")] = None,
    device: _Device = "cpu",
    seed: int | None = None,
    refine_poses: bool = False,
    subject: bool = False,
    resume: bool = False,
    overwrite: bool = False,
    tensorboard: bool = False,
) -> None:
    """Train a scene from a dataset, photos or a video.

    Args:
        scene: A dataset's folder or its transforms.json. Photos or a video get their poses first,
            and a fly-through afterwards. With --resume, it may be the run folder itself.
        out: The run folder, for the checkpoint and a preview picture. Needed unless SCENE is one.
        seconds: Time for training, without loading. It is 60 unless --steps is given.
        steps: Optimizer steps. Without --seconds, a seed always gives a CPU the same weights.
        downscale: Shrink the photos by this factor. By default, until most fit 2048 pixels.
        holdout: Keep every Nth photo out of training, in place of the dataset's own test split.
        config: A TOML file of settings, or the name of a preset.
        device: Where to train. cuda:N picks one of several GPUs.
        seed: For the initial weights and the choice of rays. It is 0 by default.
        refine_poses: Correct the training cameras' poses along with the field.
        subject: Learn only the thing that the photos circle, without its floor and surroundings.
        resume: Go on with the run in the folder. --seconds and --steps are then its totals.
        overwrite: Replace a run that the folder already holds.
        tensorboard: Write training curves into RUN/logs.
    """
    if out is None:
        if not (resume and is_run(scene) and scene.expanduser().is_dir()):
            raise InputError("Name the run's folder with --out, or give a run and --resume.")
        out = scene
    trained = train(
        scene,
        out,
        seconds=seconds,
        steps=steps,
        downscale=downscale,
        holdout=holdout,
        config=config,
        device=device,
        seed=seed,
        refine_poses=refine_poses,
        subject=subject,
        resume=resume,
        overwrite=overwrite,
        tensorboard=tensorboard,
    )
    results = [f"Trained {trained.step} steps in {trained.seconds:.1f} s and saved {out}"]
    posed = absolute_path(out / POSED_NAME)
    if trained.provenance["dataset"] == str(posed) and absolute_path(scene) != posed:
        video = write_fly_through(trained, out, overwrite=overwrite)
        left = f"Left {out / VIDEO_NAME} as it was. `ngp render` makes a fly-through."
        results.append(f"Wrote {video}" if video else left)
    print("\n".join(results), flush=True)


def _poses(
    source: Annotated[Path, arg(metavar="PHOTOS|VIDEO")], /, *, out: _Scene, overwrite: bool = False
) -> None:
    """Estimate the camera poses of photos or a video.

    Args:
        source: A folder of photos, or a video.
        out: The folder for the dataset, a COLMAP project.
        overwrite: Replace the poses of other pictures that the folder already holds.
    """
    print(estimate_poses(source, out, overwrite=overwrite), flush=True)


def _eval(
    run: _Run,
    /,
    *,
    mesh: Annotated[Path | None, arg(metavar="FILE")] = None,
    splats: Annotated[Path | None, arg(metavar="FILE")] = None,
    scene: Annotated[Path | None, arg(metavar="SCENE")] = None,
    background: Literal["white", "black"] = "white",
    preview: bool = False,
    align: bool = False,
    device: _Device = "cpu",
    json: bool = False,
) -> None:
    """Score a run on its held-out views, by PSNR and SSIM.

    Args:
        run: A run folder or a checkpoint.
        mesh: A GLB, OBJ or PLY file to score in place of the field.
        splats: A PLY or SPZ file of Gaussian splats to score in place of the field.
        scene: Where the run's dataset is, if it has moved.
        background: What shows through transparent parts, of photo and render alike.
        preview: Score the fast preview quality.
        align: Place each camera by its photo first, as is always done after --refine-poses.
        device: Where to render.
        json: Print one JSON object.
    """
    trained = load_on_each_rank(run, device)
    scores = evaluate(
        trained,
        scene,
        mesh=mesh,
        splats=splats,
        background=background,
        preview=preview,
        align=align,
    )
    record_scores(
        run,
        trained,
        scores,
        scene,
        mesh=mesh,
        splats=splats,
        background=background,
        preview=preview,
    )
    print(dumps(asdict(scores)) if json else scores, flush=True)


def _render(
    run: _Run,
    /,
    *,
    out: Annotated[Path, arg(metavar="FOLDER|FILE.mp4|FILE.png")],
    path: Annotated[str, arg(metavar="orbit|interpolate|test|FILE.json")] = "orbit",
    splats: Annotated[Path | None, arg(metavar="FILE")] = None,
    frames: int | None = None,
    fps: float | None = None,
    size: Annotated[tuple[int, int] | None, arg(metavar="W H")] = None,
    orbit_height: Annotated[float | None, arg(metavar="DEGREES")] = None,
    orbit_distance: Annotated[float | None, arg(metavar="FACTOR")] = None,
    background: Literal["scene", "white", "black", "transparent"] = "scene",
    output: Literal["color", "depth", "normal"] = "color",
    subject: bool = False,
    crop: Crop = None,
    upright_crop: UprightCrop = None,
    turn: Turn = None,
    preview: bool = False,
    device: _Device = "cpu",
) -> None:
    """Render new views of a run, as PNG frames, a video or one picture.

    Args:
        run: A run folder or a checkpoint.
        out: A folder for 00000.png, 00001.png, ..., an MP4 file, or a PNG of the first frame.
        path: Around the subject, along the photos, the held-out views, or a file of cameras.
        splats: A file of Gaussian splats to draw in place of the field, which is much faster.
        frames: The length of a trajectory, also through keyframes. Of others, how many to keep.
        fps: A video's frames a second. By default those of the path's file, or else 30.
        size: The frames' width and height. By default the photos' as trained, or the path file's.
        orbit_height: The orbit's angle above the horizon. By default the photos'.
        orbit_distance: The orbit's distance, as a factor on the photos'.
        background: What shows where nothing is hit. The scene's is its sky or backdrop, or white.
        output: What to show.
        subject: Only the thing that the photos circle, without its floor and surroundings.
        preview: Render faster, at lower quality.
        device: Where to render.
    """
    if not out.is_dir():
        check_not_inputs([out], [run, Path(path), *filter(None, [splats])])
    scene = load_on_each_rank(run, device)
    box = chosen_box(scene, crop, upright_crop, turn)
    cameras = camera_path(
        scene,
        path,
        n_frames=1 if frames is None and is_picture(out) else frames,
        size=size,
        orbit_height=orbit_height,
        orbit_distance=orbit_distance,
    )
    shown = read_splats(splats) if splats else None
    if subject and (part := scene.subject()).field is not scene.field:
        scene, shown = part, shown and shown[part.occupies(shown.positions)]
    write_frames(
        scene.cropped(box) if box else scene,
        cameras,
        out,
        splats=shown,
        output=output,
        background=background,
        preview=preview,
        fps=fps,
    )
    print(f"Wrote {'' if is_picture(out) else f'{len(cameras)} frames to '}{out}", flush=True)


def _export(
    run: _Run,
    /,
    *,
    out: Annotated[Path, arg(metavar="FILE.glb|.obj|.ply|.stl|.usdz")],
    faces: int | None = None,
    subject: bool = False,
    height: Annotated[float | None, arg(metavar="METRES")] = None,
    crop: Crop = None,
    upright_crop: UprightCrop = None,
    turn: Turn = None,
    resolution: int | None = None,
    texture_size: int | None = None,
    refine_steps: int | None = None,
    scene: Annotated[Path | None, arg(metavar="SCENE")] = None,
    device: _Device = "cpu",
) -> None:
    """Export a run as a textured mesh, in the dataset's frame and units.

    Args:
        run: A run folder or a checkpoint.
        out: The mesh file. NAME_compare.png beside it shows photo, field and mesh.
        faces: The most triangles. By default up to 200,000.
        subject: Only the thing that the photos circle, without its floor and surroundings.
        height: Stand the mesh upright on the origin, this tall. An STL is in millimetres.
        resolution: Voxels along the box's longest edge. By default up to 1024.
        texture_size: The texture's side. By default up to 3072.
        refine_steps: How many pictures vertices and texture are fitted to. By default 150 if they
            are cut out, and otherwise none.
        scene: Where the run's dataset is, if it has moved.
        device: Where to render and refine.
    """
    check_not_inputs([out], [run])
    trained = load(run, device=device)
    written = export(
        trained.subject() if subject else trained,
        out,
        faces,
        height=height,
        crop=chosen_box(trained, crop, upright_crop, turn),
        resolution=resolution,
        texture_size=texture_size,
        refine_steps=refine_steps,
        dataset=scene,
    )
    forget_file_scores(run, written.path)
    print(written, flush=True)


def _splat(
    run: _Run,
    /,
    *,
    out: Annotated[Path, arg(metavar="FILE.ply|.spz|.html")],
    seconds: float | None = None,
    steps: int | None = None,
    count: int = DEFAULT_COUNT,
    subject: bool = False,
    crop: Crop = None,
    upright_crop: UprightCrop = None,
    turn: Turn = None,
    scene: Annotated[Path | None, arg(metavar="SCENE")] = None,
    device: _Device = "cpu",
) -> None:
    """Fit Gaussian splats to a run's photos, in the dataset's frame and units.

    Args:
        run: A run folder or a checkpoint.
        out: The splat file, or a web page that shows them. Ctrl-C writes the splats as they are.
        seconds: Time for seeding and fitting, without loading. It is 120 unless --steps is given.
        steps: Pictures to fit to. Without --seconds, a CPU always gives the same splats.
        count: The most splats. A short budget makes fewer.
        subject: Only the thing that the photos circle, without its floor, surroundings and sky.
        scene: Where the run's dataset is, if it has moved.
        device: Where to fit.
    """
    check_not_inputs([out], [run])
    trained = load(run, device=device)
    box = chosen_box(trained, crop, upright_crop, turn)
    trained = trained.subject() if subject else trained
    trained = trained.cropped(box) if box else trained
    written = splat(trained, out, seconds=seconds, steps=steps, count=count, dataset=scene)
    forget_file_scores(run, written.path)
    print(written, flush=True)


def _report(
    runs: Annotated[list[Path], arg(metavar="RUN [RUN ...]")],
    /,
    *,
    out: Annotated[Path, arg(metavar="FILE.html")],
    scene: Annotated[Path | None, arg(metavar="SCENE")] = None,
    device: _Device = "cpu",
    json: bool = False,
) -> None:
    """Write one page that says how good a run is, and what to shoot again.

    Args:
        runs: Run folders or checkpoints. Several appear side by side.
        out: The page, which needs no other file.
        scene: Where the runs' dataset is, if it has moved.
        device: Where to render.
        json: Print one JSON object.
    """
    written = report(runs, out, dataset=scene, device=device)
    print(dumps(written.facts()) if json else written, flush=True)


def _info(path: Annotated[Path, arg(metavar="SCENE|RUN")], /, *, json: bool = False) -> None:
    """Describe a dataset or a run.

    Args:
        path: A dataset's folder or JSON file, a run folder or a checkpoint.
        json: Print one JSON object; for a dataset, with every camera.
    """
    facts = describe(path)
    print(dumps(facts) if json else summarize(facts), flush=True)


def _solve(
    graph: Annotated[Path, arg(metavar="GRAPH.g2o")],
    /,
    *,
    cost: Literal["geodesic", "chordal"] = "geodesic",
    out: Annotated[Path | None, arg(metavar="FILE.g2o")] = None,
    plot: Annotated[Path | None, arg(metavar="FILE.png")] = None,
    json: bool = False,
) -> None:
    """Optimise a 2D or 3D pose graph.

    Args:
        graph: A g2o file. It needs no vertex lines.
        cost: The logarithm of each edge's error under its full information, or SE-Sync's cost.
        out: A file for the graph with its solved poses.
        plot: A file for a picture of the graph before and after.
        json: Print one JSON object.
    """
    solved = solve_g2o(graph, cost, out=out, plot=plot)
    print(dumps(solved.facts()) if json else solved, flush=True)


def _view(
    source: Annotated[Path, arg(metavar="RUN|SCENE")],
    /,
    *,
    port: int | None = None,
    host: Annotated[str, arg(metavar="ADDRESS")] = LOOPBACK,
    out: Annotated[Path | None, arg(metavar="RUN")] = None,
    device: _Device = "cpu",
    seconds: float | None = None,
    steps: int | None = None,
    downscale: int | None = None,
    holdout: int | None = None,
    config: Annotated[str | None, arg(metavar="FILE|PRESET")] = None,
    seed: int | None = None,
    refine_poses: bool = False,
    subject: bool = False,
    resume: bool = False,
    overwrite: bool = False,
    tensorboard: bool = False,
) -> None:
    """Look at a run in the browser, or watch a dataset train.

    Args:
        source: A run folder or a checkpoint; or what `ngp train` takes.
        port: By default the first free one from 8080. With 0, the system picks one.
        host: The address to listen on. Beyond loopback, the page's address has a secret token.
        out: The folder for camera paths and exports, and for the run that a dataset trains.
        device: Where to render and train.
        seconds: As in `ngp train`.
        steps: As in `ngp train`.
        downscale: As in `ngp train`.
        holdout: As in `ngp train`.
        config: As in `ngp train`.
        seed: As in `ngp train`.
        refine_poses: As in `ngp train`.
        subject: Only the thing that the photos circle, without its floor and surroundings.
        resume: As in `ngp train`.
        overwrite: As in `ngp train`.
        tensorboard: As in `ngp train`.
    """
    view(
        source,
        out,
        port=port,
        host=host,
        device=device,
        seconds=seconds,
        steps=steps,
        downscale=downscale,
        holdout=holdout,
        config=config,
        seed=seed,
        refine_poses=refine_poses,
        subject=subject,
        resume=resume,
        overwrite=overwrite,
        tensorboard=tensorboard,
    )


COMMANDS: dict[str, Callable[..., None]] = {
    "demo": _demo,
    "train": _train,
    "eval": _eval,
    "render": _render,
    "export": _export,
    "splat": _splat,
    "report": _report,
    "info": _info,
    "poses": _poses,
    "solve": _solve,
    "view": _view,
}
