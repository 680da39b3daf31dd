import errno
import os
import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest
from file_trees import read_tree

from supermesh_core.storage import check_output_path, staging

KILLED_WRITER = """
import os, sys
from pathlib import Path
from supermesh_core.storage import write_atomically
with write_atomically(Path(sys.argv[1])) as temporary_path:
    temporary_path.write_text("partial")
    os._exit(0)
"""


def test_next_run_removes_only_abandoned_directories(tmp_path):
    (tmp_path / ".supermesh-settings").mkdir()
    with staging.create_staging_directory(tmp_path) as active_directory:
        subprocess.run([sys.executable, "-c", KILLED_WRITER, tmp_path / "a.vtu"], check=True)
        assert len(list(tmp_path.iterdir())) == 3
        check_output_path(tmp_path / "b.vtu")
        assert set(tmp_path.iterdir()) == {active_directory, tmp_path / ".supermesh-settings"}
    assert read_tree(tmp_path) == {".supermesh-settings": False}


def test_directory_of_another_host_is_removed_only_when_old(tmp_path):
    recent, old = (tmp_path / f".supermesh-{digit * 16}.tmp" for digit in "01")
    recent.mkdir()
    old.mkdir()
    os.utime(old, (0, 0))
    staging.remove_abandoned_directories(tmp_path)
    assert list(tmp_path.iterdir()) == [recent]


def test_directory_removed_before_locking_is_created_again(tmp_path, monkeypatch):
    acquire_lock, removed_directories = staging._acquire_lock, []

    def acquire_lock_after_removal(lock_file):
        if not removed_directories:
            removed_directories.extend(tmp_path.iterdir())
            shutil.rmtree(removed_directories[0], ignore_errors=True)
        acquire_lock(lock_file)

    monkeypatch.setattr(staging, "_acquire_lock", acquire_lock_after_removal)
    with staging.create_staging_directory(tmp_path) as directory:
        assert directory.is_dir()


@pytest.mark.parametrize("supports_locks", [True, False])
def test_active_directory_survives_with_windows_locks(tmp_path, monkeypatch, supports_locks):
    locked_inodes = set()

    def lock_region(descriptor, mode, byte_count):
        if not supports_locks:
            raise OSError(errno.EINVAL, "Invalid argument")
        if os.fstat(descriptor).st_ino in locked_inodes:
            raise PermissionError(errno.EACCES, "Permission denied")
        locked_inodes.add(os.fstat(descriptor).st_ino)

    monkeypatch.setitem(sys.modules, "msvcrt", SimpleNamespace(locking=lock_region, LK_NBLCK=2))
    monkeypatch.setattr(staging, "sys", SimpleNamespace(platform="win32"))
    with staging.create_staging_directory(tmp_path) as directory:
        staging.remove_abandoned_directories(tmp_path)
        assert directory.is_dir()
        assert len(locked_inodes) == supports_locks
    assert read_tree(tmp_path) == {}
