"""Write text to a file or to standard output."""

import os
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TypeAlias

from xopen import xopen

from softcount.core.atomic_write import open_atomic
from softcount.core.errors import DataError
from softcount.io.formats import COMPRESSION_SUFFIXES

Destination: TypeAlias = str | os.PathLike[str] | None
"""The path of an output file. None and ``"-"`` select standard output."""

_ARCHIVE_SUFFIXES = frozenset({".zip", ".7z", ".rar", ".tar", ".tgz", ".lz4", ".lzma", ".br"})
# All control characters except tab, LF and CRLF.
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]|\r(?!\n)")


def escape_controls(text: str) -> str:
    r"""Replace the characters that a terminal would interpret with escapes such as ``\x1b``."""
    return _CONTROL_CHARACTER.sub(lambda match: f"\\x{ord(match[0]):02x}", text)


def write_text(chunks: Iterable[str], destination: Destination) -> None:
    """Write text as UTF-8. Control characters are escaped if the destination is a terminal.

    Parameters
    ----------
    chunks : iterable of str
        The text, in order.
    destination : str, path-like or None
        A file is replaced atomically, and is compressed if its suffix is ``.gz``, ``.bz2``,
        ``.xz`` or ``.zst``. None and ``"-"`` select standard output.

    Raises
    ------
    DataError
        If the suffix names another archive format, such as ``.zip``.
    """
    if destination is None or destination == "-":
        _write_stdout(chunks)
        return
    if (suffix := Path(destination).suffix.lower()) in _ARCHIVE_SUFFIXES:
        raise DataError(f"{destination}: {suffix} cannot be written. Use .gz, .bz2, .xz or .zst.")
    with open_atomic(destination) as stream:
        if suffix in COMPRESSION_SUFFIXES:
            with xopen(stream.buffer, "wb", threads=0, format=suffix[1:]) as compressed_stream:
                compressed_stream.writelines(chunk.encode() for chunk in chunks)
        else:
            stream.writelines(map(escape_controls, chunks) if stream.isatty() else chunks)


def _write_stdout(chunks: Iterable[str]) -> None:
    if sys.stdout.isatty():
        chunks = map(escape_controls, chunks)
    buffer = getattr(sys.stdout, "buffer", None)
    if buffer is None:  # A notebook's stream accepts only text.
        sys.stdout.writelines(chunks)
        return
    # Writing bytes bypasses the locale's encoding and newline translation.
    sys.stdout.flush()
    buffer.writelines(chunk.encode() for chunk in chunks)
    buffer.flush()
