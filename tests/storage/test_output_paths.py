import errno
import os
import stat
from pathlib import Path, PureWindowsPath

import pytest
from file_trees import intercept_renames, limit_file_size, read_tree

from supermesh_core.errors import FileError
from supermesh_core.storage import check_output_path, write_atomically
from supermesh_core.storage.output_paths import find_existing_parent

REPORT = "<title>SuperMesh evaluation: beam</title>"


def write_report(path, force=False):
    with write_atomically(path, force) as temporary_path:
        temporary_path.write_text(REPORT)


@pytest.fixture
def user_file(tmp_path):
    path = tmp_path / "notes.html"
    path.write_text("notes")
    return path


@pytest.mark.parametrize("operation", [check_output_path, write_report])
def test_user_file_is_replaced_only_with_force(user_file, operation):
    with pytest.raises(FileError, match="--force"):
        operation(user_file)
    assert user_file.read_text() == "notes"
    operation(user_file, force=True)


def test_check_converts_path_and_creates_nothing(tmp_path):
    path = tmp_path / "new" / "model.NPZ"
    assert check_output_path(str(path), suffix=".npz") == path
    assert read_tree(tmp_path) == {}
    with pytest.raises(FileError, match=r"must end in \.json"):
        check_output_path(path, suffix=".json")


@pytest.mark.parametrize("create_link", [os.symlink, os.link])
def test_link_to_input_is_refused_with_force(user_file, create_link):
    link = user_file.with_name("link.html")
    create_link(user_file, link)
    with pytest.raises(FileError, match="one of the inputs"):
        check_output_path(link, force=True, inputs=[user_file])


def test_inode_zero_identifies_files_by_path(tmp_path, user_file, monkeypatch):
    write_report(tmp_path / "report.html")
    read_status = Path.stat

    def read_network_drive_status(path, **options):
        mode, _, *other_values = read_status(path, **options)
        return os.stat_result((mode, 0, *other_values))

    monkeypatch.setattr(Path, "stat", read_network_drive_status)
    check_output_path(tmp_path / "report.html", inputs=[user_file])
    with pytest.raises(FileError, match="one of the inputs"):
        check_output_path(user_file, force=True, inputs=[user_file])


def test_missing_drive_is_named():
    class MissingPath(PureWindowsPath):
        def exists(self):
            return False

    with pytest.raises(FileError, match=r"the drive Q:\\ does not exist"):
        find_existing_parent(MissingPath("Q:/results/fine.vtu"))


def test_unwritable_directory_is_refused_after_one_attempt(tmp_path, monkeypatch):
    """On Windows, os.access reports such a directory as writable."""
    attempts = []

    def deny_access(path, *_, **__):
        attempts.append(path)
        raise PermissionError(errno.EACCES, "Access is denied")

    monkeypatch.setattr(Path, "mkdir", deny_access)
    with pytest.raises(FileError, match="Access is denied"):
        check_output_path(tmp_path / "fine.vtu")
    assert len(attempts) == 1


def test_staging_directory_has_default_permissions(tmp_path):
    """On Windows, mode 0o700 gives an owner-only ACL, which the output file would inherit."""
    (tmp_path / "ordinary").mkdir()
    with write_atomically(tmp_path / "report.html") as temporary_path:
        temporary_path.write_text(REPORT)
        assert temporary_path.parent.stat().st_mode == (tmp_path / "ordinary").stat().st_mode


def test_target_open_in_another_program_is_preserved(tmp_path, user_file):
    def raise_sharing_violation(*_):
        error = PermissionError(errno.EACCES, "Access is denied")
        error.winerror = 5
        raise error

    with intercept_renames(raise_sharing_violation), pytest.raises(FileError, match="close it"):
        write_report(user_file, force=True)
    assert read_tree(tmp_path) == {"notes.html": b"notes"}


def test_file_that_appears_during_writing_is_preserved(tmp_path):
    def write_while_user_saves(path):
        with write_atomically(path) as temporary_path:
            temporary_path.write_text(REPORT)
            path.write_text("notes")

    with pytest.raises(FileError, match="--force"):
        write_while_user_saves(tmp_path / "report.html")
    assert read_tree(tmp_path) == {"report.html": b"notes"}


def test_full_disk_leaves_no_file_or_directory(tmp_path):
    with pytest.raises(FileError, match="Cannot write"), limit_file_size(10):
        write_report(tmp_path / "new" / "report.html")
    assert read_tree(tmp_path) == {}


def test_replacement_follows_symbolic_link_and_keeps_mode(user_file):
    symbolic_link, hard_link = user_file.with_name("a.html"), user_file.with_name("b.html")
    symbolic_link.symlink_to(user_file)
    os.link(user_file, hard_link)
    user_file.chmod(0o640)
    expected_mode = user_file.stat().st_mode
    write_report(symbolic_link, force=True)
    assert symbolic_link.is_symlink()
    assert (user_file.read_text(), hard_link.read_text()) == (REPORT, "notes")
    assert user_file.stat().st_mode == expected_mode


def test_read_only_file_and_directory_are_refused_with_force(tmp_path, user_file):
    user_file.chmod(stat.S_IREAD)
    for path, cause in (
        (user_file, "read-only"),
        (tmp_path, "is a directory"),
        (user_file / "report.html", "is not a directory"),
        (tmp_path / ("x" * 300), "Cannot write"),
    ):
        with pytest.raises(FileError, match=cause):
            write_report(path, force=True)
