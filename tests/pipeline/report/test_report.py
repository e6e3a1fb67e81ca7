import io
import json
import math
import shutil
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path

import pytest
import torch
from PIL import Image
from torch.nn.functional import avg_pool2d

import ngp
from ngp.cli import main
from ngp.pipeline.report.comparison import compare, list_views
from tests import room

STORED_RUNS = Path(__file__).parents[1] / "run"
TINY = ngp.TrainConfig(batch_size=4096, march_steps=32, occupancy_resolution=32)


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.source, self.text, self.elements = path.read_text("utf-8"), "", []
        self.feed(self.source)

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def count(self, tag):
        return sum(name == tag for name, _ in self.elements)


def report(runs, folder, **options):
    written = ngp.report(runs, folder / "report.html", progress=False, **options)
    return written.facts(), Page(written.path)


def flagged(facts):
    return {photo["name"]: photo["flags"] for photo in facts["photos"] if photo["flags"]}


@pytest.fixture(scope="module")
def spoiled_run(tmp_path_factory):
    """Half a circle in a room, with five spoiled photos and none held out."""
    folder = tmp_path_factory.mktemp("spoiled")
    cameras = room.arc(32, (64, 48), radians=math.pi)
    images, _ = room.photograph(cameras)
    colors = images[..., :3]
    grain = torch.randint(-8, 9, colors.shape, generator=torch.Generator().manual_seed(0))
    colors[:] = (colors + grain).clamp(0, 255)
    planes = colors.permute(0, 3, 1, 2).float()
    colors[3] = avg_pool2d(planes[3], 3, 1, 1, count_include_pad=False).permute(1, 2, 0)
    colors[9] = avg_pool2d(planes[9], (1, 5), 1, (0, 2), count_include_pad=False).permute(1, 2, 0)
    colors[15] //= 2
    colors[21] = (1.6 * colors[21]).clamp_max(255)
    colors[27, 10:38, 8:24] = torch.tensor([230, 20, 20])
    dataset = room.write_dataset(folder / "room", cameras, images)
    with pytest.warns(ngp.NgpWarning, match="gap of 180 degrees"):
        ngp.train(dataset, folder / "run", steps=200, config=TINY, progress=False)
    return folder / "run"


def test_spoiled_photos_and_the_gap_are_found(spoiled_run, tmp_path):
    facts, page = report(spoiled_run, tmp_path)
    assert flagged(facts) == {
        "03.png": ["blurred"],
        "09.png": ["blurred"],
        "15.png": ["dark"],
        "21.png": ["overexposed"],
        "27.png": ["disagrees"],
    }
    assert facts["largest_gap_degrees"] == pytest.approx(180, abs=1)
    assert "from where 31.png was taken, with the subject on your left" in facts["advice"][0]
    assert "180° without photos" in page.text
    assert facts["held_out_psnr"] is None and "photos that were trained on" in page.text


def test_a_clean_run_has_no_flags_and_the_scores_of_evaluate(scene, tmp_path):
    facts, page = report(scene, tmp_path)
    assert flagged(facts) == {} and facts["largest_gap_degrees"] < 45
    assert [photo["held_out"] for photo in facts["photos"]] == [True] * 3 + [False] * 16
    assert facts["held_out_psnr"] == pytest.approx(ngp.evaluate(scene, progress=False).psnr)
    assert page.count("img") == 2 * 19


