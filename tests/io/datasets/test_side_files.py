import warnings

import numpy as np
import pytest
from PIL import Image

from ngp.errors import InputError, NgpWarning
from ngp.io import load_dataset

LEFT = np.array([[True] * 3 + [False] * 5] * 6)
GREY = np.uint8(LEFT * 255)


def usable(path, index=0, **options):
    photos = load_dataset(path, **options).train.load()
    return photos.part(photos.usable, index).numpy()


@pytest.fixture(autouse=True)
def images(put_image):
    for name in ("a.png", "b.png"):
        put_image(name)


@pytest.mark.parametrize(
    ("name", "mask"),
    [
        *(("m.png", Image.fromarray(GREY).convert(mode)) for mode in ("RGB", "L", "1", "P")),
        ("m.jpg", Image.fromarray(GREY)),
        ("m.png", Image.fromarray(np.uint8(LEFT))),
        ("m.png", Image.fromarray(np.uint16(LEFT))),
        ("m.png", Image.fromarray(np.uint8(LEFT * [1, 100, 255, 0, 0, 0, 0, 0]))),
        ("m.jpg", Image.fromarray(GREY // 3)),
        ("m.webp", Image.fromarray(GREY)),
        ("m.tif", Image.fromarray(np.float32(LEFT) * 0.9 + 0.05)),
        ("m.png", Image.fromarray(np.dstack([GREY | 255] * 3 + [GREY]))),
    ],
)
def test_every_kind_of_mask_keeps_what_is_not_black(put_transforms, tmp_path, name, mask):
    mask.save(tmp_path / name)
    path = put_transforms({"file_path": "a.png", "mask_path": name}, "b.png")
    assert (usable(path) == LEFT).all() and usable(path, 1).all()
    assert usable(path, downscale=2).tolist() == [[True, False, False, False]] * 3


def test_a_dynamic_mask_leaves_its_bright_pixels_out(put_image, put_transforms):
    put_image("dynamic_mask_a.png", pixels=GREY)
    assert (usable(put_transforms("a.png")) == ~LEFT).all()


def test_a_blank_mask_skips_its_image_and_all_blank_is_an_error(put_image, put_transforms):
    put_image("m.png", color=(0, 0, 0))
    blank = {"file_path": "a.png", "mask_path": "m.png"}
    with pytest.warns(NgpWarning, match="leaves no pixel: a.png"):
        assert load_dataset(put_transforms(blank, "b.png")).train.load().cameras.centers[0, 0] == 1
    with pytest.raises(InputError, match="masks leave no pixel"):
        load_dataset(put_transforms(blank)).train.load()


@pytest.mark.parametrize("size", [(8, 6), (6, 8)])
@pytest.mark.parametrize("mask", [GREY, np.rot90(GREY, -1)], ids=["stored", "upright"])
def test_a_sideways_photo_and_its_mask_agree(put_image, put_transforms, size, mask):
    warnings.filterwarnings("ignore", ".*applied the EXIF rotation")
    put_image("c.jpg", pixels=GREY, orientation=6, quality=100)
    put_image("m.png", pixels=mask)
    path = put_transforms({"file_path": "c.jpg", "mask_path": "m.png"}, w=size[0], h=size[1])
    image = load_dataset(path).train.image(0).numpy()
    assert image.shape[1::-1] == size and (usable(path) == (image[..., 0] > 128)).all()


@pytest.mark.parametrize("size", [(6, 8), (4, 3), (8, 7)])
def test_a_mask_of_another_size_is_refused(put_image, put_transforms, size):
    put_image("m.png", size)
    with pytest.raises(InputError, match=f"m.png is {size[0]}x{size[1]}, but its image is 8x6"):
        load_dataset(put_transforms({"file_path": "a.png", "mask_path": "m.png"}))


def test_alpha_comes_from_a_side_file_or_a_colour_key(put_image, put_transforms):
    put_image("a.alpha.png", pixels=GREY)
    put_image("b.png", pixels=~GREY)
    train = load_dataset(put_transforms("a.png", "b.png", white_transparent=True)).train
    assert all((train.image(i)[..., 3].numpy() == GREY).all() for i in (0, 1))


@pytest.mark.parametrize(
    ("keys", "values"),
    [
        ({"depth_file_path": "d.png"}, np.full((6, 8), 2000, np.uint16)),
        ({"depth_path": "d.png", "integer_depth_scale": 2**-14}, np.full((3, 4), 2**15, np.uint16)),
        ({"depth_file_path": "d.tif"}, np.full((6, 8), 2.0)),
        ({"depth_file_path": "d.npy"}, np.full((6, 8, 1), 2.0)),
    ],
)
def test_a_plane_two_metres_away_has_depth_two_everywhere(
    put_image, put_transforms, tmp_path, keys, values
):
    np.save(tmp_path / "d.npy", values)
    put_image("d.png", pixels=np.uint16(values.squeeze()))
    put_image("d.tif", pixels=np.float32(values.squeeze()))
    photos = load_dataset(put_transforms({"file_path": "a.png"} | keys, "b.png")).train.load()
    assert photos.depths.tolist() == pytest.approx([2] * 48 + [0] * 48)


@pytest.mark.parametrize("channels", ["R", "Z", "Y", "R G B A", "View.Depth.Z View.Combined.R"])
@pytest.mark.parametrize(("dtype", "sky"), [("f4", 1e10), ("f2", 65504), ("f4", np.inf)])
def test_exr_depths_keep_their_values(put_transforms, tmp_path, channels, dtype, sky):
    planes = {
        name: np.where(LEFT, 1 if name.endswith(("A", "d.R")) else 3.25, sky).astype(dtype)
        for name in channels.split()
    }
    pytest.importorskip("OpenEXR").File({}, planes).write(str(tmp_path / "d.exr"))
    train = load_dataset(put_transforms({"file_path": "a.png", "depth_path": "d.exr"})).train
    assert (train.load().depths.numpy() == 3.25 * LEFT.ravel()).all()


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("b.png", "no depth map"),
        ("square.png", "is 5x5"),
        ("empty.png", "empty"),
        ("x.npy", "NumPy"),
    ],
)
def test_training_does_without_an_unusable_depth_map(
    put_image, put_transforms, tmp_path, name, cause
):
    put_image("square.png", pixels=np.ones((5, 5), np.uint16))
    for empty in ("empty.png", "x.npy"):
        (tmp_path / empty).touch()
    frame = {"file_path": "a.png", "depth_file_path": name}
    with pytest.warns(NgpWarning, match=f"without depth maps.*{name}.*{cause}"):
        photos = load_dataset(put_transforms(frame)).train.load()
    assert len(photos) == 1 and photos.depths is None
    assert load_dataset(put_transforms(frame, enable_depth_loading=False)).train.depth(0) is None


