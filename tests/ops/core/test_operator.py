import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import ngp
from ngp.ops.core.self_test import cases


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


def test_the_self_test_passes_on_the_cpu():
    assert [fault for case in cases() if (fault := case.fault("cpu"))] == []


def test_an_unknown_backend_is_refused():
    with pytest.raises(ngp.InputError, match="backend must be one of reference, baseline"):
        ngp.ops.use_backend("sse9").__enter__()
