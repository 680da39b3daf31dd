"""The few numbers per run and per pair that screening compares.

Each is found for one time step, and `combine_steps` reduces it over a run. A *deviation* is the
distance of a value from its field's median, so that an arbitrary zero drops out.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from supermesh_core.mesh.cells import Array
from supermesh_core.mesh.nodes import Nodes
from supermesh_core.mesh.pair import MeshPair

ROUND_OFF = 3e-6  # relative; solvers' text output has six digits
_SAMPLE_SIZE, _COSINE_COUNT, _CHUNK_SIZE = 1000, 3, 16384
_BULK_FRACTION, _MIN_SPIKE_NODES, _MIN_INTERIOR_NODES = 0.98, 8, 4


class RunMeasures(NamedTuple):
    """Of one field in one coarse run."""

    magnitude: float  # the largest absolute value
    peak: float  # the largest deviation; 0 for a constant field
    bulk: float  # the largest deviation outside the few most extreme nodes
    roughness: float  # the root mean square difference between nearest nodes over deviation
    nonzero_fraction: float


class PairMeasures(NamedTuple):
    """Of one field, with the coarse run interpolated to a sample of the fine nodes."""

    coarse_peak: float
    fine_peak: float
    coarse_mean: float  # the mean deviation
    fine_mean: float
    coarse_median: float  # the median deviation
    fine_median: float
    offset: float  # the distance between the two medians that no scale factor explains
    coarse_variance: float
    fine_variance: float
    covariance: float

    @property
    def correlation(self) -> float:
        """Pearson's coefficient; 0 if one run is constant, and NaN if both are."""
        if not (self.coarse_peak or self.fine_peak):
            return np.nan
        scale = self.coarse_variance**0.5 * self.fine_variance**0.5
        return self.covariance / scale if scale else 0.0


Measures = TypeVar("Measures", RunMeasures, PairMeasures)


def combine_steps(steps: Sequence[Measures]) -> Measures:
    """The maximum of each measure over the time steps; the mean of variances and covariances."""
    table, names = np.array(steps), steps[0]._fields
    combined = np.where(["variance" in name for name in names], table.mean(0), table.max(0))
    return type(steps[0])(*combined.tolist())


def sample_nodes(nodes: Nodes) -> Array:
    """The indices of a fixed random sample of the nodes."""
    return np.random.default_rng(0).choice(len(nodes), min(len(nodes), _SAMPLE_SIZE), replace=False)


def is_constant(values: Array) -> bool:
    """Whether no component of `values` (nodes, components) varies by more than round-off."""
    return bool(np.ptp(values, axis=0).max() <= 0.1 * ROUND_OFF * np.abs(values).max())


def is_constant_inside(nodes: Nodes, values: Array) -> bool:
    """Like `is_constant`, but ignoring boundary points if enough others remain."""
    if nodes.association == "point":
        is_interior = ~nodes.select_rows(nodes.mesh.is_on_boundary)
        if is_interior.sum() >= max(_MIN_INTERIOR_NODES, 0.2 * len(nodes)):
            return is_constant(values[is_interior])
    return is_constant(values)


def measure_run(nodes: Nodes, values: Array) -> RunMeasures:
    """Measure `values` of shape (nodes, components)."""
    deviations, count = _compute_deviations(values)[1], len(values)
    spike_count = max(int((1 - _BULK_FRACTION) * count), min(_MIN_SPIKE_NODES, count // 2))
    rows = sample_nodes(nodes)
    neighbours = nodes.tree.query(nodes.positions[:, rows].T, [min(2, count)])[1][:, 0]
    differences = np.square(values[rows] - values[neighbours]).sum(1).mean()
    return RunMeasures(
        magnitude=np.abs(values).max(),
        peak=deviations.max(),
        bulk=np.partition(deviations, count - 1 - spike_count)[count - 1 - spike_count],
        roughness=np.sqrt(differences / (np.square(deviations[rows]).mean() or np.inf)),
        nonzero_fraction=values.any(1).mean(),
    )


def measure_pair(coarse: Array, fine: Array, interpolated: Array, sampled: Array) -> PairMeasures:
    """`interpolated` and `sampled` are `coarse` and `fine` at the same sample of fine nodes."""
    (coarse_centre, coarse_deviations), (fine_centre, fine_deviations) = (
        _compute_deviations(values) for values in (interpolated, sampled)
    )
    coarse_mean, fine_mean = coarse_deviations.mean(), fine_deviations.mean()
    factors = [1.0, fine_mean / coarse_mean] if coarse_mean else [1.0]
    coarse_centred, fine_centred = (values - values.mean(0) for values in (interpolated, sampled))
    return PairMeasures(
        _compute_deviations(coarse)[1].max(),
        _compute_deviations(fine)[1].max(),
        coarse_mean,
        fine_mean,
        np.median(coarse_deviations),
        np.median(fine_deviations),
        min(np.linalg.norm(fine_centre - factor * coarse_centre).item() for factor in factors),
        np.square(coarse_centred).mean() * bool(coarse_mean),
        np.square(fine_centred).mean() * bool(fine_mean),
        (coarse_centred * fine_centred).mean(),
    )


def measure_boundary_gap(meshes: MeshPair) -> float:
    """The mean distance of the coarse boundary from the fine one, in coarse cell sizes."""
    coarse, fine = meshes.coarse.boundary, meshes.fine.boundary
    if not (coarse.tree.n and fine.tree.n):
        return 0.0
    return float((fine.find_nearest(coarse.centres)[2] / (2 * coarse.radii)).mean())


def compute_signature(nodes: Nodes, values: Array) -> Array:
    """A short vector that identifies a field, whatever its mesh and numbering.

    With `s` the field's standard deviation, it holds `log(s)`, `asinh(mean / s)`, and the means of
    `(values - mean) / s` times products of cosines over the bounding box. Means are by volume.
    Differences between signatures are therefore relative differences between fields.
    """
    lower, upper = nodes.frame.normalize_points(nodes.mesh.bounds).T[:, :, None]
    angles = np.pi * (nodes.positions - lower) / (upper - lower).clip(min=1e-9)
    volumes = nodes.spacing.prod(0) + 1e-12 * nodes.sizes ** len(angles)
    weights = volumes / volumes.sum()
    mean = weights @ values
    centred = (values - mean) * (not is_constant(values))
    spread = np.sqrt((weights @ np.square(centred)).sum()) or np.abs(mean).max() or 1.0
    chunks = (slice(start, start + _CHUNK_SIZE) for start in range(0, len(nodes), _CHUNK_SIZE))
    pattern = sum(_build_cosines(angles[:, rows], weights[rows]) @ centred[rows] for rows in chunks)
    return np.concatenate([[np.log(spread)], np.arcsinh(mean / spread), np.ravel(pattern) / spread])


def _build_cosines(angles: Array, weights: Array) -> Array:
    """`weights` times each non-constant product of orthonormal cosines, shape (products, nodes)."""
    products = weights[None]
    for axis_angles in angles:
        cosines = np.cos(np.arange(_COSINE_COUNT)[:, None] * axis_angles)
        cosines[1:] *= 2**0.5
        products = (products[:, None] * cosines).reshape(-1, len(weights))
    return products[1:]


def _compute_deviations(values: Array) -> tuple[Array, Array]:
    """The median of each component, and each node's distance from it."""
    centre = np.median(values[:: 1 + len(values) // (10 * _SAMPLE_SIZE)], axis=0)
    offsets = (values - centre) * (not is_constant(values))
    return centre, np.sqrt(np.einsum("nc,nc->n", offsets, offsets))
