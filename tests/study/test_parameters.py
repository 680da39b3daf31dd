import pytest
import pyvista as pv
from studies import save_study, solve_study

from supermesh_core import Study, SuperMeshError
from supermesh_core.study.parameters import read_parameters

EXPECTED = {"run1": {"mach": 2.5, "p": 100000.0}, "007": {"mach": -0.125, "p": 1234.5}}


def read_text(directory, text, encoding="utf-8"):
    (directory / "parameters.csv").write_bytes(text.encode(encoding))
    return read_parameters(directory / "parameters.csv", list(EXPECTED))


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("case,mach,p\nrun1,2.5,1e5\n007,-0.125,1234.5\n", "utf-8"),
        ("case;mach;p\r\nrun1;2,5;1,00E+05\r\n007;-0,125;1.234,5\r\n;;\r\n", "utf-8-sig"),
        ("Düse, Mai;;\n\ncase;mach;p\nrun1;2,5;100 000\n\n7;-0,125;1234,500", "cp1252"),
        ("case\tmach\tp\nRUN1.vtu\t2.5\t100000\ncoarse\\007.frd\t-.125\t1234.5", "utf-16"),
        (
            'Ramp, sweep, May\ncase, mach, p\n-,-,Pa\nrun1, "2,5", 1e5\n\'007,"-0,125","1234,5"',
            "utf-8",
        ),
        ('sep=,\n,mach,p\nrun1,2.5,100000\n007,\N{MINUS SIGN}0.125,"1,234.5"\nmean,,', "utf-8"),
        (",mach,case,p,note\n,2.5,run1,1e5,good\n,-0.125,007,1234.5,\n,1,other,1,", "utf-8"),
    ],
    ids=["plain", "semicolons", "title", "tabs", "units", "index", "column order"],
)
def test_spreadsheet_variants_give_the_same_parameters(tmp_path, text, encoding):
    assert read_text(tmp_path, text, encoding) == EXPECTED


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "case;a\nrun1;1,234\n007;5",
            r"line 2 \(run1\), column 'a': '1,234' may mean 1.234 or 1234",
        ),
        ("case;a\nrun1;1.234\n007;0,5", "'1.234' may mean"),
        ("case,a\nrun1,1\n007,5 mm", r"line 3 \(007\), column 'a': .* found '5 mm'"),
        ("case,a,b\nrun1,1,2\n007,,3", "column 'a': .* found ''"),
        ("case,a\nrun1,1\n007,1e999", "finite number"),
        ("case,a\nrun1,2,5\n007,3,5", "more cells than the header"),
        ("case,a\nrun1,1\nrun1.vtu,2", "earlier row with other values"),
        ("case,a,a\nrun1,1,2", "2 columns are named 'a'"),
        ("run1,1\n007,2", "needs a header"),
        ("", "needs a header"),
    ],
)
def test_ambiguous_or_invalid_cell_is_named(tmp_path, text, message):
    with pytest.raises(SuperMeshError, match=message):
        read_text(tmp_path, text)


def test_study_reads_its_file_and_names_cases_without_a_row(tmp_path, caplog):
    save_study(tmp_path, *solve_study(2))
    assert Study.from_directory(tmp_path).parameters == {}
    (tmp_path / "Parameters.CSV").write_text("case,load\nrun1,3\n")
    assert Study.from_directory(tmp_path).parameters == {"run1": {"load": 3}}
    assert "has no row for: run0" in caplog.text


def test_parameters_in_memory_are_validated():
    coarse = {"a": pv.Plane()}
    assert Study.from_grids(coarse, parameters={"A": {"x": 1}}).parameters == {"a": {"x": 1.0}}
    with pytest.raises(SuperMeshError, match=r"parameters\['a'\]: .*'x' must be a finite number"):
        Study.from_grids(coarse, parameters={"a": {"x": "1"}})
