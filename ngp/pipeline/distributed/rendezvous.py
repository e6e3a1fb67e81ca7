"""Making torch's default process group from the variables that torchrun sets."""

import secrets
import time

import torch.distributed as dist
from torch._C._distributed_c10d import PrefixStore, Store
from torch.distributed.constants import default_pg_timeout
from torch.distributed.rendezvous import rendezvous

__all__ = ["start_default_group"]

_POLL_SECONDS = 0.01


def start_default_group() -> None:
    store, rank, size = next(rendezvous("env://"))
    # Torchrun's store outlives a restart, and with it the addresses of the workers that died.
    fresh = PrefixStore(_new_name(PrefixStore("ngp", store), rank, size), store)
    dist.init_process_group("gloo", store=fresh, rank=rank, world_size=size)


def _new_name(store: Store, rank: int, size: int) -> str:
    """A name that these ranks agree on, whatever their forerunners left in the `store`.

    Machines count restarts differently, so that count will not do. Each rank asks under a random
    token, and the first answers whichever tokens it finds until all have confirmed.
    """
    token = secrets.token_hex(8)
    if rank:
        store.set(f"token/{rank}", token)
        name = store.get(f"answer/{token}").decode()
        store.set(f"{name}/{rank}", "confirmed")
        return name
    deadline = time.monotonic() + default_pg_timeout.total_seconds()
    for other in range(1, size):
        while not store.check([f"{token}/{other}"]):
            if time.monotonic() > deadline:
                raise dist.DistStoreError(f"rank {other} did not start")
            store.set(f"answer/{store.get(f'token/{other}').decode()}", token)
            time.sleep(_POLL_SECONDS)
    return token
