import copy
import math
import pickle

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

import ngp
from ngp.compat import tinycudann as tcnn

GRID = {"otype": "HashGrid", "n_levels": 3, "log2_hashmap_size": 6, "base_resolution": 3}
SMALL = {"otype": "FullyFusedMLP", "n_neurons": 16, "n_hidden_layers": 1}


def encode(config, *x):
    return tcnn.Encoding(len(x), config, dtype=torch.float32)(torch.tensor([x]))[0]


def composite(*nested, **options):
    return {"otype": "Composite", "nested": list(nested), **options}


def part(otype, n_dims, **options):
    return {"otype": otype, "n_dims_to_encode": n_dims, **options}


def grid_up_to(finest):
    growth = np.exp((np.log(finest) - np.log(16)) / 15)
    network = {"n_neurons": 64, "n_hidden_layers": 1}
    return tcnn.NetworkWithInputEncoding(
        3, 16, {"otype": "HashGrid", "per_level_scale": growth}, network
    )


def test_parameter_counts_are_the_originals():
    assert len(tcnn.Network(3, 3, {"n_neurons": 64, "n_hidden_layers": 2}).params) == 6144
    assert len(tcnn.Network(17, 1, {"n_hidden_layers": 0}).params) == 16 * 32
    assert len(grid_up_to(2048).params) == 12_199_312
    assert tcnn.Encoding(3, {}).state_dict()["params"].shape == (0,)
    dense = tcnn.Encoding(2, {"otype": "DenseGrid", "n_levels": 2, "n_features_per_level": 1})
    assert len(dense.params) == 16**2 + 256**2


def test_a_state_dict_whose_levels_were_rounded_the_other_way_loads():
    model = grid_up_to(512)
    params, point = model.params, torch.tensor([[0.3, 0.5, 0.7]])
    for length, side in ((10_526_448, 33), (10_495_120, 32)):
        model.load_state_dict({"params": torch.ones(length)})
        assert model.params is params and len(params) == length
        assert model._encoder.shape.levels[3].strides[1] == side
        assert model(point)[0, 0] == 32 * 64
    with pytest.raises(RuntimeError, match="size mismatch for params"):
        model.load_state_dict({"params": torch.ones(10)})


@torch.no_grad()
def test_encodings_give_the_originals_values():
    x, y, z = 0.2, -0.4, 0.9
    harmonics = encode({"otype": "SphericalHarmonics"}, *((v + 1) / 2 for v in (x, y, z)))
    expected = [0.28209479, -0.48860251 * y, 0.48860251 * z, -0.48860251 * x, 1.09254843 * x * y]
    assert_close(harmonics[:5], torch.tensor(expected))
    assert harmonics[12] == pytest.approx(0.37317633 * z * (5 * z * z - 3), abs=1e-6)

    waves = [f(2**k * math.pi * v) for v in (x, y) for k in range(3) for f in (math.sin, math.cos)]
    assert_close(encode({"otype": "Frequency", "n_frequencies": 3}, x, y), torch.tensor(waves))
    saw = [4 * abs((2 ** (k - 1) * v + k / 4) % 1 - 0.5) - 1 for v in (x, y) for k in range(3)]
    assert_close(encode({"otype": "trianglewave", "n_frequencies": 3}, x, y), torch.tensor(saw))
    assert_close(encode({"n_bins": 4}, 0.0, 0.5), torch.tensor([0.5, 0, 0, 0.5, 0, 0.5, 0.5, 0]))
    inner = 15 / 8 * (0.5 - 0.5**3 * 2 / 3 + 0.5**5 / 5)
    assert encode({"n_bins": 4}, 0.375)[1] == pytest.approx(inner)
    assert encode({"otype": "Identity", "scale": 2, "offset": 1}, 0.25).tolist() == [1.5]


def test_composites_share_out_inputs_and_align_grids():
    grid = GRID | {"n_features_per_level": 4, "n_dims_to_encode": 2}
    aligned = encode(composite({"otype": "Identity"}, grid, part("Identity", 0)), 0.25, 0.5, 0.75)
    assert aligned[:4].tolist() == [0.25, 1, 1, 1]
    assert torch.equal(aligned[4:], encode(grid, 0.5, 0.75))
    twice = part("Identity", 1, dims_to_encode_begin=1), part("Identity", 1, dims_to_encode_begin=1)
    assert encode(composite(*twice, reduction="Product"), 2.0, 3.0).tolist() == [9]
    assert encode(composite(part("Empty", 1), *twice[:1]), 2.0, 3.0).tolist() == [3]
    assert encode(composite(*[part("Identity", 1)] * 2, reduction="sum"), 2.0, 3.0).tolist() == [5]
    assert tcnn.Encoding(10, {"otype": "NRC"}).n_output_dims == 36 + 20 + 2


