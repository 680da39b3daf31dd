"""The case menu: marks training cases, and sorts the cases by error."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from supermesh_core.errors import SuperMeshError
from supermesh_core.study.study import Sample
from supermesh_core.viewer.catalogue import Catalogue, get_step_label


class _CaseErrors(NamedTuple):
    """The relative L2 error by field name, and a remark that qualifies or replaces it."""

    by_field: dict[str, float]
    remark: str


class CaseMenu:
    """Describes each case by its last sample that has a fine run. Results are cached by model."""

    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue = catalogue
        # The keys are (case index, model index).
        self._is_training_case: dict[tuple[int, int], bool] = {}
        self._errors: dict[tuple[int, int], _CaseErrors] = {}

    def list_pending_jobs(self, model_index: int, sort_by_error: bool) -> list[Callable[[], None]]:
        """Return the jobs that complete the menu. Each reads one case."""
        keys = [(index, model_index) for index in range(len(self._catalogue.case_names))]
        unscored = [key for key in keys if sort_by_error and key not in self._errors]
        unchecked = [key for key in keys if key not in self._is_training_case]
        return [
            *(partial(self._score_case, *key) for key in unscored),
            *(partial(self._check_training_case, *key) for key in unchecked),
        ]

    def build_items(
        self, model_index: int, field_name: str, sort_by_error: bool
    ) -> list[dict[str, Any]]:
        """Return the items of the menu; if sorted, by decreasing error of `field_name`."""
        items, errors = [], {}
        for case_index, case_name in enumerate(self._catalogue.case_names):
            key = case_index, model_index
            remarks = ["training case" if self._is_training_case.get(key) else ""]
            if sort_by_error and key in self._errors:
                if (error := self._errors[key].by_field.get(field_name)) is not None:
                    errors[case_index] = error
                    remarks.insert(0, f"relative L2 error of {field_name}: {error:#.3g}")
                remarks.append(self._errors[key].remark)
            subtitle = " · ".join(filter(None, remarks)) or None
            items.append({"title": case_name, "value": case_index, "props": {"subtitle": subtitle}})
        return sorted(items, key=lambda item: -errors.get(item["value"], -1))

    def _check_training_case(self, case_index: int, model_index: int) -> None:
        # Stored first, so that a failed job is not repeated.
        self._is_training_case[case_index, model_index] = False
        with suppress(SuperMeshError):
            if self._catalogue.get_model(model_index).trained:
                is_known = self._catalogue.is_training_sample(
                    self._select_sample(case_index), model_index
                )
                self._is_training_case[case_index, model_index] = is_known

    def _score_case(self, case_index: int, model_index: int) -> None:
        self._errors[case_index, model_index] = _CaseErrors({}, "cannot be scored")
        with suppress(SuperMeshError):
            errors = self._compute_errors(self._select_sample(case_index), model_index)
            self._errors[case_index, model_index] = errors

    def _compute_errors(self, sample: Sample, model_index: int) -> _CaseErrors:
        if not sample.fine:
            return _CaseErrors({}, "no fine run")
        comparison = self._catalogue.compare_sample(sample, model_index, extrapolate=True)
        by_field = {
            name: comparison.compute_errors(name, comparison[name].predicted).relative_l2
            for name in comparison.fields
        }
        remarks = [f"at {label}"] if (label := get_step_label(sample)) else []
        remarks += ["extrapolated"] if comparison.result.violation else []
        return _CaseErrors(by_field, " · ".join(remarks))

    def _select_sample(self, case_index: int) -> Sample:
        samples = self._catalogue.list_samples(case_index)
        return ([sample for sample in samples if sample.fine] or samples)[-1]
