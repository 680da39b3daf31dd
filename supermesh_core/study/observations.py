"""What a model records of its study besides the fields: relations, times, convergence, onsets."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from supermesh_core.grids.volumes import compute_node_volumes
from supermesh_core.mesh.mesh import ASSOCIATIONS, Association
from supermesh_core.model.constant_fields import OnsetSample, fit_constant_band
from supermesh_core.model.relations import ScalarSummary, find_relations
from supermesh_core.predictors.descriptor import SIZE
from supermesh_core.predictors.trained_model import Relation, TrainedModel
from supermesh_core.study.runs import GridRun
from supermesh_core.training.dataset import Pair, Run


def add_observations(model: TrainedModel, pairs: Sequence[Pair]) -> TrainedModel:
    """Return `model` with what it records of `pairs`."""
    names, times = {field.name for field in model.fields}, []
    max_changes: dict[str, float] = {}
    max_residuals: dict[str, float] = {}
    for pair in pairs:
        run = _cast_run(pair.coarse)
        times += [] if run.time is None else [run.time]
        for name in names & run.changes.keys():
            max_changes[name] = max(max_changes.get(name, 0), run.changes[name])
        for name, residual in run.residuals.items():
            max_residuals[name] = max(max_residuals.get(name, 0), residual)
    is_series = times and len({pair.case for pair in pairs}) < len(pairs)
    relations = list(_find_relations(model, pairs))
    return replace(
        model,
        relations=relations,
        time_range=[min(times), max(times)] if is_series else None,
        max_changes=dict(sorted(max_changes.items())),
        max_residuals=dict(sorted(max_residuals.items())),
        constant_bands=_fit_constant_bands(model, pairs),
        held_out_models={
            name: replace(held_out, relations=relations, stored_mesh=model.stored_mesh)
            for name, held_out in model.held_out_models.items()
        },
    )


def _fit_constant_bands(model: TrainedModel, pairs: Sequence[Pair]) -> dict[str, float]:
    """A band in absolute units holds only for the fields whose size the range check limits."""
    samples: dict[str, list[OnsetSample]] = {
        field.name: []
        for group in model.groups
        for field in group.fields
        if group.ranges.range_type != "general" and SIZE + field.name in group.ranges.limits
    }
    for pair in pairs if samples else ():
        coarse, fine = pair.coarse.values, pair.fine.values
        for name, field_samples in samples.items():
            field_samples.append(OnsetSample.from_values(coarse[name], fine[name]))
    return {name: fit_constant_band(field_samples) for name, field_samples in samples.items()}


def _find_relations(model: TrainedModel, pairs: Sequence[Pair]) -> Iterator[Relation]:
    for association in ASSOCIATIONS:
        names = [f.name for f in model.fields if (f.association, f.components) == (association, 1)]
        if names:
            summaries = [
                [_summarise_run(run, names, association) for run in (pair.coarse, pair.fine)]
                for pair in pairs
            ]
            yield from find_relations(names, [pair.case for pair in pairs], summaries)


def _summarise_run(run: Run, names: Sequence[str], association: Association) -> ScalarSummary:
    grid_mesh = _cast_run(run).grid_mesh
    volumes = compute_node_volumes(grid_mesh.grid, grid_mesh.unmerged_mesh, association)
    values = np.hstack([run.values[name] for name in names])
    patch_extremes = np.column_stack([_cast_run(run).patch_extremes[name] for name in names])
    return ScalarSummary.from_values(values, volumes, patch_extremes)


def _cast_run(run: Run) -> GridRun:
    assert isinstance(run, GridRun)
    return run