@pytest.mark.parametrize(
    ("photo", "mask"),
    [
        *(
            ("images/c.jpg", name)
            for name in [
                "masks/c.jpg.png",
                "masks/C.PNG",
                "mask/c.jpg",
                "masks_2/c.png",
                "masks/c_mask.png",
                "Masks/c.jpg.mask.png",
                "images/c.jpg.mask.png",
                "images/mask_c.png",
                "images/masks/c.png",
                "images_masks/c.png",
                "masks/images/c.png",
                "masks/c.npy",
            ]
        ),
        ("images/left/c.jpg", "masks/left/c.png"),
        ("left/rgb/c.jpg", "left/mask/c.png"),
        ("train/c.png", "train_mask/c.png"),
        ("c.jpg", "masks/c.png"),
    ],
)
def test_masks_are_found_by_their_usual_names(put_image, put_transforms, tmp_path, photo, mask):
    put_image(photo)
    put_image(mask, pixels=GREY, format="PNG")
    if mask.endswith(".npy"):
        np.save(tmp_path / mask, LEFT)
    with pytest.warns(NgpWarning, match="left out the pixels that are black in") as caught:
        assert (usable(put_transforms(photo)) == LEFT).all()
    assert len(caught) == 1


@pytest.mark.parametrize(
    ("stray", "named"),
    [
        ("masks/other.png", "masks/"),
        ("masks/c.png", "masks/"),  # It could as well be that of test/c.png.
        ("sky_masks/train/c.png", "sky_masks/"),
        ("depths/c.png", "depths/"),
        ("sceneDepthImages/c.png", "sceneDepthImages/"),
        ("train/c.depth.exr", "train/c.depth.exr"),
    ],
)
def test_what_looks_like_masks_or_depths_is_not_passed_over(
    put_image, put_transforms, stray, named
):
    put_image("train/c.png")
    put_image(stray, format="PNG")
    with pytest.warns(NgpWarning, match=f"is not used.*: {named}$"):
        assert load_dataset(put_transforms("train/c.png")).train.load().usable is None


def test_a_misnamed_mask_among_good_ones_is_named(put_image, put_transforms):
    for name in ("masks/a.png", "masks/b copy.png"):
        put_image(name)
    with pytest.warns(NgpWarning) as caught:
        load_dataset(put_transforms("a.png", "b.png"))
    assert str(caught[-1].message).endswith(": masks/b copy.png")
    with pytest.warns(NgpWarning, match="black in"):
        load_dataset(put_transforms("a.png"))


def test_a_fisheye_is_cropped_to_its_circle(put_transforms):
    path = put_transforms("a.png", is_fisheye=True, fisheye_crop_radius=4, w=16, h=12)
    with pytest.warns(NgpWarning, match="scaled the intrinsics"):
        assert usable(path).sum(axis=1).tolist() == [0, 2, 4, 4, 2, 0]


@pytest.mark.parametrize("size", [{}, {"w": 16, "h": 12}])
def test_reduced_folders_stand_in_for_missing_ones(put_image, put_transforms, size):
    put_image("images_2/cam0/c.png")
    put_image("images_4/cam0/c.png", (4, 3))
    put_image("masks_2/c.png", pixels=GREY)
    path = put_transforms({"file_path": "images/cam0/c.png", "mask_path": "masks/c.png"}, **size)
    with pytest.warns(NgpWarning) as caught:
        photos = load_dataset(path).train.load()
    assert "reduced copies" in str(caught[0].message)
    assert photos.cameras.intrinsics.tolist() == [[5, 5, 4, 3]]
    assert photos.usable.tolist() == LEFT.ravel().tolist()


def test_seed_points_are_read_and_never_stop_a_load(put_transforms, tmp_path):
    header = "ply\nformat ascii 1.0\nelement vertex 2\n"
    header += "".join(f"property double {axis}\n" for axis in "xyz") + "end_header\n"
    (tmp_path / "p.ply").write_text(header + "1 2 5000000.25\nnan 0 0\n")
    path = put_transforms("a.png", ply_file_path="p.ply")
    assert load_dataset(path).points.tolist() == [[1, 2, 5000000.25]]
    (tmp_path / "p.ply").write_text(header[:30])
    with pytest.warns(NgpWarning, match="without seed points"):
        assert load_dataset(path).points is None