@pytest.mark.parametrize("side", [20, 14, 10])
def test_a_grid_is_scored_on_the_photos_own_pixels(scene, sphere_dataset, side):
    view = list_views(scene, None)[0]
    rgba = ngp.io.read_image(sphere_dataset / view.name) / 255
    errors = scene.render(view.camera)[0] - torch.ones(3).lerp(rgba[..., :3], rgba[..., 3:])
    stride = math.ceil(40 / side)
    on_grid = errors[stride // 2 :: stride, stride // 2 :: stride]
    expected = -10 * math.log10(on_grid.square().mean())
    assert compare(scene, view, side).figures.psnr == pytest.approx(expected, abs=0.01)


def test_what_a_mask_hides_does_not_count(spoiled_run, tmp_path, monkeypatch):
    monkeypatch.setattr("ngp.pipeline.report.comparison._SHARPNESS_SIDE", 25)  # as for large photos
    dataset = Path(shutil.copytree(spoiled_run.parent / "room", tmp_path / "room"))
    mask = Image.new("L", (64, 48), 255)
    mask.paste(0, (8, 10, 24, 38))
    mask.save(dataset / "mask.png")
    transforms = json.loads((dataset / "transforms.json").read_text())
    transforms["frames"][27]["mask_path"] = "mask.png"
    (dataset / "transforms.json").write_text(json.dumps(transforms))
    scene = ngp.load(spoiled_run)
    before, after = (
        compare(scene, list_views(scene, where)[27], 64).figures for where in (None, dataset)
    )
    assert after.psnr > before.psnr + 5 and after.mismatch < before.mismatch / 3


def test_thumbnails_of_a_photo_that_is_stored_sideways_are_upright(scene):
    view = list_views(scene, None)[0]
    shown = compare(scene, view._replace(file=replace(view.file, orientation=6)), 20)
    assert [Image.open(io.BytesIO(x)).size for x in (shown.photo, shown.render)] == [(16, 20)] * 2


def test_a_walk_gets_no_advice_about_circles(scene, tmp_path):
    eyes = scene.cameras.centers
    outwards = ngp.Cameras.look_at(eyes, 2 * eyes, scene.up, width=8, height=8, fov_y_degrees=50)
    with pytest.warns(ngp.NgpWarning, match="without photos"):
        facts, page = report(replace(scene, cameras=outwards, provenance={}), tmp_path)
    assert (facts["capture"], facts["largest_gap_degrees"], facts["advice"]) == ("walk", None, [])
    assert "a walk" in page.text and "Largest gap" not in page.text


def test_without_the_dataset_there_are_names_cameras_and_renders(scene, tmp_path):
    gone = replace(scene, provenance=scene.provenance | {"dataset": str(tmp_path / "gone")})
    with pytest.warns(ngp.NgpWarning, match="without photos.*--scene"):
        facts, page = report(gone, tmp_path)
    first = {"name": "test/r_00.png", "psnr": None, "held_out": True, "flags": []}
    assert facts["photos"][0] == first and facts["capture"] == "orbit"
    assert page.count("img") == 19 and str(tmp_path) not in page.source


def test_photos_that_are_gone_or_have_changed_are_marked(scene, sphere_copy, tmp_path):
    (sphere_copy / "train/r_01.png").unlink()
    shutil.copy(sphere_copy / "train/r_00.png", sphere_copy / "train/r_02.png")
    with pytest.warns(ngp.NgpWarning):
        facts, page = report(scene, tmp_path, dataset=sphere_copy)
    assert [x["name"] for x in facts["photos"] if x["psnr"] is None] == ["train/r_01.png"]
    assert flagged(facts) == {"train/r_02.png": ["disagrees"]}
    assert page.text.count("changed since training") == 1


def test_a_run_of_the_first_release_gets_its_names_from_the_dataset(tmp_path):
    release = STORED_RUNS / "release_0_1"
    facts, _ = report(release / "finished", tmp_path, dataset=release / "photos")
    assert [photo["name"] for photo in facts["photos"]] == [f"0{i}.png" for i in range(6)]
    assert all(photo["psnr"] for photo in facts["photos"])


def test_the_page_stands_alone_and_names_stay_text(sphere_run, tmp_path):
    scene, name = ngp.load(sphere_run), '"><script>{{ 7 * 7 }}</script></title>\udcff.png'
    scene.provenance["views"]["train"][0]["name"] = name
    run = ngp.save(scene, tmp_path / "R&D's").parent
    _, page = report(run, tmp_path)
    assert name.replace("\udcff", "?") in page.text and "R&D's" in page.text
    assert page.count("script") == page.count("link") == 0
    targets = {f"#{attributes['id']}" for _, attributes in page.elements if "id" in attributes}
    for _, attributes in page.elements:
        for address in filter(None, map(attributes.get, ("src", "href"))):
            assert address in targets or address.startswith("data:image/webp;")
    assert tmp_path.name not in page.source and tmp_path.parent.name not in page.source


def test_runs_side_by_side_share_their_photos(sphere_run, tmp_path, capsys):
    out, checkpoint = tmp_path / "two.html", sphere_run / "checkpoint.safetensors"
    assert main(["report", str(sphere_run), str(checkpoint), "--out", str(out), "--json"]) == 0
    facts = json.loads(capsys.readouterr().out)
    first, second = facts.pop("runs")
    assert facts == first and second == first | {"name": f"{sphere_run.name}-2"}
    assert (Page(out).count("section"), Page(out).count("img")) == (2, 3 * 19)


def test_bad_arguments_replace_nothing(sphere_run, sphere_copy, spoiled_run, tmp_path):
    photo, page = sphere_copy / "train/r_00.png", tmp_path / "old.html"
    before = photo.read_bytes()
    (tmp_path / "link.html").symlink_to(photo)
    page.write_text("old")
    for runs, out, message in [
        (sphere_run, photo, "End its name with .html"),
        (sphere_run, tmp_path / "link.html", "an input"),
        ([sphere_run, tmp_path / "none"], page, "is not a run"),
        (spoiled_run, page, "does not have the training cameras"),
        ([], page, "at least one run"),
    ]:
        with pytest.raises(ngp.InputError, match=message):
            ngp.report(runs, out, dataset=sphere_copy)
    assert (photo.read_bytes(), page.read_text()) == (before, "old")
