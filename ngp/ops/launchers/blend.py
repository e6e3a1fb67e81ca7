"""Launchers of the blend kernels."""

import torch
from torch import Tensor

from ngp.native import mesh_abi as abi
from ngp.native.marshal import Filled
from ngp.ops.launchers.launch import launch


def blend(
    depths: Tensor, distances: Tensor, offsets: Tensor, scales: Tensor
) -> tuple[Tensor, Tensor]:
    layers = _layers(depths, distances, offsets, scales)
    weights, transmittance = torch.empty_like(depths), depths.new_ones(layers.n_pixels)
    launch(abi.BlendForward(layers=layers, weights=weights, transmittance=transmittance))
    return weights, transmittance


def blend_backward(
    depths: Tensor,
    distances: Tensor,
    offsets: Tensor,
    scales: Tensor,
    weights: Tensor,
    transmittance: Tensor,
    d_weights: Tensor,
    d_transmittance: Tensor,
) -> tuple[Tensor, Tensor]:
    d_depths, d_distances = torch.empty_like(depths), torch.empty_like(depths)
    launch(
        abi.BlendBackward(
            layers=_layers(depths, distances, offsets, scales),
            weights=weights,
            transmittance=transmittance,
            d_weights=d_weights,
            d_transmittance=d_transmittance,
            d_depths=d_depths,
            d_distances=d_distances,
        )
    )
    return d_depths, d_distances


def _layers(depths: Tensor, distances: Tensor, offsets: Tensor, scales: Tensor) -> Filled:
    return abi.Layers(
        pixels_per_image=(len(offsets) - 1) // len(scales),
        n_pixels=len(offsets) - 1,
        n_fragments=len(depths),
        offsets=offsets,
        depths=depths,
        distances=distances,
        scales=scales,
    )
