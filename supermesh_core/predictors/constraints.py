"""Physical constraints on a prediction. Arrays have shape (nodes, components)."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import permutations

import numpy as np

from supermesh_core.mesh.cells import Array
from supermesh_core.mesh.device import (
    Tensor,
    convert_like,
    convert_to_numpy,
    find_nonzero,
    get_namespace,
)
from supermesh_core.mesh.pair import MeshPair
from supermesh_core.predictors.fields import Field

PEAK_CORRECTION = "peak_lift"  # the key, among the weights, of each field's (ratio, gain)
_PEAK_RAMP_START, _PEAK_RAMP_END = 0.7, 0.95  # fractions of the expected peak
_MIN_INTERPOLATED_FRACTION = 0.01
_ZERO_TOLERANCE, _VON_MISES_TOLERANCE = 1e-12, 2e-3  # relative to the field's maximum
# By component count, in VTK's order: the normal components, and the weight of the shear ones.
_TENSOR_LAYOUTS = {4: ([0, 1, 2], 3.0), 6: ([0, 1, 2], 3.0), 9: ([0, 4, 8], 1.5)}


def apply_constraints(
    fields: Sequence[Field],
    pair: MeshPair,
    coarse: Sequence[Array],
    fine: Sequence[Tensor],
    bands: Sequence[Tensor] | None = None,
    peak_corrections: Sequence[Sequence[float]] | Array | None = None,
) -> None:
    """Apply the peak correction and all constraints to `fine` and `bands`, in place.

    Parameters
    ----------
    coarse, fine, bands
        An unscaled array for each of `fields`. `coarse` is in numpy, the others on any device.
    peak_corrections
        The `ratio` and `gain` of `correct_peak` for each field.
    """
    von_mises_pairs = find_von_mises_pairs(coarse)
    for tensor_index, scalar_index in von_mises_pairs:  # the mean of both estimates beats either
        scalar = fine[scalar_index]
        scalar[:] = (scalar.clip(min=0) + compute_von_mises(fine[tensor_index])) / 2
    for index, field in enumerate(fields):
        if peak_corrections is not None and np.ptp(coarse[index]):
            correct_peak(coarse[index], fine[index], *map(float, peak_corrections[index]))
        if field.non_negative:
            enforce_positivity(pair, coarse[index], fine[index])
        if field.has_zero_boundary:
            zero_entries = find_zero_boundary(pair, coarse[index])
            fine[index][zero_entries] = 0
            if bands:
                bands[index][zero_entries] = 0
    for tensor_index, scalar_index in von_mises_pairs:
        tensor, scalar = fine[tensor_index], fine[scalar_index]
        von_mises = compute_von_mises(tensor)
        is_hydrostatic = von_mises == 0
        scalar[is_hydrostatic] = 0
        scale_tensor(tensor, scalar / (von_mises + is_hydrostatic), 1)


def enforce_positivity(pair: MeshPair, coarse: Array, fine: Tensor) -> None:
    """Raise the scalar `fine` to at least 1% of its interpolated value, if `coarse` is >= 0."""
    rows = find_nonzero(fine[:, 0] < _MIN_INTERPOLATED_FRACTION * float(coarse.max()))
    if coarse.min() < 0 or not len(rows):
        return
    if pair.is_large:  # its upsampler is not cached, so search only from these nodes
        upsampler = pair.find_neighbours(convert_to_numpy(rows))
        interpolated = upsampler.build_matrix() @ convert_like(coarse, upsampler.weights)
    else:
        interpolated = pair.upsample_values(convert_like(coarse, fine))[rows]
    lower_bounds = _MIN_INTERPOLATED_FRACTION * convert_like(interpolated, fine)
    fine[rows] = get_namespace(fine).maximum(fine[rows], lower_bounds)


def find_zero_boundary(pair: MeshPair, coarse: Array) -> tuple[Array, Array]:
    """Return the fine node and component indices on boundary facets where `coarse` is zero."""
    nodes, fine_facets, empty = pair.coarse, pair.fine.mesh.facets, np.zeros(0, int)
    is_zero = np.abs(coarse) <= _ZERO_TOLERANCE * np.abs(coarse).max()
    is_zero &= ~is_zero.all(0)
    if nodes.association == "cell" or not is_zero.any():
        return empty, empty
    facets = nodes.mesh.facets
    is_zero_facet = facets.sum_entries(~nodes.scatter_values(is_zero)[facets.connectivity].T).T == 0
    if not is_zero_facet.any():
        return empty, empty
    parents = pair.find_coarse_facets(is_zero_facet.any(1))
    is_zero_fine_facet = is_zero_facet[parents] & (parents >= 0)[:, None]
    entries, components = np.nonzero(is_zero_fine_facet.repeat(fine_facets.sizes, 0))
    return pair.fine.get_node_indices(fine_facets.connectivity[entries]), components


def compute_von_mises(tensor: Tensor) -> Tensor:
    """Return sqrt(sum (s_ii - s_jj)^2 / 2 + 3 sum s_ij^2), shape (nodes, 1).

    `tensor` has 4, 6 or 9 components in VTK's order.
    """
    normal, shear_weight = _TENSOR_LAYOUTS[tensor.shape[1]]
    differences = tensor[:, normal] - tensor[:, normal[-1:] + normal[:-1]]
    shear = tensor[:, [index for index in range(tensor.shape[1]) if index not in normal]]
    return ((differences**2).sum(1) / 2 + shear_weight * (shear**2).sum(1))[:, None] ** 0.5


def find_von_mises_pairs(coarse: Sequence[Array]) -> list[tuple[int, int]]:
    """Return the indices in `coarse` of each tensor and of a scalar that is its von Mises value."""
    return [
        (tensor_index, scalar_index)
        for (tensor_index, tensor), (scalar_index, scalar) in permutations(enumerate(coarse), 2)
        if tensor.shape[1] in _TENSOR_LAYOUTS
        and scalar.shape[1] == 1
        and np.abs(compute_von_mises(tensor) - scalar).max() < _VON_MISES_TOLERANCE * scalar.max()
    ]


def compute_trace(tensor: Tensor) -> Tensor:
    """Return the sum of the normal components, shape (nodes,)."""
    return tensor[:, _TENSOR_LAYOUTS[tensor.shape[1]][0]].sum(1)


def scale_tensor(tensor: Tensor, deviator_factors: Tensor, hydrostatic_factors: Tensor) -> None:
    """Scale the two parts of `tensor` in place. Factors are numbers, or have shape (nodes, 1)."""
    normal, mean = _TENSOR_LAYOUTS[tensor.shape[1]][0], compute_trace(tensor)[:, None] / 3
    tensor[:, normal] -= mean
    tensor *= deviator_factors
    tensor[:, normal] += mean * hydrostatic_factors


def correct_peak(coarse: Array, fine: Tensor, ratio: float, gain: float) -> None:
    """Multiply `fine`, in place, by up to 1 + `gain` near the expected peak `ratio * max(coarse)`.

    The true peak is where the fine mesh's discretisation noise adds most, and a network cannot
    predict that noise.
    """
    if gain and (peak := ratio * float(coarse.max())) > 0:
        fine *= 1 + gain * compute_ramp(fine / peak, _PEAK_RAMP_START, _PEAK_RAMP_END)


def compute_ramp(values: Tensor, start: float, end: float) -> Tensor:
    """Return clip((values - start) / (end - start), 0, 1)."""
    return ((values - start) / (end - start)).clip(0, 1)