def test_params_hold_the_network_and_then_each_grid(backend, mlp_error):
    grids = [GRID | {"n_dims_to_encode": 3}, GRID | {"n_dims_to_encode": 2, "type": "Tiled"}]
    model = tcnn.NetworkWithInputEncoding(
        5, 3, composite(*grids), SMALL | {"activation": "Tanh"}, dtype=torch.float32
    )
    torch.nn.init.normal_(model.params, std=0.3)
    parts = [tcnn.Encoding(grid["n_dims_to_encode"], grid, dtype=torch.float32) for grid in grids]
    first, last, *tables = model.params.split([256, 256, *(len(p.params) for p in parts)])
    x = torch.rand(20, 5)
    features = [
        torch.func.functional_call(p, {"params": table}, columns)
        for p, table, columns in zip(parts, tables, x.split(3, dim=1), strict=True)
    ]
    hidden = (torch.cat(features, dim=1) @ first.view(16, 16)[:, :12].T).tanh()
    ours, plain = model(x), hidden @ last.view(16, 16)[:3].T
    slopes = [torch.autograd.grad(y.mean(), model.params)[0] for y in (ours, plain)]
    assert_close([ours, slopes[0]], [plain, slopes[1]], rtol=0, atol=1e-5 + mlp_error())


@pytest.mark.parametrize(
    ("config", "ones", "zeros"),
    [
        ({"otype": "Identity"}, slice(3, 16), slice(0)),
        ({"otype": "SphericalHarmonics", "degree": 3}, slice(0, 7), slice(0)),
        (GRID, slice(0), slice(6, 16)),
        (composite(GRID | {"n_dims_to_encode": 2}, {"otype": "Empty"}), slice(6, 16), slice(0)),
    ],
)
def test_the_encoding_decides_what_pads_a_networks_input(config, ones, zeros):
    model = tcnn.NetworkWithInputEncoding(
        3, 16, config, {"n_hidden_layers": 0}, dtype=torch.float32
    )
    model.params.data[:256] = torch.eye(16).flatten()
    inputs = model(torch.rand(3))
    assert (inputs[ones] == 1).all() and (inputs[zeros] == 0).all()
    assert ((inputs == 0) | (inputs == 1)).sum() == len(inputs[ones]) + len(inputs[zeros])


@pytest.mark.parametrize(
    ("name", "formula"),
    {
        "None": lambda x: x,
        "relu": torch.relu,
        "Leaky ReLU": lambda x: x.maximum(0.01 * x),
        "SiLU": lambda x: x * x.sigmoid(),
        "Exponential": torch.exp,
        "Sine": torch.sin,
        "Sigmoid": torch.sigmoid,
        "Tanh": torch.tanh,
        "Softplus": lambda x: (1 + (10 * x).exp()).log() / 10,
        "Squareplus": lambda x: (10 * x + (100 * x * x + 4).sqrt()) / 20,
    }.items(),
)
def test_activations_have_the_originals_formulas(name, formula):
    model = tcnn.Network(16, 16, SMALL | {"activation": name}, dtype=torch.float32)
    model.params.data = torch.eye(16).repeat(2, 1).flatten()
    x = torch.randn(4, 16, requires_grad=True)
    ours, plain = model(x), formula(x)
    assert_close(ours, plain)
    assert_close(torch.autograd.grad(ours.sum(), x), torch.autograd.grad(plain.sum(), x))


def test_a_bare_network_learns_through_its_padding_of_ones():
    model = tcnn.Network(3, 2, SMALL, dtype=torch.float32)
    (first, last), x = model.params.view(2, 16, 16), torch.randn(5, 3)
    ours, plain = model(x), (torch.cat([x, torch.ones(5, 13)], dim=1) @ first.T).relu() @ last[:2].T
    assert_close(*((y, *torch.autograd.grad(y.sum(), model.params)) for y in (ours, plain)))


def test_a_network_too_wide_for_the_kernels_runs_all_the_same():
    model, x = tcnn.Network(16, 2, {"n_neurons": 200, "n_hidden_layers": 1}), torch.randn(5, 16)
    first, last = model.params.split(200 * 16)
    assert_close(model(x), ((x @ first.view(200, 16).T).relu() @ last.view(16, 200)[:2].T))


def test_first_weights_come_from_the_seed_alone():
    state = torch.get_rng_state()
    a, b, c = (tcnn.NetworkWithInputEncoding(3, 1, GRID, SMALL, seed).params for seed in (1, 1, 2))
    assert torch.equal(a, b) and not torch.equal(a, c) and torch.equal(state, torch.get_rng_state())
    assert (
        0.95 < a[:512].abs().max() / math.sqrt(6 / 32) <= 1 and 9e-5 < a[512:].abs().max() <= 1e-4
    )
    sine = tcnn.Network(3, 1, SMALL | {"activation": "Sine"}).params
    assert 0.95 < sine[:256].abs().max() / (30 / 16) <= 1


