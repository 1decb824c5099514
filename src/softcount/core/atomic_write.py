"""Atomic replacement of files."""

import errno
import os
import secrets
import shutil
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TextIO

if sys.platform != "win32":
    import fcntl

_DESCRIPTOR_DIRECTORIES = (Path("/dev/fd"), Path("/proc/self/fd"))
_STANDARD_STREAMS = (Path("/dev/stdout"), Path("/dev/stderr"))
_TEMPORARY_NAME = ".softcount-{}.tmp"


@contextmanager
def open_atomic(path: str | os.PathLike[str]) -> Iterator[TextIO]:
    """Open a UTF-8 text file that replaces `path` if the block succeeds.

    After any failure an existing file is unchanged. Its permissions are preserved, and a symbolic
    link is followed. Devices and pipes cannot be replaced, so they are written directly.
    Temporary files that a killed process left in the same directory are removed.

    Parameters
    ----------
    path : str or path-like
        The file to write.

    Yields
    ------
    TextIO
        A stream that does not translate line endings. Bytes can be written to its ``buffer``.
    """
    path = Path(path)
    if _is_stream(path):
        # Append mode preserves the existing content of a redirected standard output.
        with path.open("a", encoding="utf-8", newline="") as stream:
            yield stream
        return

    target = Path(os.path.realpath(path))
    _remove_stale_files(target.parent)
    with _create_temporary_file(target, path) as temporary_path:
        with temporary_path.open("w", encoding="utf-8", newline="") as stream:
            if target.exists():
                shutil.copymode(target, temporary_path)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        temporary_path.replace(target)


def check_writable(path: str | os.PathLike[str]) -> None:
    """Raise the `OSError` that `open_atomic(path)` would raise, without changing any file."""
    path = Path(path)
    if path.is_dir():
        raise OSError(errno.EISDIR, os.strerror(errno.EISDIR), str(path))
    if not _is_stream(path):
        with _create_temporary_file(Path(os.path.realpath(path)), path):
            pass


@contextmanager
def _create_temporary_file(target: Path, reported_path: Path) -> Iterator[Path]:
    """Create a file beside `target`, which is locked during the block and removed afterwards."""
    with ExitStack() as stack:
        try:
            if target.exists():
                target.open("a").close()  # A rename alone would bypass read-only permissions.
            while True:
                path = target.with_name(_TEMPORARY_NAME.format(secrets.token_hex(8)))
                path.touch(exist_ok=False)
                stack.callback(path.unlink, missing_ok=True)
                with suppress(OSError):  # Without lock support, no process removes the file.
                    stack.enter_context(_lock_file(path, blocking=True))
                if path.exists():  # Another process may have removed it before it was locked.
                    break
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(reported_path)) from None
        yield path


def _remove_stale_files(directory: Path) -> None:
    """Remove the temporary files that are not locked, because their writer was killed."""
    for path in directory.glob(_TEMPORARY_NAME.format("[0-9a-f]" * 16)):
        with suppress(OSError), _lock_file(path, blocking=False):
            path.unlink()


@contextmanager
def _lock_file(path: Path, blocking: bool) -> Iterator[None]:
    """Hold an exclusive lock, which the operating system releases if the process is killed."""
    if sys.platform == "win32":  # There, a file that is open for writing cannot be removed.
        yield
        return
    with path.open("r+b") as stream:
        fcntl.flock(stream, fcntl.LOCK_EX | (0 if blocking else fcntl.LOCK_NB))
        yield


def _is_stream(path: Path) -> bool:
    if path in _STANDARD_STREAMS or path.parent in _DESCRIPTOR_DIRECTORIES:
        return True
    return path.exists() and not path.is_file()
