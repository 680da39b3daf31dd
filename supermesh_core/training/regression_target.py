"""Whether a field's regression is fitted to the fine values, or to the network's errors."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from supermesh_core.mesh.cells import Array
from supermesh_core.predictors.fields import Field
from supermesh_core.predictors.regression import MIN_RESIDUAL, Regression, Regressions
from supermesh_core.training.regression import (
    FixedMeshRuns,
    compute_leave_one_out_errors,
    compute_rms,
)


class HeldOutRuns(NamedTuple):
    """The errors, on all pairs, of a network that was not fitted to `cases`."""

    cases: Sequence[str]
    runs: FixedMeshRuns

    @property
    def rows(self) -> Array:
        """Which pairs belong to `cases`."""
        return np.isin(self.runs.cases, self.cases)


class RegressionSet(NamedTuple):
    """Regressions on all pairs, without the validation pairs, and without each fold's.

    All but `final` accept any input, so that every held-out pair is scored.
    """

    final: Regressions
    validated: Regressions
    folds: list[Regressions]


def fit_regression_set(
    runs: FixedMeshRuns, errors: FixedMeshRuns, validated: HeldOutRuns, folds: Sequence[HeldOutRuns]
) -> RegressionSet:
    """Fit each field to `runs` or to the final network's `errors`, by cross-validation.

    The validation pairs would not do for that choice: they exclude the extreme cases, in which a
    regression of the fine values is worst.
    """
    by_field = {}
    for field in runs.fields:
        final = runs.fit_regression(field)
        sources = [HeldOutRuns(held_out.cases, runs) for held_out in (validated, *folds)]
        if folds:
            correction, error = _calibrate_correction(field, errors, validated, folds)
            rivals = compute_leave_one_out_errors(
                final.kernel, final.coarse, final.fine, runs.cases
            )
            if error < rivals.mean():
                final, sources = correction, [validated, *folds]
        held_out = [sources[0].runs.fit_regression(field, validated.cases)]
        for fold in sources[1:]:
            coarse, fine = fold.runs.select_field(field, ~fold.rows)
            held_out.append(replace(final, coarse=coarse, fine=fine))
        by_field[field.name] = [final, *(replace(item, tolerance=np.inf) for item in held_out)]
    results = [
        Regressions(
            dict(zip(by_field, items, strict=True)), runs.coarse_positions, runs.fine_positions
        )
        for items in zip(*by_field.values(), strict=True)
    ]
    return RegressionSet(results[0], results[1], results[2:])


def _calibrate_correction(
    field: Field, errors: FixedMeshRuns, validated: HeldOutRuns, folds: Sequence[HeldOutRuns]
) -> tuple[Regression, float]:
    """Return the regression of the network's errors, and the mean error of the corrected network.

    A network's errors on its own training pairs are too small to show that, so the folds' do.
    """
    regression, cases = errors.fit_regression(field), errors.cases
    kernel, coarse = regression.kernel, regression.coarse
    uncorrected, corrected = np.zeros((2, len(cases)))
    for fold in folds:
        rows, targets = fold.rows, fold.runs.select_field(field)[1]
        uncorrected[rows] = compute_rms(targets[rows])
        corrected[rows] = compute_leave_one_out_errors(kernel, coarse, targets, cases)[rows]
    # A fold trains only briefly, so it has more error to correct than the main network.
    main_error = compute_rms(validated.runs.select_field(field, validated.rows)[1]).sum()
    uncorrected *= min(main_error / (uncorrected[validated.rows].sum() + 1e-30), 1)
    residuals = compute_leave_one_out_errors(kernel, coarse, coarse, cases)
    residuals = np.hypot(residuals + MIN_RESIDUAL, regression.residual_floor)
    error_ratio = float(np.median(corrected / (uncorrected * residuals + 1e-30)))
    return replace(regression, error_ratio=error_ratio), float(corrected.mean())
