import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import ngp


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


def test_every_operator_has_a_true_schema_and_fake(random_field, random_rays, tiny_photos):
    field, (origins, directions, _) = random_field(), random_rays(20)
    optimizer = ngp.nn.SparseAdam(field.parameters())
    bounds = ngp.Bounds([0, 0, 0], 1)
    with Calls() as calls:
        field(origins, directions).color.sum().backward()
        optimizer.step()
        field(origins, directions.requires_grad_()).color.sum().backward()
        field.grid.table.grad.dense()
        field.occupancy.update(field.density)
        with torch.no_grad():
            field(origins, directions)
        ball, light = ngp.mesh.icosphere(), ngp.mesh.PointLight([1, 2, 3])
        ball.vertices.requires_grad_()
        ngp.mesh.render(
            ball, tiny_photos.cameras[0], light=light, soft=ngp.mesh.Soft()
        ).sum().backward()
        ngp.Trainer(tiny_photos, steps=1).step()
        ngp.Scene(field, bounds, tiny_photos.cameras).render(tiny_photos.cameras[0], preview=True)
        x = torch.rand(5, 3, requires_grad=True)
        y = field.sample_mlp(ngp.nn.Lattice(log2_table_size=4)(x))
        torch.autograd.grad(y.sum(), x, create_graph=True)[0].sum().backward()
        cells, box = torch.ones(1, 1, 1, 1).bool(), torch.tensor([[-1.0] * 3 + [1.0] * 3])
        steps = ngp.volume.traverse(origins, directions, cells, box, step=0.5)
        ngp.volume.sum_before(steps.ends, steps.offsets)
    defined = {name for name in torch._C._dispatch_get_all_op_names() if name.startswith("ngp::")}
    assert {func.name() for func in calls.arguments} == defined
    for func, arguments in calls.arguments.items():
        torch.library.opcheck(func, arguments, test_utils=("test_schema", "test_faketensor"))


def test_an_unknown_backend_is_refused():
    with pytest.raises(ngp.InputError, match="backend must be one of reference, baseline"):
        ngp.ops.use_backend("sse9").__enter__()
