import io
import signal
import subprocess
import sys

import pytest
from file_trees import intercept_renames, read_tree

from supermesh_core.cli.output import print_message, print_table
from supermesh_core.cli.process import configure_streams, report_failures


@pytest.fixture(params=[signal.SIGINT, signal.SIGTERM])
def signal_number(request):
    """A signal with a handler that does nothing, as the test runner may have it ignored."""
    previous_handler = signal.signal(request.param, lambda *_: None)
    yield request.param
    signal.signal(request.param, previous_handler)


def test_signal_prints_one_line_and_removes_temporary_files(supermesh, tmp_path, signal_number):
    handler = signal.getsignal(signal_number)
    with intercept_renames(lambda *_: signal.raise_signal(signal_number)):
        status, _, errors = supermesh("plugin", tmp_path / "plugin.zip")
    assert (status, errors.count("\n"), read_tree(tmp_path)) == (128 + signal_number, 1, {})
    assert errors.startswith("Interrupted")
    assert signal.getsignal(signal_number) is handler


def test_signal_that_breaks_an_import_is_reported_as_interrupt(capsys, signal_number, monkeypatch):
    def import_extension_module():
        try:
            signal.raise_signal(signal_number)
        except KeyboardInterrupt:
            raise ImportError("initialization failed") from None

    monkeypatch.delenv("SUPERMESH_TRACEBACK", raising=False)
    with pytest.raises(SystemExit, match=str(128 + signal_number)), report_failures():
        import_extension_module()
    assert capsys.readouterr().err.startswith("Interrupted")


def test_ignored_signal_stays_ignored(signal_number):
    signal.signal(signal_number, signal.SIG_IGN)
    with report_failures():
        assert signal.getsignal(signal_number) == signal.SIG_IGN


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (MemoryError(), "too little memory"),
        (PermissionError(13, "Permission denied", "study"), "Permission denied: study"),
        (KeyError("a\nb"), "Unexpected KeyError"),
    ],
)
def test_exception_prints_one_line_unless_traceback_is_requested(
    capsys, monkeypatch, error, expected
):
    monkeypatch.delenv("SUPERMESH_TRACEBACK", raising=False)
    with pytest.raises(SystemExit, match="2"), report_failures():
        raise error
    (line,) = capsys.readouterr().err.splitlines()
    assert expected in line
    monkeypatch.setenv("SUPERMESH_TRACEBACK", "1")
    with pytest.raises(type(error)), report_failures():
        raise error


def test_output_redirected_in_cp1252_escapes_other_characters(monkeypatch):
    stream = io.TextIOWrapper(io.BytesIO(), encoding="cp1252")
    monkeypatch.setattr(sys, "stdout", stream)
    monkeypatch.setattr(sys, "stderr", stream)
    configure_streams()
    print_table(["field"], [["\N{GREEK SMALL LETTER SIGMA}_vM [bold]"]])
    print_message("é \udce9")
    expected = [b"field", rb"\u03c3_vM", b"[bold]", b"\xe9", rb"\udce9"]
    assert stream.buffer.getvalue().split() == expected


def test_prediction_and_viewer_import_no_slow_module_that_they_do_not_use():
    script = (
        "import sys, supermesh_core.io.batch, supermesh_core.viewer.view; "
        "print(*{'scipy.optimize', 'scipy.stats', 'matplotlib.figure', 'torch'} & {*sys.modules})"
    )
    assert not subprocess.check_output([sys.executable, "-c", script], text=True).strip()


def test_deferred_modules_load_on_first_use_and_not_with_scipy():
    script = (
        "import sys; from supermesh_core.cli.process import defer_unused_imports; "
        "defer_unused_imports(); import numpy, scipy.spatial; "
        "assert 'numpy.f2py.f2py2e' not in sys.modules; "
        "numpy.testing.assert_equal(1, 1); assert numpy.f2py.get_include()"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
