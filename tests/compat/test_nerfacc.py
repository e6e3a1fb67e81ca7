"""Our packed functions against the original's dense ones, which run on a CPU."""

import importlib
import inspect
import math
from functools import partial

import pytest
import torch
from torch.testing import assert_close

import ngp
from ngp.compat import nerfacc

BOX = [-1.0, -1, -1, 1, 1, 1]
R, N = 5, 7


@pytest.fixture
def original():
    package = pytest.importorskip("nerfacc", reason="the original nerfacc is the oracle")
    assert package is not nerfacc
    return package


@pytest.fixture
def dense():
    """Starts, ends and densities [R, N]."""
    edges = torch.rand(R, N + 1).cumsum(dim=1)
    return edges[:, :-1], edges[:, 1:], torch.rand(R, N, requires_grad=True)


def ray_indices():
    return torch.arange(R).repeat_interleave(N)


def leaves(result):
    return [x.flatten() for x in torch.utils._pytree.tree_leaves(result)]


def ball(points):
    return (points.norm(dim=1, keepdim=True) < 0.6) * (1 + points[:, :1])


SCANS = [f"{a}_{b}" for a in ("inclusive", "exclusive") for b in ("sum", "prod")]
RENDERS = [
    f"render_{a}_from_{b}"
    for a in ("weight", "transmittance", "visibility")
    for b in ("alpha", "density")
]


@pytest.mark.parametrize("name", SCANS + RENDERS)
def test_dense_and_packed_results_and_gradients_are_the_originals(original, dense, name):
    inputs = dense if "density" in name else dense[2:]
    options = {"early_stop_eps": 0.3, "alpha_thre": 0.1} if "visibility" in name else {}
    ours, flat = partial(getattr(nerfacc, name), **options), [x.flatten() for x in inputs]
    expected = leaves(getattr(original, name)(*inputs, **options))
    indices = {"indices" if name in SCANS else "ray_indices": ray_indices()}
    for found in (
        ours(*inputs),
        ours(*flat, nerfacc.pack_info(ray_indices())),
        ours(*flat, **indices),
    ):
        assert_close(leaves(found), expected)
        if "visibility" not in name:
            slopes = (
                torch.autograd.grad(x[0].square().sum(), dense[2], retain_graph=True)
                for x in (leaves(found), expected)
            )
            assert_close(*slopes)


@pytest.mark.parametrize("callback", ["rgb_sigma_fn", "rgb_alpha_fn"])
def test_rendering_is_the_originals(original, dense, callback):
    (starts, ends, amounts), colors, background = dense, torch.rand(R, N, 3), torch.rand(3)
    expected = original.rendering(
        starts, ends, **{callback: lambda *_: (colors, amounts)}, render_bkgd=background
    )
    packed = {
        callback: lambda *_: (colors.view(-1, 3), amounts.flatten()),
        "render_bkgd": background,
    }
    found = nerfacc.rendering(starts.flatten(), ends.flatten(), ray_indices(), R, **packed)
    assert_close(found[:3], expected[:3])
    assert_close(
        *({key: x.flatten() for key, x in result[3].items()} for result in (found, expected))
    )


def test_arguments_have_the_originals_names_order_and_defaults(original):
    names = [name for name in original.__all__ if name != "__version__"]
    pairs = [(getattr(nerfacc, name), getattr(original, name)) for name in names]
    for estimator in ("OccGridEstimator", "PropNetEstimator"):
        ours, theirs = getattr(nerfacc, estimator), getattr(original, estimator)
        pairs += [
            (getattr(ours, key), f)
            for key, f in vars(theirs).items()
            if key[0] != "_" and callable(f)
        ]
    for pair in pairs:
        ours, theirs = (
            [
                (p.name, p.default)
                for p in inspect.signature(f).parameters.values()
                if p.name != "kwargs"
            ]
            for f in pair
        )
        assert ours[: len(theirs)] == theirs


def test_the_originals_module_paths_give_the_same_objects(installed):
    paths = "grid volrend scan pack pdf cameras data_specs estimators.occ_grid estimators.prop_net"
    for path in paths.split():
        assert importlib.import_module(f"nerfacc.{path}").__name__ == f"ngp.compat.nerfacc.{path}"


def test_distortion_is_the_double_sum(dense):
    starts, ends, weights = dense
    middles = (starts + ends) / 2
    pairs = weights[:, None] * weights[..., None] * (middles[:, None] - middles[..., None]).abs()
    expected = pairs.sum(dim=(1, 2)) + (weights**2 * (ends - starts)).sum(dim=1) / 3
    found = nerfacc.distortion(
        weights.flatten(), starts.flatten(), ends.flatten(), ray_indices(), R
    )
    assert_close(found, expected[:, None])


