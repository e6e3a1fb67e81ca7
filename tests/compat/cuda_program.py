"""Says "cuda" in every way that programs do, and checks what comes of it."""

import copy
import io
import threading

import torch
from torch import nn
from torch.utils.data import DataLoader

from ngp.ops.core.backend import checked_device

assert torch.cuda.is_available() and torch.cuda.device_count() == 1
torch.cuda.set_device(0)
torch.cuda.manual_seed_all(0)
device, x = torch.device("cuda", torch.cuda.current_device()), torch.ones(3)
with torch.cuda.device(device), torch.cuda.stream(torch.cuda.Stream()), torch.device("cuda"):
    made = [torch.ones(3), nn.Linear(1, 3, device="cuda").bias]
made += [x.cuda(), x.cuda(0, non_blocking=True), x.to("cuda:1"), x.to(0), x.to(device="cuda")]
made += [x.pin_memory(), torch.ones(3, pin_memory=True), x.new_ones(3, device="cuda")]
made += [torch.as_tensor(x.numpy(), device=device), torch.tensor([1.0], device="cuda")]
made += [torch.cuda.FloatTensor([1.0]), x.int().type("torch.cuda.FloatTensor")]
made += [nn.Linear(1, 3).cuda().bias, nn.Linear(1, 3).to("cuda").bias]
made += list(DataLoader(x, pin_memory=True))
thread = threading.Thread(target=lambda: made.append(torch.ones(3, device="cuda")))
n_made = len(made)
thread.start(), thread.join()
assert len(made) == n_made + 1
assert all(y.device == device and y.dtype == torch.float32 for y in made)
assert checked_device("cuda") == device
assert x.to("cuda", torch.float64).dtype == torch.float64 and x.to("meta").is_meta

generator = torch.Generator(device="cuda").manual_seed(1)
with torch.random.fork_rng():
    drawn = torch.rand(1, device="cuda")
assert drawn == torch.rand(1)
assert isinstance(copy.deepcopy(generator), torch.Generator)
assert torch.rand(1, generator=generator) == torch.rand(1, generator=torch.manual_seed(1))

torch.serialization.register_package(-1, lambda _: "cuda:0", lambda *_: None)  # as a GPU saves
torch.save(x, file := io.BytesIO())
for place in None, "cuda", device, {"cuda:0": "cuda:1"}, lambda storage, _: storage.cuda(0):
    assert torch.load(io.BytesIO(file.getvalue()), map_location=place).equal(x)


class Double(torch.autograd.Function):
    @staticmethod
    @torch.amp.custom_fwd(device_type="cuda", cast_inputs=torch.float32)
    def forward(ctx, x):
        return 2 * x

    @staticmethod
    @torch.amp.custom_bwd(device_type="cuda")
    def backward(ctx, d_y):
        return d_y * torch.tensor(2.0, device="cuda")


start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
start.record()
for scaler in torch.cuda.amp.GradScaler(2.0**20), torch.amp.GradScaler("cuda", 2.0**20):
    weight = torch.zeros(1, 1, device="cuda", requires_grad=True)
    optimizer = torch.optim.SGD([weight], lr=2.0**30)
    with torch.cuda.amp.autocast(), torch.autocast("cuda", dtype=torch.float16):
        y = Double.apply(weight @ torch.ones(1, 1))
    assert y.dtype == torch.float32
    scaler.scale(y.half().float().sum() * 2**-30).backward()  # Unscaled, it would underflow.
    scaler.step(optimizer), scaler.update()
    assert weight.item() == -2
end.record()
torch.cuda.synchronize(), torch.cuda.empty_cache(), torch.cuda.nvtx.range_push("end")
with torch.cuda.nvtx.range("seed"):
    assert torch.cuda.initial_seed() == torch.initial_seed()
assert start.elapsed_time(end) > 0 and torch.cuda.max_memory_allocated() == 0
assert torch.cuda.get_device_properties(0).name == torch.cuda.get_device_name() == "CPU"

compiled = torch.compile(lambda x: x + torch.ones(3, device="cuda"), backend="eager")
assert compiled(x).equal(2 * x)

torch.set_default_tensor_type("torch.cuda.FloatTensor")
torch.set_default_device("cuda")
assert torch.ones(1).device == device
