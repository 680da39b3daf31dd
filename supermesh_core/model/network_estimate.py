"""A general network's prediction, continued to the converged result and given that result's band.

The constants were chosen on the calibration parts of benchmarks/converged.py.
"""

from __future__ import annotations

import numpy as np
from scipy.spatial import cKDTree

from supermesh_core.grids import arrays
from supermesh_core.mesh.cells import Array
from supermesh_core.mesh.mesh import Association
from supermesh_core.mesh.nodes import Nodes
from supermesh_core.model.inputs import CONVERGED_GAIN, Inputs
from supermesh_core.model.meshes import PreparedMeshes
from supermesh_core.model.transfer import FineArray

_CORRECTION_BAND = 0.4  # added to the network's band, relative to its correction
_STIFFNESS_EXPONENTS, _MAX_STIFFNESS_RATIO = {"point": 0.5, "cell": 0.7}, 1.5
_NOISY_CELL_COUNT, _NOISY_GAIN_LOSS = 4, 0.75
_CELL_GAIN_LOSS = 0.6  # the prediction of cell values has already raised their peak
_SAMPLE_COUNT, _NEIGHBOUR_COUNTS = 300, {2: 16, 3: 28}
# By dimension: the scores above which values may be no means of cells, and are none.
_POINT_VALUE_SCORES = {2: (0.0, 0.15), 3: (-0.05, 0.05)}


def extrapolate_network(array: FineArray, inputs: Inputs, meshes: PreparedMeshes) -> str | None:
    """Continue a network's correction from linear elements on the fine mesh to the limit.

    Their error falls with the cell size, so at the ratio r a multiple of 1 / (r - 1) of the
    correction remains. The model stores that multiple.

    Returns how the input is outside the range in which that works, if it is.
    """
    assert inputs.trained
    assert array.band is not None
    (source,), topology = inputs.model_fields.values(), inputs.model_topology
    interpolator = meshes.get_interpolator(source.association, topology)

    def interpolate_values(values: Array) -> Array:
        (fine_values,) = interpolator.interpolate_fields([values])
        return meshes.select_local_rows(fine_values, source.association)

    interpolated = interpolate_values(source.values)
    corrections = array.values - interpolated
    band = array.band + _CORRECTION_BAND * np.abs(corrections)
    coarse, fine = meshes.coarse.get_mesh(topology), meshes.get_fine_mesh(topology)
    ratio = max((fine.cell_count / coarse.cell_count) ** (1 / coarse.dimension), 2)
    gain, remainders = inputs.trained.training[CONVERGED_GAIN], corrections / (ratio - 1)
    values, score = array.values + gain * remainders, -np.inf
    stiffness_ratio = _estimate_stiffness_ratio(values, interpolated, meshes, source.association)
    if source.association == "cell":
        values -= min(gain, _CELL_GAIN_LOSS) * remainders
    else:
        nodes = meshes.get_pair("point", topology).coarse
        node_values = nodes.gather_values(source.values)[:, 0].astype(np.float64)
        score = _score_point_values(nodes, node_values)
        if coarse.dimension == 3:
            noise = interpolate_values(nodes.scatter_values(_estimate_noise(nodes, node_values)))
            values -= _NOISY_GAIN_LOSS * gain * remainders * noise[:, :1] + noise[:, 1:]
    values = np.maximum(values, array.values / 2)
    band += (1 - 1 / stiffness_ratio) * values
    doubtful_score, max_score = _POINT_VALUE_SCORES[coarse.dimension]
    is_raised = meshes.sum_over_ranks((values - band > source.values.max()).sum()) > 0
    if score > doubtful_score:
        band = np.maximum(band, np.abs(values - interpolated))
    array.values, array.band = (arrays.cast_like(array.source, v) for v in (values, band))
    if score > max_score and is_raised:
        return (
            f"'{array.name}' is sharper than a mean of linear cells, as if it came from quadratic "
            "elements or a patch recovery, so the network would overshoot. Give the solver's own "
            "cells, with the displacement or potential."
        )
    if stiffness_ratio > _MAX_STIFFNESS_RATIO:
        return (
            f"the mesh is about {stiffness_ratio:.1f} times too stiff, so the result depends that "
            f"much on whether force or motion is prescribed, which '{array.name}' does not show. "
            "Write the displacement or potential too, or extrapolate if all loads are forces."
        )
    return None


def _estimate_stiffness_ratio(
    corrected: Array, interpolated: Array, meshes: PreparedMeshes, association: Association
) -> float:
    """Return the factor by which a prescribed motion gives less stress than the predicted one.

    The network assumes forces. Under those a stiff mesh stores too little energy, and the
    corrections restore it.
    """
    squares = np.hstack([corrected, interpolated]).astype(np.float64) ** 2
    energy, initial_energy = meshes.sum_over_ranks(meshes.get_volumes(association)[1] @ squares)
    return float(max(energy / (initial_energy or 1), 1) ** _STIFFNESS_EXPONENTS[association])


def _score_point_values(nodes: Nodes, values: Array) -> float:
    """Return a positive score if `values` belong to their points, and a negative one for means.

    A mean of cells belongs to their centroid. The score is the mean logarithm of the ratio of the
    residuals that local quadratic fits leave, with the values at the centroids and at the points.
    """
    positions = nodes.positions.T
    rows = np.argsort(-values, kind="stable")[: min(len(values) // 2 + 1, _SAMPLE_COUNT)]
    count = min(_NEIGHBOUR_COUNTS[nodes.mesh.dimension], len(values))
    distances, neighbours = cKDTree(positions).query(positions[rows], count)
    radii = distances[:, -1:, None] + 1e-300
    weights = 1 - (distances[..., None] / radii) ** 4  # a tie for the last neighbour has no effect
    targets, residuals = values[neighbours, None] * weights, []
    for locations in (nodes.centres.T, positions):
        affine = np.insert((locations[neighbours] - positions[rows, None]) / radii, 0, 1, 2)
        first, second = np.triu_indices(affine.shape[2])
        terms = affine[..., first] * affine[..., second] * weights
        fitted = terms @ (np.linalg.pinv(terms, 1e-4) @ targets)
        residuals.append(
            np.linalg.norm(fitted - targets, axis=(1, 2)) + 1e-6 * values.max() + 1e-300
        )
    return float(np.log(residuals[0] / residuals[1]).mean())


def _estimate_noise(nodes: Nodes, values: Array) -> Array:
    """Return two columns: how noisy each point's mean is, from 0 to 1, and the noise in its value.

    Means of few tetrahedra scatter the most, and a maximum selects the highest. A true peak lies on
    a ridge, so the noise is the excess over the second to fourth highest neighbours.
    """
    rows, columns = nodes.adjacency.nonzero()
    rows, columns = rows[rows != columns], columns[rows != columns]
    ordered = values[columns[np.lexsort([-values[columns], rows])]]
    counts = np.bincount(rows, minlength=len(values))[:, None]
    entries = counts.cumsum(0) - counts + np.minimum([1, 2, 3], counts - 1)
    cell_counts = nodes.select_rows(nodes.mesh.incidence.getnnz(0))
    weights = np.minimum(1, _NOISY_CELL_COUNT / cell_counts) ** 2
    return np.column_stack([weights, weights * (values - ordered[entries].mean(1)).clip(min=0)])