def test_boxes_are_hit_where_the_original_says(original, random_rays):
    rays, boxes = random_rays(50)[:2], torch.tensor([BOX, [0, 0, 0, 1, 2, 3]])
    assert_close(
        *(
            f(*rays, boxes, 0.5, 2.0, -1.0)
            for f in (nerfacc.ray_aabb_intersect, original.grid._ray_aabb_intersect)
        )
    )


def test_the_occupancy_grid_is_the_originals_cell_for_cell(original, threads):
    threads(1)  # A cell that is probed twice keeps whichever value is written last.
    pose, lens = torch.eye(4)[None], torch.tensor([[[9.0, 0, 8], [0, 9, 8], [0, 0, 1]]])
    pose[0, 2, 3] = -1.5
    states = []
    for package in (nerfacc, original):
        torch.manual_seed(1)
        grid = package.OccGridEstimator(BOX, [8, 6, 10], levels=2)
        grid.mark_invisible_cells(lens, pose, 16, 16, near_plane=0.7, chunk=100)
        for step in range(6):
            grid.update_every_n_steps(step, lambda x: ball(x / 2), warmup_steps=2, n=2)
        states.append(grid.state_dict() | {"coordinates": grid.grid_coords})
    assert_close(*states, rtol=0, atol=0)
    assert states[0]["binaries"].any() and (states[0]["occs"] < 0).any()
    with pytest.raises(RuntimeError, match="training"):
        nerfacc.OccGridEstimator(BOX, 4).eval().update_every_n_steps(0, ball)


def test_samples_lie_in_the_originals_occupied_cells_and_hidden_ones_are_dropped(
    original, random_rays
):
    grid, (origins, directions, _) = nerfacc.OccGridEstimator(BOX, 8, 2), random_rays(30)
    grid.binaries = torch.rand(2, 8, 8, 8) < 0.5
    rays, starts, ends = grid.sampling(origins, directions, render_step_size=0.05)
    middles = (0.05 * torch.arange(300) + 0.025)[:, None]
    points = (origins[:, None] + middles * directions[:, None]).view(-1, 3)
    occupied, _ = original.grid._query(
        points.clamp(-2, 2) * 0.9999999, grid.binaries, grid.aabbs[0]
    )
    expected = (occupied & (points.abs().amax(dim=1) < 2)).view(30, 300).nonzero()
    assert torch.equal(torch.stack([rays, (starts / 0.05).round().long()], dim=1), expected)
    assert_close(ends, starts + 0.05)

    options = {"render_step_size": 0.05, "early_stop_eps": 0.2, "stratified": True}
    halves = {
        "sigma_fn": lambda t, *_: 0 * t + math.log(2) / 0.05,
        "alpha_fn": lambda t, *_: 0 * t + 0.5,
    }
    for key, function in halves.items():
        assert (
            grid.sampling(origins, directions, **options, **{key: function})[0].bincount().max()
            == 3
        )


def test_a_traversal_in_rounds_gives_the_samples_of_one_in_one_go(backend, random_rays):
    origins, directions, _ = random_rays(12)
    scene = origins, directions, torch.rand(1, 4, 4, 4) < 0.6, torch.tensor([BOX])
    edges, whole, _ = nerfacc.traverse_grids(*scene, step_size=0.125)
    assert_close((edges.vals[edges.is_left] + edges.vals[edges.is_right]) / 2, whole.vals)
    assert torch.equal(edges.packed_info, nerfacc.pack_info(edges.ray_indices, 12))
    assert len(whole.vals) < len(edges.vals) < 2 * len(whole.vals)

    near, alive, found = torch.zeros(12), torch.ones(12, dtype=torch.bool), []
    while alive.any():
        _, part, near = nerfacc.traverse_grids(
            *scene, near, None, 0.125, 0.0, 5, True, alive, None, None, None
        )
        found.append((100 * part.ray_indices + part.vals)[part.is_valid])
        alive = part.packed_info[:, 1] == 5
    assert len(found) > 1
    assert_close(torch.cat(found).sort().values, 100 * whole.ray_indices + whole.vals)


def test_an_empty_grid_gives_the_background_zero_gradients_one_warning_and_recovers(random_rays):
    grid, (origins, directions, _) = nerfacc.OccGridEstimator(BOX, 8), random_rays(9)
    model = ngp.nn.FusedMLP(1, 4)

    def shade(starts, ends, rays):
        outputs = model(starts[:, None])
        return outputs[:, 1:], outputs[:, 0].exp()

    with pytest.warns(ngp.NgpWarning, match="grid is empty") as caught:
        grid.sampling(origins, directions)
        grid._update(0, lambda points: points[:, :1] * math.nan)
        rays, starts, ends = grid.sampling(origins, directions, sigma_fn=pytest.fail)
    assert len(caught) == 1
    colors, *_ = nerfacc.rendering(starts, ends, rays, 9, shade, render_bkgd=torch.ones(3))
    colors.sum().backward()
    assert (colors == 1).all() and (model.weights.grad == 0).all()
    grid._update(1000, ball)
    assert grid.binaries.any()


