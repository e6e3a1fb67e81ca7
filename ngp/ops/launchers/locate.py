"""Launchers of the locate kernels."""

import torch
from torch import Tensor

from ngp.native import mesh_abi as abi
from ngp.native import mesh_structs as structs
from ngp.native.inputs import Hits, Screen
from ngp.native.memory import allocator
from ngp.ops.launchers.launch import launch


def locate(
    screen: Screen, vertices: Tensor, faces: Tensor, hits: Hits
) -> tuple[Tensor, Tensor, Tensor]:
    n, empty = len(hits.faces), allocator(vertices)
    barycentrics, depths, distances = empty(n, 3), empty(n), empty(n)
    launch(
        abi.LocateForward(
            triangles=structs.triangles(screen, vertices, faces),
            hits=structs.hits(hits),
            barycentrics=barycentrics,
            depths=depths,
            distances=distances,
        )
    )
    return barycentrics, depths, distances


def locate_backward(
    screen: Screen,
    vertices: Tensor,
    faces: Tensor,
    hits: Hits,
    d_barycentrics: Tensor,
    d_depths: Tensor,
    d_distances: Tensor,
) -> Tensor:
    d_vertices = torch.zeros_like(vertices)
    launch(
        abi.LocateBackward(
            triangles=structs.triangles(screen, vertices, faces),
            hits=structs.hits(hits),
            d_barycentrics=d_barycentrics,
            d_depths=d_depths,
            d_distances=d_distances,
            d_screen=d_vertices,
        )
    )
    return d_vertices
