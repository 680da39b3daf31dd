"""Fitting the fixed-mesh regression, with its kernel selected by leave-one-out error."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from supermesh_core.mesh.cells import Array
from supermesh_core.mesh.upsampler import match_positions
from supermesh_core.predictors.fields import Field, Scaling, compute_spread, split_fields
from supermesh_core.predictors.metrics import COVERAGE
from supermesh_core.predictors.regression import MIN_RESIDUAL, Kernel, Regression
from supermesh_core.training.cache import MeshPairCache
from supermesh_core.training.dataset import Pair

RIDGE_STRENGTHS = (1e-2, 1e-3, 1e-4, 1e-6, 1e-8, 1e-10, 1e-12)
# A network's errors may be mostly noise, which must not be passed on.
_CORRECTION_RIDGE_STRENGTHS = (10.0, 1.0, 0.1, *RIDGE_STRENGTHS[:5])
# The network's expected error, which a correction's multiplies, has a floor of its own.
_CORRECTION_FLOOR_FACTOR = 0.4
_KERNEL_WIDTHS = (0.0, 4.0, 1.0, 0.25)
_MAX_STORED_VALUE_COUNT = 50_000_000  # the model file holds every fine run
_MAX_SCORED_VALUE_COUNT = 20_000
_MIN_TOLERANCE = 1e-3  # of a field's spread: solvers round their text output


@dataclass(frozen=True)
class FixedMeshRuns:
    """Scaled values of shape (pairs, nodes, components), with the nodes in one common order.

    With `corrects_network`, `fine` holds the fine values minus a network's.
    """

    fields: Sequence[Field]
    coarse: Array
    fine: Array
    coarse_positions: Array
    fine_positions: Array
    cases: Array
    corrects_network: bool = False

    def fit_regression(self, field: Field, excluded: Sequence[str] = ()) -> Regression:
        """Fit `field` to the pairs of all cases but the `excluded` ones."""
        rows = ~np.isin(self.cases, excluded)
        coarse, fine = self.select_field(field, rows)
        return _fit_field(field, self.cases[rows], coarse, fine, self.corrects_network)

    def select_field(self, field: Field, rows: Array | slice = slice(None)) -> tuple[Array, Array]:
        """Return a field's coarse and fine values, each of shape (pairs, nodes * components)."""
        index = self.fields.index(field)
        coarse, fine = (split_fields(self.fields, a)[index][rows] for a in (self.coarse, self.fine))
        return coarse.reshape(len(coarse), -1), fine.reshape(len(fine), -1)


def stack_fixed_mesh_runs(
    fields: Sequence[Field], pairs: Sequence[Pair], mesh_pairs: MeshPairCache
) -> FixedMeshRuns | None:
    """Return None unless all pairs have the same nodes, in any order, and fit in a model file."""
    positions: list[Array] = []
    coarse_runs, fine_runs = [], []
    component_count = sum(field.components for field in fields)
    for pair in pairs:
        coarse, fine = pair.coarse, pair.fine
        meshes = mesh_pairs.get_pair(coarse.mesh, fine.mesh)
        if len(pairs) * len(meshes.fine) * component_count > _MAX_STORED_VALUE_COUNT:
            return None
        pair_positions = [meshes.coarse.positions.T.copy(), meshes.fine.positions.T.copy()]
        positions = positions or pair_positions
        coarse_order, fine_order = map(match_positions, positions, pair_positions)
        if coarse_order is None or fine_order is None:
            return None
        coarse_values = coarse.gather_fields(meshes.coarse, fields)
        scaling = Scaling.from_values(fields, coarse_values)
        coarse_runs.append(scaling.scale_values(coarse_values)[coarse_order])
        fine_runs.append(scaling.scale_values(fine.gather_fields(meshes.fine, fields))[fine_order])
    coarse_stack, fine_stack = (np.array(runs, np.float32) for runs in (coarse_runs, fine_runs))
    cases = np.array([pair.case for pair in pairs])
    return FixedMeshRuns(fields, coarse_stack, fine_stack, positions[0], positions[1], cases)


def compute_leave_one_out_errors(
    kernel: Kernel, coarse: Array, targets: Array, cases: Array | None = None
) -> Array:
    """Return each pair's RMS error when predicted from the other cases. Arrays have a row per pair.

    By default, each pair is a case.
    """
    return compute_rms(_predict_leave_one_out(kernel, coarse, targets, cases) - targets)


def _predict_leave_one_out(
    kernel: Kernel, coarse: Array, targets: Array, cases: Array | None
) -> Array:
    """Return y_c - ((K⁻¹)_cc)⁻¹ (K⁻¹ y)_c for each case's rows c, with K the Gram matrix."""
    inverse = np.linalg.inv(kernel.compute_gram(kernel.apply_power(coarse)))
    powers = kernel.apply_power(targets)
    blocks = inverse * (np.eye(len(coarse)) if cases is None else cases[:, None] == cases)
    return kernel.invert_power(powers - np.linalg.solve(blocks, inverse) @ powers)


def compute_rms(rows: Array) -> Array:
    """Return the root mean square of each row."""
    return np.sqrt((rows**2).mean(1))


def _fit_field(
    field: Field, cases: Array, coarse: Array, fine: Array, corrects_network: bool
) -> Regression:
    powers = (1, 2) if field.is_magnitude and not corrects_network else (1,)
    ridges = _CORRECTION_RIDGE_STRENGTHS if corrects_network else RIDGE_STRENGTHS
    scored = fine[:, :: 1 + fine.shape[1] // _MAX_SCORED_VALUE_COUNT]
    kernel = min(
        (Kernel(*choice) for choice in product(powers, (0, 1), _KERNEL_WIDTHS, ridges)),
        key=lambda kernel: compute_leave_one_out_errors(kernel, coarse, scored, cases).mean(),
    )
    # A fine value's error band is proportional to the error in reconstructing the coarse run.
    residuals = compute_leave_one_out_errors(kernel, coarse, coarse, cases)
    floor, tolerance = float(np.median(residuals)), max(2 * float(residuals.max()), _MIN_TOLERANCE)
    if corrects_network:
        floor *= _CORRECTION_FLOOR_FACTOR
        return Regression(kernel, tolerance, coarse, fine, None, 0.0, floor, corrects_network)
    errors = np.abs(_predict_leave_one_out(kernel, coarse, fine, cases) - fine)
    ratios = errors / np.hypot(residuals[:, None] + MIN_RESIDUAL, floor)
    shape = (ratios / (ratios.mean(1, keepdims=True) + 1e-30)).mean(0)
    band = shape * np.quantile(ratios / (shape + 1e-30), COVERAGE)
    spreads = np.array([compute_spread(run.reshape(-1, field.components)) or 1 for run in fine])
    error_ratio = float(np.median(compute_rms(ratios) / spreads))
    return Regression(kernel, tolerance, coarse, fine, band.astype(np.float32), error_ratio, floor)
