import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils._python_dispatch import TorchDispatchMode

import ngp
from ngp.native.inputs import Rays, Samples, Sampling
from ngp.ops.core.self_test import cases
from ngp.ops.network.grid_encoding import grid_encoding
from ngp.ops.network.mlp import mlp
from ngp.ops.volume.composite import composite
from ngp.ops.volume.march import march


class Calls(TorchDispatchMode):
    """The arguments of the first call of each of our operators."""

    def __init__(self):
        super().__init__()
        self.arguments = {}

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func.namespace == "ngp":
            copies = [x.detach().clone() if isinstance(x, torch.Tensor) else x for x in args]
            self.arguments.setdefault(func, tuple(copies))
        return func(*args, **(kwargs or {}))


def test_every_operator_has_a_self_test_and_a_true_schema_and_fake():
    with Calls() as calls:
        for case in cases():
            case.kernel(*case.arguments)
    defined = {name for name in torch._C._dispatch_get_all_op_names() if name.startswith("ngp::")}
    assert {func.name() for func in calls.arguments} == defined
    for func, arguments in calls.arguments.items():
        torch.library.opcheck(func, arguments, test_utils=("test_schema", "test_faketensor"))


def test_fakes_take_sizes_that_only_a_kernel_could_tell(random_field, random_rays):
    field, rays = random_field(), Rays(*random_rays(5))
    shape = field.shape(Sampling())
    with FakeTensorMode(shape_env=ShapeEnv(), allow_non_fake_inputs=True), torch.no_grad():
        offsets, distances, arcs, points = march(shape.volume, rays)
        (features,) = grid_encoding(shape.grid, points, field.grid.table)
        values = mlp(shape.sample_mlp, features, field.sample_mlp.weights)
        sums, *_ = composite(Samples(0.0, arcs, values, distances, offsets, arcs, arcs))
    assert isinstance(values.shape[0], torch.SymInt) and sums.shape == (5, 16)


def test_the_self_test_passes_on_the_cpu():
    assert [fault for case in cases() if (fault := case.fault("cpu"))] == []


def test_an_unknown_backend_is_refused():
    with pytest.raises(ngp.InputError, match="backend must be one of reference, baseline"):
        ngp.ops.use_backend("sse9").__enter__()