def test_importance_sampling_is_the_originals_dense_or_packed(original):
    edges, masses = torch.rand(R, N + 1).cumsum(dim=1), torch.rand(R, N) + 0.1
    cdfs = torch.nn.functional.pad(masses.cumsum(dim=1), (1, 0)) / masses.sum(dim=1, keepdim=True)

    def expected(ray, n):
        row = edges[ray]
        return original.pdf._sample_from_weighted(row, masses[ray], n, False, row[0], row[-1])

    new, centres = nerfacc.importance_sampling(nerfacc.RayIntervals(edges), cdfs, 9)
    for ray in range(R):
        assert_close((new.vals[ray], centres.vals[ray]), expected(ray, 9))

    counts, indices = [2, 0, 9, 1, 4], torch.arange(R).repeat_interleave(N + 1)
    packed = nerfacc.RayIntervals(edges.flatten(), nerfacc.pack_info(indices))
    new, centres = nerfacc.importance_sampling(packed, cdfs.flatten(), torch.tensor(counts))
    assert new.is_left.sum() == new.is_right.sum() == 16
    assert_close(new.vals[new.ray_indices == 3], edges[3, [0, -1]])
    for ray in (0, 2, 4):
        found = new.vals[new.ray_indices == ray], centres.vals[centres.ray_indices == ray]
        assert_close(found, expected(ray, counts[ray]))


def test_searchsorted_counts_within_a_dense_ray_and_through_packed_ones():
    keys = nerfacc.RayIntervals(torch.tensor([0.0, 1, 0, 1, 2]), torch.tensor([[0, 2], [2, 3]]))
    values = torch.tensor([[0.5, 7], [-1, 1]])
    dense = nerfacc.searchsorted(keys, nerfacc.RaySamples(values))
    assert [x.tolist() for x in dense] == [[[0, 0], [0, 1]], [[1, 1], [0, 2]]]
    packed = nerfacc.RaySamples(values.flatten()[1:], ray_indices=torch.tensor([0, 1, 1]))
    assert [x.tolist() for x in nerfacc.searchsorted(keys, packed)] == [[0, 2, 3], [1, 2, 4]]


def test_the_proposal_loss_and_schedule_are_the_originals(original):
    (edges, cdfs), (coarse, proposed) = (torch.rand(2, R, n).sort().values for n in (9, 5))
    edges[:, 0] = coarse[:, 0] = 0
    edges[:, -1] = coarse[:, -1] = 1
    peer = original.estimators.prop_net
    expected = peer._lossfun_outer(edges, cdfs.diff(), coarse, proposed.diff())
    assert_close(ngp.volume.proposal_loss(edges, cdfs, coarse, proposed), expected)
    ours, theirs = (p.get_proposal_requires_grad_fn(3, 20) for p in (nerfacc, peer))
    assert list(map(ours, range(50))) == list(map(theirs, range(50)))


@pytest.mark.parametrize("spacing", ["lindisp", "uniform"])
def test_a_proposal_network_learns_to_send_samples_to_a_wall(spacing):
    logits = torch.full((30,), -2.0, requires_grad=True)
    estimator = nerfacc.PropNetEstimator(torch.optim.Adam([logits], lr=0.4))

    def propose(starts, ends):
        return logits[(5 * (starts + ends)).long() - 10].exp()

    shares = []
    for _ in range(30):
        starts, ends = estimator.sampling([propose], [32], 16, 8, 1.0, 4.0, spacing, True, True)
        at_wall = ((starts + ends) / 2 - 2.5).abs() < 0.3
        trans, _ = nerfacc.render_transmittance_from_density(starts, ends, 20.0 * at_wall)
        estimator.update_every_n_steps(trans, requires_grad=True)
        shares.append(at_wall.float().mean())
    assert shares[0] < 0.2 and shares[-1] > 0.5 and not estimator.prop_cache


def test_undistortion_inverts_the_originals_lenses(original):
    lenses = importlib.import_module("nerfacc.cameras")
    uv, params = torch.rand(20, 2) - 0.5, 0.05 * torch.randn(8)
    uv[0] = 0
    seen = lenses._opencv_lens_distortion(uv, params)
    assert_close(nerfacc.cameras.opencv_lens_undistortion(seen, params, iters=3), uv)
    seen = lenses._opencv_lens_distortion_fisheye(uv, params[:4])
    assert_close(nerfacc.cameras.opencv_lens_undistortion_fisheye(seen, params[:4], iters=3), uv)


def test_packed_info_with_gaps_is_refused():
    with pytest.raises(ngp.InputError, match="start where the one before it ends"):
        nerfacc.exclusive_sum(torch.ones(4), torch.tensor([[0, 2], [3, 2]]))
