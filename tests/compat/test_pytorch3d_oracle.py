"""The answers that PyTorch3D itself gave, and the exact gradients where its own are noise."""

import json

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from ngp.compat.pytorch3d import renderer as p3d
from ngp.compat.pytorch3d.structures import Meshes

CASES = ["01", "02", "04", "06", "09", "11", "12", "14", "15", "16", "17"]
# The original's gradient by the geometry is not the derivative where the near plane cuts a face.
# test_pytorch3d_overrides.py checks ours there against a closed form.
GEOMETRY = {"grad_verts_0", "grad_R", "grad_T"}


@pytest.fixture(params=CASES)
def case(request, shared_data, backend):
    (path,) = (shared_data.parent / "oracle" / "raster").glob(f"{request.param}_*.npz")
    wrong = GEOMETRY if "near_plane" in path.name else set()
    with np.load(path) as file:
        arrays = {name: torch.tensor(file[name]) for name in file.keys() - {"settings", *wrong}}
        return Case(arrays, json.loads(str(file["settings"])))


class Case:
    def __init__(self, arrays, settings):
        self.arrays = arrays
        for name in arrays:
            if f"grad_{name}" in arrays:
                arrays[name].requires_grad_()

        def make(key, **more):
            return getattr(p3d, settings[key]["class"])(**settings[key].get("args", {}), **more)

        if "verts_rgb_0" in arrays:
            textures = make("textures", verts_features=[arrays["verts_rgb_0"]])
        else:
            names = {
                "maps": "texture_map_0",
                "faces_uvs": "faces_uvs_0",
                "verts_uvs": "verts_uvs_0",
            }
            textures = make("textures", **{key: [arrays[name]] for key, name in names.items()})
        meshes = Meshes([arrays["verts_0"]], [arrays["faces_0"]], textures)
        cameras = make("cameras", R=arrays["R"], T=arrays["T"])
        place = {key[6:]: x for key, x in arrays.items() if key.startswith("light_")}
        parts = {
            "cameras": cameras,
            "lights": make("lights", **place),
            "materials": make("materials"),
        }
        self.fragments = p3d.MeshRasterizer(cameras, make("raster_settings"))(meshes)
        self.image = make("shader")(
            self.fragments, meshes, blend_params=make("blend_params"), **parts
        )

    def check_gradients(self, loss, prefix):
        names = [key.removeprefix(prefix) for key in self.arrays if key.startswith(prefix)]
        leaves = [self.arrays[name] for name in names]
        found = torch.autograd.grad(loss, leaves, retain_graph=True, materialize_grads=True)
        for name, ours in zip(names, found, strict=True):
            theirs = self.arrays[prefix + name]
            assert (ours - theirs).norm() <= 1e-3 * theirs.norm(), (
                name,
                (ours - theirs).norm() / theirs.norm(),
            )


def test_no_case_is_left_out(shared_data):
    assert sorted(x.name[:2] for x in (shared_data.parent / "oracle" / "raster").iterdir()) == CASES


def test_images_gradients_and_fragments_match(case):
    given, fragments = case.arrays, case.fragments
    clear = ~given["tied_pixels"]
    assert_close(case.image[clear], given["image"][clear], rtol=0, atol=1e-4)
    case.check_gradients((case.image * given["weights"]).sum(), "grad_")
    if "weights_unmasked" in given:
        case.check_gradients((case.image * given["weights_unmasked"]).sum(), "exact_grad_")
    if "frag_loss" in given:
        members = {"zbuf": fragments.zbuf, "bary": fragments.bary_coords, "dists": fragments.dists}
        hit = fragments.pix_to_face >= 0
        loss = sum((x * given[f"weights_{name}"])[hit].sum() for name, x in members.items())
        assert_close(loss, given["frag_loss"].float(), rtol=1e-4, atol=0)
        case.check_gradients(loss, "frag_grad_")

    assert torch.equal((fragments.pix_to_face >= 0).sum(3)[clear], given["n_hits"][clear].long())
    # Layers may tie in depth, so each stored one is looked for among all of ours.
    same = given["pix_to_face"][..., :, None] == fragments.pix_to_face[..., None, :]
    stored = (given["pix_to_face"] >= 0) & clear[..., None]
    assert same.any(4)[stored].all()
    where = (*stored.nonzero(as_tuple=True)[:3], same.int().argmax(4)[stored])
    for name, tolerance in (("zbuf", 1e-4), ("bary_coords", 1e-3), ("dists", 1e-6)):
        assert_close(
            getattr(fragments, name)[where], given[name][stored], rtol=1e-4, atol=tolerance
        )