@pytest.mark.parametrize("n", [0, 1, 257])
def test_outputs_on_a_cpu_are_float32_whatever_comes_in_and_rows_are_independent(n):
    model = tcnn.NetworkWithInputEncoding(3, 3, {"otype": "Frequency"}, SMALL)
    x = torch.rand(3, n, dtype=torch.float64, requires_grad=True)
    y = model(x.T)
    assert y.dtype == model.dtype == torch.float32 and y.view(-1).shape == (3 * n,)
    assert torch.equal(y[-1:], model(x.T[-1:].float()))
    y.sum().backward()
    assert x.grad.dtype == torch.float64 and (model.params.grad.abs().sum() > 0) == (n > 0)


def test_small_gradients_survive_on_a_cpu_and_half_outputs_come_on_request():
    model, x = tcnn.Network(3, 3, SMALL), torch.rand(64, 3)
    small, large = (
        torch.autograd.grad(s * model(x).float().sum(), model.params) for s in (2**-30, 1)
    )
    assert_close(2**30 * small[0], large[0])
    assert tcnn.Network(3, 3, SMALL, dtype=torch.float16)(x).dtype == torch.float16


def test_copies_and_pickles_are_equal_and_separate():
    nested = composite(GRID | {"n_dims_to_encode": 3}, {"otype": "OneBlob"})
    model, x = tcnn.NetworkWithInputEncoding(4, 2, nested, SMALL), torch.rand(5, 4)
    for other in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert torch.equal(other(x), model(x)) and list(other.state_dict()) == ["params"]
        assert other.params.data_ptr() != model.params.data_ptr()
        assert other.native_tcnn_module.hyperparams()["encoding"]["nested"][1]["n_bins"] == 16


def test_a_misspelt_key_warns_and_a_foreign_one_is_ignored(recwarn):
    tcnn.Encoding(3, GRID | {"include_xyz": True, "stochastic_interpolation": True})
    assert not recwarn
    with pytest.warns(ngp.NgpWarning, match="'n_neuron'. Did you mean 'n_neurons'"):
        tcnn.Network(3, 3, {"n_neuron": 16})


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: tcnn.Encoding(3, {"otype": "Hash"}), r"\['otype'\] must be one of .*HashGrid"),
        (lambda: tcnn.Encoding(3, GRID | {"hash": "Prime"}), "CoherentPrime"),
        (lambda: tcnn.Encoding(3, GRID | {"n_features": 8}), "replaces 'n_levels'"),
        (lambda: tcnn.Encoding(3, GRID, dtype=torch.float64), "dtype"),
        (lambda: tcnn.Encoding(3, {"n_bins": 3}), "power of two"),
        (lambda: tcnn.Encoding(3, composite(part("Identity", 4))), "input 4 of only 3"),
        (lambda: tcnn.Encoding(3, composite({}, {})), "n_dims_to_encode"),
        (lambda: tcnn.Network(3, 3, SMALL | {"n_neurons": 48}), "CutlassMLP takes other"),
        (lambda: tcnn.Network(3, 3, SMALL)(torch.rand(2, 4)), r"\[N, 3\], got \[2, 4\]"),
    ],
)
def test_mistakes_are_refused_with_their_cause(make, cause):
    with pytest.raises(ValueError, match=cause):
        make()


KEYS = "n_levels n_features n_features_per_level per_level_scale n_bins degree type n_frequencies"
VALUES = st.sampled_from([None, -1, 0, 1, 2, 1.5, math.nan, "Dense", [], np.int64(4)])
OTYPES = st.sampled_from(["Grid", "SphericalHarmonics", "OneBlob", "Frequency", "Empty", "NRC", 7])
OPTIONS = st.lists(
    st.tuples(st.sampled_from([*KEYS.split(), "n_dims_to_encode"]), VALUES), max_size=2
)


@pytest.mark.filterwarnings("ignore::ngp.NgpWarning")
@given(parts=st.lists(st.tuples(OTYPES, OPTIONS), max_size=2))
def test_any_config_works_or_is_refused_as_bad_input(parts):
    sizes = {"log2_hashmap_size": 4, "base_resolution": 2, "n_levels": 3}
    nested = [sizes | {"otype": otype} | dict(options) for otype, options in parts]
    config = nested[0] if len(nested) == 1 else composite(*nested)
    try:
        encoding = tcnn.Encoding(3, config)
    except ngp.InputError:
        return
    assert encoding(torch.rand(2, 3)).shape == (2, encoding.n_output_dims)


def test_our_marcher_renders_a_tinycudann_model(installed):
    import tinycudann.modules

    model = tinycudann.NetworkWithInputEncoding(3, 4, GRID, SMALL)
    assert isinstance(model, tinycudann.modules.Module)

    def field(points, directions):
        outputs = model(points)
        return ngp.nn.bounded_exp(outputs[:, :1]), outputs[:, 1:].sigmoid()

    axis, grid = torch.eye(3), ngp.volume.OccupancyGrid(4)
    rays = ngp.volume.render(field, -2 * axis, axis, grid, step=0.125)
    assert_close(rays.color, torch.full((3, 3), (1 - math.exp(-2)) / 2), atol=1e-3, rtol=0)
    rays.color.sum().backward()
    assert model.params.grad.abs().sum() > 0
