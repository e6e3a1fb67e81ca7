import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

import ngp
from ngp.native.inputs import ACTIVATIONS
from ngp.nn import FusedMLP


def off_the_kinks(mlp, inputs, margin):
    """The rows that reach no activation so close to 0 that rounding would decide ReLU's slope."""
    values, safe = inputs, torch.ones(len(inputs), dtype=torch.bool)
    activations = [mlp.shape.activation] * mlp.shape.n_hidden_layers + [mlp.shape.output_activation]
    for layer, name in zip(mlp.shape.split(mlp.weights.detach().float()), activations, strict=True):
        values = torch.nn.functional.linear(values, *layer)
        if name.endswith("relu"):
            safe &= (values.abs() > margin).all(dim=1)
        values = ngp.reference.network.mlp.ACTIVATION_FUNCTIONS[name](values)
    return inputs[safe]


@given(
    n_inputs=st.sampled_from([1, 3, 16, 31, 48, 130]),
    n_outputs=st.sampled_from([1, 3, 16, 17]),
    width=st.sampled_from([16, 32, 40, 64, 128]),
    n_hidden_layers=st.integers(0, 3),
    activation=st.sampled_from([name for name in ACTIVATIONS if name != "exp"]),
    output_activation=st.sampled_from(ACTIVATIONS),
    bias=st.booleans(),
    dtype=st.sampled_from([torch.float32, torch.float16]),
    n=st.sampled_from([0, 1, 7, 49, 129, 1000]),
)
def test_kernels_match_the_reference(
    match_reference,
    mlp_error,
    n_inputs,
    n_outputs,
    width,
    n_hidden_layers,
    activation,
    output_activation,
    bias,
    dtype,
    n,
):
    mlp = FusedMLP(
        n_inputs,
        n_outputs,
        width=width,
        n_hidden_layers=n_hidden_layers,
        activation=activation,
        output_activation=output_activation,
        bias=bias,
        dtype=dtype,
    )
    mlp.weights.data += 0.02 * torch.randn_like(mlp.weights)
    margin = 1e-5 + 0.4 * mlp_error()
    inputs = off_the_kinks(mlp, torch.randn(n, n_inputs), margin).requires_grad_()
    match_reference(lambda: mlp(inputs), inputs, mlp.weights, error=mlp_error())


def test_it_is_a_stack_of_linear_layers(backend, mlp_error):
    linears = [torch.nn.Linear(5, 32), torch.nn.Linear(32, 32), torch.nn.Linear(32, 2)]
    mlp = FusedMLP(5, 2, width=32, n_hidden_layers=2, bias=True)
    with torch.no_grad():
        for linear, (matrix, biases) in zip(linears, mlp.layers(), strict=True):
            matrix.copy_(linear.weight)
            biases.copy_(linear.bias)
    x = torch.randn(10, 5)
    assert_close(
        mlp(x),
        linears[2](linears[1](linears[0](x).relu()).relu()),
        rtol=1.3e-6,
        atol=1e-5 + mlp_error(),
    )


def test_half_weights_accumulate_in_float(backend):
    mlp = FusedMLP(64, 1, n_hidden_layers=0, dtype=torch.float16)
    mlp.weights.data.fill_(1)
    assert mlp(torch.full((1, 64), 6e4)).item() == 3.84e6
    # Tensor cores take inputs as halves. One that is too large shows, and is not clipped.
    assert mlp(torch.full((1, 64), 1e5)).item() == (torch.inf if backend == "cuda" else 6.4e6)


@pytest.mark.parametrize("size", [1e-25, 1e25])
def test_gradients_of_any_size_keep_their_digits(backend, mlp_error, size):
    mlp = FusedMLP(32, 16, activation="tanh")
    x, upstream = torch.randn(40, 32, requires_grad=True), torch.randn(40, 16)
    plain, scaled = (torch.autograd.grad(mlp(x), [x, mlp.weights], k * upstream) for k in (1, size))
    for found, expected in zip(scaled, plain, strict=True):
        largest = float(expected.abs().max())
        assert_close(found / size, expected, rtol=0, atol=(1e-5 + mlp_error()) * largest)


@pytest.mark.parametrize("n_hidden_layers", [2, 16])
def test_the_widest_networks_match_the_reference(match_reference, mlp_error, n_hidden_layers):
    mlp = FusedMLP(31, 3, width=128, n_hidden_layers=n_hidden_layers, activation="tanh")
    inputs = torch.randn(150, 31, requires_grad=True)
    match_reference(lambda: mlp(inputs), inputs, mlp.weights, error=mlp_error())


def test_tensors_may_start_anywhere(match_reference, mlp_error):
    mlp, memory = FusedMLP(32, 16, activation="tanh"), torch.randn(1 + 20 * 32, requires_grad=True)
    match_reference(lambda: mlp(memory[1:].view(20, 32)), memory, mlp.weights, error=mlp_error())


def test_a_nan_row_stays_visible_and_alone(backend):
    mlp, x = FusedMLP(3, 3, output_activation="sigmoid"), torch.randn(60, 3)
    clean = mlp(x)
    x[7, 1] = torch.nan
    dirty, others = mlp(x), torch.arange(60) != 7
    assert dirty[7].isnan().all()
    assert torch.equal(dirty[others], clean[others])


def test_the_weight_gradient_has_the_same_bits_on_any_number_of_threads(threads):
    mlp, x, gradients = FusedMLP(8, 3, bias=True), torch.randn(5000, 8), []
    for n in (1, 2, 5):
        threads(n)
        gradients += torch.autograd.grad(mlp(x), mlp.weights, x[:, :3])
    assert all(torch.equal(gradient, gradients[0]) for gradient in gradients)


@pytest.mark.parametrize(
    "options", [{"width": 256}, {"activation": "gelu"}, {"n_hidden_layers": 17}]
)
def test_a_bad_setting_is_refused_by_name(options):
    with pytest.raises(ngp.InputError, match=next(iter(options))):
        FusedMLP(3, 3, **options)
