"""Applying all screening rules to a study."""

from __future__ import annotations

import logging
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from supermesh_core.errors import StudyError
from supermesh_core.io.results import Step
from supermesh_core.study.runs import RunLoader
from supermesh_core.study.screening import identity_rules, pair_rules, run_rules
from supermesh_core.study.screening.measures import combine_steps
from supermesh_core.study.screening.summary import CaseReader, CaseSummary, Exclusion
from supermesh_core.study.study import Sample, Study

logger = logging.getLogger(__name__)
_SPARSE_FRACTION, _NOISE_CORRELATION, _MAX_LISTED_EXCLUSIONS = 0.7, 0.5, 4


@dataclass(frozen=True)
class Screening:
    """The samples that passed, and why each other run did not."""

    samples: list[Sample]
    exclusions: list[Exclusion]

    def build_error(self, message: str) -> StudyError:
        """A refusal: `message`, followed by the first few exclusions."""
        lines = [message, *map(str, self.exclusions[:_MAX_LISTED_EXCLUSIONS])]
        if (omitted_count := len(self.exclusions) - _MAX_LISTED_EXCLUSIONS) > 0:
            names = ", ".join(exclusion.case for exclusion in self.exclusions[-omitted_count:][:20])
            lines.append(f"Excluded {omitted_count} more: {names}{', ...' * (omitted_count > 20)}")
        return StudyError(" ".join(lines))

    def log_exclusions(self) -> None:
        for exclusion in self.exclusions:
            logger.warning("%s", exclusion)


def screen_study(
    study: Study,
    step: Step,
    loader: RunLoader,
    *,
    compare_lengths: bool = True,
    preferred_cases: Collection[str] = (),
) -> Screening:
    """Read every run of `study` once, and exclude the faulty ones.

    Parameters
    ----------
    loader
        Its fields are the ones that are screened.
    compare_lengths
        Whether a case in another length unit than the other cases is faulty.
    preferred_cases
        Of duplicated runs, these are the ones that stay.
    """
    reader = CaseReader(study, step, loader)
    cases = [reader.summarise_case(name) for name in study.coarse]
    names = [field.name for field in loader.fields]
    run_rules.check_layouts(cases)
    irregular_names = [
        name for name in names if name in loader.extensive_names or _is_irregular(cases, name)
    ]
    pair_rules.check_limits(cases, names, irregular_names)
    identity_rules.check_assignment(cases, [name for name in names if name not in irregular_names])
    pair_rules.check_consistency(cases, names, irregular_names)
    if compare_lengths:
        run_rules.check_lengths(cases)
    run_rules.check_fields(cases, names, irregular_names)
    identity_rules.check_duplicates(cases, names, preferred_cases)
    return Screening(
        [sample for case in cases for sample in case.samples],
        [case.exclusion for case in cases if case.exclusion],
    )


def list_paired_cases(samples: Iterable[Sample]) -> list[str]:
    return list(dict.fromkeys(sample.case for sample in samples if sample.fine))


def _is_irregular(cases: Sequence[CaseSummary], name: str) -> bool:
    """Whether the size of a field is erratic in sound runs.

    That holds for a field that is mostly zero, such as plastic strain, and for one that the coarse
    mesh does not resolve, such as a residual or round-off noise.
    """
    runs = [case.coarse.measures[name] for case in cases if case.has_coarse]
    if 3 * sum(run.nonzero_fraction < _SPARSE_FRACTION for run in runs) > len(runs):
        return True
    pairs = [combine_steps(case.pair_measures[name]) for case in cases if case.is_pair]
    correlations = np.abs([pair.correlation for pair in pairs])
    return len(pairs) > 2 and 3 * int(np.sum(correlations > _NOISE_CORRELATION)) < len(pairs)
