import csv
import re
import runpy
import shlex
import sys
from pathlib import Path

import pytest
import pyvista as pv
import typer

import supermesh_core
from supermesh_core.cli.application import application

ROOT = Path(__file__).resolve().parents[1]
MANUAL_PAGES = sorted(ROOT.glob("docs/*.md"))
PAGES = [ROOT / "README.md", ROOT / "trained_models/README.md", *MANUAL_PAGES]
parametrize_pages = pytest.mark.parametrize(
    "page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix()
)


def read_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.S)


def read_csv_rows(path):
    with Path(path).open(encoding="utf-8", newline="") as stream:
        return list(csv.DictReader(stream))


def test_python_examples_give_expected_results(monkeypatch):
    monkeypatch.chdir(ROOT)
    namespace = {}
    exec(read_code_blocks("docs/predicting.md", "python")[0], namespace)
    fine_run_peak = 191
    assert namespace["fine"]["von_mises"].max() == pytest.approx(fine_run_peak, rel=0.1)
    exec(read_code_blocks("docs/evaluation.md", "python")[0], namespace)
    assert namespace["errors"]["relative_l2"]["mean"] < 0.08
    exec(read_code_blocks("docs/paraview.md", "python")[1], namespace)
    assert namespace["fine"].GetNumberOfCells() == 686 * 16


def test_tutorial_selects_a_design_that_the_fine_run_confirms(supermesh, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("solve_fine.py").write_text(read_code_blocks("docs/tutorial.md", "python")[0])
    # The tutorial allows 100 steps.
    script = "".join(read_code_blocks("docs/tutorial.md", "sh")).replace("steps 600", "steps 100")
    for program, *arguments in map(shlex.split, script.splitlines()):
        if program == "python":
            monkeypatch.setattr(sys, "argv", arguments)
            runpy.run_path(arguments[0])
            continue
        status, _, error_output = supermesh(*arguments)
        assert (program, status) == ("supermesh", 0), error_output
        if arguments[0] == "dataset":  # the tutorial's spreadsheet step
            lines = [f"{r['case']},{r['semi_axis']}" for r in read_csv_rows("sweep/cases.csv")]
            Path("sweep/parameters.csv").write_text("\n".join(["case,semi_axis", *lines]))

    rows = {row["case"]: row for row in read_csv_rows("peaks.csv")}
    peak, band, fine_peak = (float(rows["case_008"][f"peak{s}"]) for s in ("", "_band", "_fine"))
    assert abs(fine_peak - peak) < band < 400 - peak
    assert len(rows) == 24
    assert max(float(row["peak_coarse"]) for row in rows.values()) < 400
    assert max(float(row["peak"]) for row in rows.values()) > 400
    assert "von_mises_band" in pv.read("case_008.vtu").point_data
    for name in ("peaks.png", "report.html", "supermesh-plugin/SuperMeshPlugin.py"):
        assert Path(name).is_file()


@parametrize_pages
def test_documented_commands_and_options_exist(page):
    commands = typer.main.get_command(application).commands
    script = "".join(read_code_blocks(page, "sh"))
    for name, arguments in re.findall(r"^supermesh (\w+)([^#\n]*)", script, re.M):
        options = {flag for p in commands[name].params for flag in (*p.opts, *p.secondary_opts)}
        assert set(re.findall(r"[ \[](--?[a-z][\w-]*)", arguments)) <= options


@parametrize_pages
def test_link_targets_exist(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_readme_links_to_every_page():
    readme = (ROOT / "README.md").read_text("utf-8")
    assert [page.name for page in MANUAL_PAGES if f"(docs/{page.name})" not in readme] == []


def test_api_reference_lists_every_public_name():
    page = (ROOT / "docs/api.md").read_text("utf-8")
    assert set(re.findall(r"^::: supermesh_core\.(\w+)$", page, re.M)) == {*supermesh_core.__all__}
