"""Rules that find a run under the wrong name, or under two names, by its signature."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import numpy as np
from scipy.sparse import csr_matrix
from scipy.sparse.csgraph import connected_components
from scipy.spatial import cKDTree

from supermesh_core.mesh.cells import Array
from supermesh_core.study.screening.summary import CaseSummary, Level

_DUPLICATE_TOLERANCE = 2e-5
# A fine run is suspect if another case's coarse run matches it this many times better.
_MATCH_FACTOR, _MIN_MISMATCH, _MAX_MATCH_DISTANCE = 2.5, 0.05, 0.5
# It is excluded if its mismatch is this many times that of a typical pair.
_TYPICAL_FACTOR, _CYCLE_FACTOR = 4, 2.5


def check_assignment(cases: Sequence[CaseSummary], names: Sequence[str]) -> None:
    """Exclude the pairs whose fine run belongs to another case, judged by the fields `names`.

    A pair's *mismatch* is the distance between its two signatures, after subtracting the typical
    change from coarse to fine.
    """
    pairs = [case for case in cases if case.is_pair]
    if not pairs:
        return
    layout = pairs[0].coarse.layout
    others = [case for case in cases if not case.is_pair and case.coarse.layout == layout]
    candidates = pairs + [case for case in others if case.coarse.step_count]
    coarse = np.array(
        [c.coarse.compute_identity(names, c.paired_steps if c.is_pair else ()) for c in candidates]
    )
    fine = np.array([case.fine.compute_identity(names) for case in pairs])
    changes, tree = fine - coarse[: len(pairs)], cKDTree(coarse)
    # The median resists a few wrong pairs. The mean does not change if all names are permuted.
    for typical_change in (np.mean(changes, 0), np.median(changes, 0)):
        mismatches = np.linalg.norm(changes - typical_change, axis=1)
        distances, best = tree.query(fine - typical_change)
        is_suspect = mismatches > np.maximum(_MATCH_FACTOR * distances, _MIN_MISMATCH)
        is_suspect &= distances < _MAX_MATCH_DISTANCE
        is_cyclic = _mask_cycles(best, len(candidates))
        # If the matching case's own pair was excluded, it is the other half of a swap.
        is_cyclic |= [bool(candidates[index].exclusion) for index in best]
        cycle_limit = (
            _CYCLE_FACTOR * np.median(mismatches[~is_suspect]) if not all(is_suspect) else 0
        )
        limit = _TYPICAL_FACTOR * np.median(mismatches)
        for index in np.flatnonzero(
            is_suspect & (mismatches > np.where(is_cyclic, cycle_limit, limit))
        ):
            pairs[index].exclude(
                "pair",
                f"Its fine run matches the coarse run of {candidates[best[index]].name} "
                f"(difference {distances[index]:.2g}) and not its own ({mismatches[index]:.2g}). "
                "They are not the same case.",
            )
    for case, mismatch in zip(pairs, mismatches, strict=True):
        case.mismatch = mismatch


def check_duplicates(
    cases: Sequence[CaseSummary], names: Sequence[str], preferred_cases: Collection[str]
) -> None:
    """Of equal runs keep one: the best matched pair, then the name without a "copy" suffix."""
    ranked = sorted(
        cases,
        key=lambda case: (
            round(case.mismatch, 3) if case.is_pair else np.inf,
            case.name not in preferred_cases,
            len(case.name),
        ),
    )
    _exclude_duplicates([case for case in ranked if case.has_coarse], names, "coarse")
    _exclude_duplicates([case for case in ranked if case.is_pair], names, "fine")


def _exclude_duplicates(cases: Sequence[CaseSummary], names: Sequence[str], level: Level) -> None:
    if not cases:
        return
    runs = [case.fine if level == "fine" else case.coarse for case in cases]
    rows = np.array([np.append(run.compute_identity(names), run.cell_count) for run in runs])
    tree, original_indices = cKDTree(rows), np.full(len(rows), -1)
    for index, case in enumerate(cases):
        if (original_index := original_indices[index]) < 0:
            matches = tree.query_ball_point(rows[index], _DUPLICATE_TOLERANCE, p=np.inf)
            original_indices[matches] = index
        else:
            case.exclude(
                level,
                f"The {level} run is a duplicate of that of {cases[original_index].name}: "
                "their cell counts and values are equal.",
            )


def _mask_cycles(targets: Array, node_count: int) -> Array:
    """Which nodes lie on a cycle, in the graph with an edge from each node `i` to `targets[i]`."""
    edges = np.ones(len(targets)), (np.arange(len(targets)), targets)
    labels = connected_components(csr_matrix(edges, (node_count,) * 2), connection="strong")[1]
    return np.bincount(labels)[labels[: len(targets)]] > 1
