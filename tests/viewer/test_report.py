"""The HTML report."""

from types import SimpleNamespace

import numpy as np
import pytest
from page_contrast import list_low_contrast_text
from shapes import build_run

from supermesh_core import evaluate
from supermesh_core.predictors.metrics import ErrorMetrics
from supermesh_core.study.evaluation.report import draw_case_chart
from supermesh_core.study.evaluation.scores import FieldScore
from supermesh_core.study.study import Study


def test_report_explains_methods_and_shows_scores_legibly(browser, model_file, tmp_path):
    coarse, fine = (
        {f"case{seed}": build_run(seed / 50, level, seed) for seed in (21, 32)}
        for level in ("coarse", "fine")
    )
    path = tmp_path / "report.html"
    evaluation = evaluate(Study.from_grids(coarse, fine), model_file, report=path, box=[0, 1] * 3)
    page = browser.new_page()
    page.goto(path.as_uri())
    headings = page.locator("table").first.locator("th").all_inner_texts()
    assert len(set(headings)) == len(headings) == 10
    terms = ", ".join(page.locator("dt").all_inner_texts()).split(", ")
    methods = page.locator("td:first-child").all_inner_texts()
    assert {*methods, *headings[1:]} <= set(terms)
    percentages = [float(text.rstrip("%")) for text in page.locator(".card b").all_inner_texts()]
    expected = [
        100 * field["methods"]["SuperMesh"]["relative_l2"]["mean"]
        for field in evaluation.summary().values()
    ]
    assert percentages == pytest.approx(expected, rel=5e-3)
    assert list_low_contrast_text(page) == []


def test_coverage_stays_above_its_case_if_another_has_no_band():
    methods = dict.fromkeys(("SuperMesh", "interpolation"), ErrorMetrics(1, 1, 1, 1, 1, None))
    cases = [
        SimpleNamespace(name=name, fields={"f": FieldScore(methods, coverage, None)})
        for name, coverage in (("a", None), ("b", 0.8))
    ]
    axes = draw_case_chart(cases, "f").axes[1]
    np.testing.assert_array_equal(axes.lines[0].get_xydata(), [[0, np.nan], [1, 0.8]])
    assert [label.get_text() for label in axes.get_xticklabels()] == ["a", "b"]
