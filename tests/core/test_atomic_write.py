import os
import stat
import subprocess
import sys

import pytest

from softcount.core.atomic_write import open_atomic

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX files")


def write_file(path, text, error=None):
    with open_atomic(path) as stream:
        stream.write(text)
        if error:
            raise error


def test_open_atomic_writes_utf8_without_newline_translation(tmp_path):
    write_file(tmp_path / "out", "é\r\n\n")
    assert (tmp_path / "out").read_bytes() == b"\xc3\xa9\r\n\n"


def test_open_atomic_preserves_file_on_interrupt(tmp_path):
    path = tmp_path / "out"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt):
        write_file(path, "new", error=KeyboardInterrupt)
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


@posix_only
def test_open_atomic_follows_symlink_and_preserves_permissions(tmp_path):
    path, link = tmp_path / "out", tmp_path / "link"
    path.touch(mode=0o600)
    link.symlink_to(path)
    write_file(link, "new")
    assert link.is_symlink()
    assert path.read_text() == "new"
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_open_atomic_creates_file_with_default_permissions(tmp_path):
    (tmp_path / "reference").touch()
    write_file(tmp_path / "out", "new")
    assert (tmp_path / "out").stat().st_mode == (tmp_path / "reference").stat().st_mode


def test_open_atomic_reports_input_path_if_directory_is_missing(tmp_path):
    path = tmp_path / "absent" / "out"
    with pytest.raises(FileNotFoundError) as caught:
        write_file(path, "new")
    assert caught.value.filename == str(path)


@posix_only
def test_open_atomic_writes_null_device_directly():
    write_file(os.devnull, "new")
    assert stat.S_ISCHR(os.stat(os.devnull).st_mode)  # noqa: PTH116


@posix_only
def test_open_atomic_appends_to_redirected_stdout(tmp_path):
    program = (
        "from softcount.core.atomic_write import open_atomic\n"
        "with open_atomic('/dev/stdout') as stream: stream.write('new')"
    )
    path = tmp_path / "log"
    path.write_text("old ")
    with path.open("a") as log:
        subprocess.run([sys.executable, "-c", program], stdout=log, check=True)
    assert path.read_text() == "old new"


@posix_only
def test_open_atomic_removes_file_of_killed_writer_but_not_of_live_writer(tmp_path):
    script = (
        "import os, sys; from softcount.core.atomic_write import open_atomic\n"
        "with open_atomic(sys.argv[1]): os.kill(os.getpid(), 9)"
    )
    with open_atomic(tmp_path / "live") as stream:
        stream.write("live")
        subprocess.run([sys.executable, "-c", script, tmp_path / "killed"], check=False)
        assert len(list(tmp_path.iterdir())) == 2
        write_file(tmp_path / "next", "next")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {
        "live": "live",
        "next": "next",
    }
