"""The result of `evaluate`."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from supermesh_core.predictors.metrics import ErrorMetrics
from supermesh_core.study.screening.summary import Exclusion

MODEL_METHOD = "SuperMesh"


@dataclass(frozen=True)
class FieldScore:
    """One field in one case: the errors by method, and the quality of the band."""

    methods: dict[str, ErrorMetrics]
    band_coverage: float | None
    band_rank_correlation: float | None


@dataclass(frozen=True)
class CaseScore:
    """One pair: the status and the duration of its prediction, and a score per field."""

    name: str
    status: str
    violation: str | None  # why the range check would refuse it
    seconds: float
    fields: dict[str, FieldScore]


class Payback(NamedTuple):
    """Cost and saving in seconds, and the break-even number of runs; None if nothing is saved."""

    cost: float
    saving_per_run: float
    runs: int | None


@dataclass(frozen=True)
class Evaluation:
    """A model's scores on a study.

    Attributes
    ----------
    cases
        The scored pairs.
    trained_on
        For each pair that the model has seen, its name in the model's training.
    fitted_to
        A description of the pairs that the fitted baselines used.
    exclusions
        The pairs that failed the screening.
    quantities
        The scores of each quantity, as in the JSON file.
    warnings
        A sentence for each scored case's parameter that is outside its trained range.
    """

    model: str
    cases: list[CaseScore]
    trained_on: dict[str, str]
    fitted_to: str
    training: dict[str, Any] = field(repr=False)
    solve_times: tuple[float, float] | None = None
    exclusions: list[Exclusion] = field(default_factory=list)
    quantities: dict[str, Any] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    @property
    def out_of_range(self) -> dict[str, str]:
        """The cause for each case that `predict` would refuse. They are still scored."""
        return {case.name: case.violation for case in self.cases if case.violation}

    def summary(self) -> dict[str, Any]:
        """By field: the band's figures and, by method and measure, `mean`, `worst` and its case.

        `mean` averages absolute values, and `bias` signed ones.
        """
        return {name: self._summarise_field(name) for name in self.cases[0].fields}

    def _summarise_field(self, name: str) -> dict[str, Any]:
        scores = {case.name: case.fields[name] for case in self.cases}
        methods: dict[str, Any] = {}
        for method in self.cases[0].fields[name].methods:
            if all(method in score.methods for score in scores.values()):
                columns = zip(*(score.methods[method] for score in scores.values()), strict=True)
                methods[method] = {
                    measure: summarise_cases(np.array(column), list(scores))
                    for measure, column in zip(ErrorMetrics._fields, columns, strict=True)
                    if column[0] is not None
                }
        summary: dict[str, Any] = {
            "best": min(methods, key=lambda method: methods[method]["relative_l2"]["mean"])
        }
        for figure in ("band_coverage", "band_rank_correlation"):
            values = [getattr(score, figure) for score in scores.values()]
            values = [value for value in values if value is not None]
            summary[figure] = float(np.mean(values)) if values else None
        return summary | {"methods": methods}

    def payback(self) -> Payback | None:
        """The cost of training and of solving its pairs, against the time saved on each run."""
        if not self.solve_times or not self.training:
            return None
        coarse_seconds, fine_seconds = self.solve_times
        sample_names = self.training["cases"] + self.training["validation_cases"]
        pair_count = len({name.split("@")[0] for name in sample_names})
        cost = pair_count * (coarse_seconds + fine_seconds) + self.training["seconds"]
        prediction_seconds = float(np.median([case.seconds for case in self.cases]))
        saving = fine_seconds - coarse_seconds - prediction_seconds
        return Payback(cost, saving, math.ceil(cost / saving) if saving > 0 else None)

    def as_dict(self) -> dict[str, Any]:
        """The content of the `--json` file."""
        payback = self.payback()
        return {
            "model": self.model,
            "fields": self.summary(),
            "quantities": self.quantities,
            "cases": {case.name: _serialise_case(case) for case in self.cases},
            "trained_on": self.trained_on,
            "excluded": {exclusion.case: exclusion.cause for exclusion in self.exclusions},
            "out_of_range": self.out_of_range,
            "alternatives_fitted_to": self.fitted_to,
            "payback": payback._asdict() if payback else None,
        }


def summarise_cases(values: Any, names: list[str]) -> dict[str, Any]:
    """The mean magnitude, the signed mean, and the worst of `values`, with its case's name."""
    worst_index = int(np.abs(values).argmax())
    means = {"mean": float(np.abs(values).mean()), "bias": float(values.mean())}
    return means | {"worst": float(values[worst_index]), "worst_case": names[worst_index]}


def _serialise_case(case: CaseScore) -> dict[str, Any]:
    fields = {
        name: vars(score) | {"methods": {key: e._asdict() for key, e in score.methods.items()}}
        for name, score in case.fields.items()
    }
    status = f"{case.status}: {case.violation}" if case.violation else case.status
    return {"status": status, "seconds": case.seconds, "fields": fields}
