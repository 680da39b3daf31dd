"""Which coarse runs to solve on a fine mesh next.

Runs are compared by their fields' large-scale patterns and their size, so their meshes may differ.
The selected runs minimise the total posterior variance of a Gaussian process over all runs.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy.spatial.distance import cdist

from supermesh_core.mesh.cells import Array
from supermesh_core.predictors.descriptor import SHAPE, InputDescriptor

_NOISE_VARIANCE, _EXCHANGE_ROUNDS = 1e-3, 10


def stack_descriptors(descriptors: Sequence[InputDescriptor]) -> Array:
    """A row per run. Differences in it are relative ones, so patterns and sizes weigh equally."""
    shapes = {
        name: row.shape for descriptor in descriptors for name, row in descriptor.patterns.items()
    }
    shapes.pop(SHAPE, None)  # the fields' patterns reflect the relevant shape changes
    extent_names = [name for name in descriptors[0].measures if name.startswith("extent:")]
    return np.array(
        [
            np.concatenate(
                [
                    np.log([descriptor.measures[name] or 1.0 for name in extent_names]),
                    *(
                        descriptor.patterns.get(name, np.zeros(shape))
                        for name, shape in shapes.items()
                    ),
                ]
            )
            for descriptor in descriptors
        ]
    )


def select_runs(
    features: Array, paired_rows: Sequence[int], count: int, errors: Array | None = None
) -> list[int]:
    """The indices of `count` rows of `features` to add to `paired_rows`, the most useful first.

    The kernel is `e e' exp(-d² / mean(d²))`, for the distances `d` between rows, and their expected
    `errors` `e` over the median; by default 1.
    """
    squared_distances = cdist(features, features, "sqeuclidean")
    kernel = np.exp(-squared_distances / (squared_distances.mean() or 1.0))
    if errors is not None:
        kernel *= np.outer(errors, errors) / np.median(errors) ** 2
    all_rows = range(len(features))
    selected = _select_greedily(kernel, paired_rows, count, all_rows)
    # The first greedy choices cluster at the centre. Repeating each, given the rest, spreads them.
    for _ in range(_EXCHANGE_ROUNDS):
        previous = set(selected)
        for _ in range(count):
            others = selected[1:]
            selected = others + _select_greedily(kernel, [*paired_rows, *others], 1, all_rows)
        if set(selected) == previous:
            break
    return _select_greedily(kernel, paired_rows, count, selected)


def _select_greedily(
    kernel: Array, known_rows: Sequence[int], count: int, candidates: Sequence[int]
) -> list[int]:
    """One at a time, the candidate that most reduces the variance summed over all rows."""
    rows = list(known_rows)
    for _ in range(count):
        gram = kernel[np.ix_(rows, rows)] + _NOISE_VARIANCE * np.eye(len(rows))
        covariance = kernel - kernel[:, rows] @ np.linalg.solve(gram, kernel[rows])
        gains = (covariance * covariance).sum(0) / (covariance.diagonal() + _NOISE_VARIANCE)
        rows.append(max((row for row in candidates if row not in rows), key=gains.__getitem__))
    return rows[len(known_rows) :]
