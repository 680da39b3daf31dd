"""Recognising the pairs that a model, or one that it was fine-tuned from, was trained on."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress

import numpy as np

from supermesh_core.errors import SuperMeshError
from supermesh_core.mesh.cells import Array
from supermesh_core.model.model import Model
from supermesh_core.predictors.trained_model import TrainedModel
from supermesh_core.study.field_selection import match_model_fields
from supermesh_core.study.runs import GridCache, RunLoader
from supermesh_core.study.study import Sample, Study, TimeStep

_RELATIVE_TOLERANCE, _ABSOLUTE_TOLERANCE = 2e-5, 1e-6  # solvers' text output has six digits


class TrainingRecord:
    """The training pairs of a model and of its base models.

    A fingerprint is a coarse run's cell count, then the mean, standard deviation and maximum of
    each field's absolute values. Dividing by the mean makes it independent of the field's units.
    """

    def __init__(self, trained: TrainedModel, loader: RunLoader) -> None:
        training, self._loader = trained.training, loader
        names = training["cases"] + training["validation_cases"]
        entries = [
            *(training["fingerprints"] or dict.fromkeys(names)).items(),
            *training.get("base_fingerprints", ()),
        ]
        # Files of format 1 record names only.
        self._bare_names = {name for name, fingerprint in entries if not fingerprint}
        self._names = [name for name, fingerprint in entries if fingerprint]
        self._rows = np.array([_normalise(row) for _, row in entries if row])

    def find_seen_samples(self, samples: Sequence[Sample]) -> dict[str, str]:
        """For the `samples` of one case that were seen, the name of the training pair."""
        matches = {sample.coarse.index: self._find_matches(sample.coarse) for sample in samples}
        seen = {s.name: matches[s.coarse.index][0] for s in samples if matches[s.coarse.index]}
        seen |= {sample.name: sample.name for sample in samples if sample.name in self._bare_names}
        if len(seen) == len(samples):
            return seen
        # Another step of a trained run is seen too. But different runs may start from one state,
        # or pass through one elastic state, so only a later step that is unique identifies a run.
        result = samples[0].coarse.result
        for index in range(len(result.steps) - 1, 0, -1):
            names = matches.get(index)
            names = self._find_matches(TimeStep(result, index)) if names is None else names
            if len({name.rpartition("@")[0] or name for name in names}) == 1:
                return {sample.name: names[0] for sample in samples} | seen
        if any(name.rpartition("@")[0] == samples[0].case for name in self._bare_names):
            return {sample.name: sample.case for sample in samples} | seen
        return seen

    def _find_matches(self, time_step: TimeStep) -> list[str]:
        if self._names:
            with suppress(SuperMeshError):  # an unusable step was not trained on
                run = self._loader.load_run(time_step)
                row = _normalise(run.compute_fingerprint(self._loader.fields))
                is_match = np.isclose(
                    self._rows, row, _RELATIVE_TOLERANCE, _ABSOLUTE_TOLERANCE
                ).all(1)
                return [self._names[index] for index in np.flatnonzero(is_match)]
        return []


def find_training_pair(model: Model, sample: Sample, names: Mapping[str, str] | None) -> str | None:
    """The name of the training pair of `model` that `sample` repeats, if there is one."""
    if not model.trained:
        return None
    study, grid_cache = Study({sample.case: sample.coarse.result}, {}), GridCache(np.inf)
    fields = match_model_fields(study, sample.coarse.index, grid_cache, model.trained, names or {})
    record = TrainingRecord(model.trained, RunLoader(fields, grid_cache, 0))
    return record.find_seen_samples([sample]).get(sample.name)


def _normalise(fingerprint: Sequence[float]) -> Array:
    statistics = np.reshape(fingerprint[1:], (-1, 3))
    means = np.where(statistics[:, :1], statistics[:, :1], 1)
    return np.concatenate([fingerprint[:1], (statistics[:, 1:] / means).ravel()])
