"""Input that can be read repeatedly: a file, a file object or standard input."""

import glob
import io
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import IO, Any, BinaryIO, TypeAlias

from xopen import xopen

from softcount.core.errors import DataError, Option, issue_warning
from softcount.io.formats import MAX_SIGNATURE_BYTES, BinaryFormat, get_suffix, match_signature

BLOCK_BYTES = 1 << 18
"""The size of one read when a file is scanned. A block fits in the CPU cache."""


@dataclass(frozen=True)
class Source:
    """Input that can be read more than once.

    Attributes
    ----------
    name : str
        The name of the input in messages.
    content : pathlib.Path or bytes
        A regular file, the directory of a Parquet dataset, or the content in memory.
    """

    name: str
    content: Path | bytes

    @property
    def suffix(self) -> str:
        """The lower-case suffix of `name`, ignoring one such as ``.gz`` for compression."""
        return get_suffix(self.name)

    @property
    def size(self) -> int:
        """The number of bytes."""
        return self.content.stat().st_size if isinstance(self.content, Path) else len(self.content)

    @property
    def is_directory(self) -> bool:
        """Whether `content` is a directory."""
        return isinstance(self.content, Path) and self.content.is_dir()

    def open_binary(self) -> BinaryIO:
        """Return a new binary stream, positioned at the first byte."""
        if isinstance(self.content, Path):
            return self.content.open("rb")
        return io.BytesIO(self.content)

    def open_text(self, offset: int = 0) -> io.TextIOWrapper:
        """Return a new UTF-8 text stream from byte `offset`. Newlines are not translated."""
        stream = self.open_binary()
        stream.seek(offset)
        return io.TextIOWrapper(stream, encoding="utf-8", newline="")

    def read_bytes(self, size: int = -1, offset: int = 0) -> bytes:
        """Return `size` bytes from byte `offset`, or all of them if `size` is negative."""
        with self.open_binary() as stream:
            stream.seek(offset)
            return stream.read(size)

    def iter_blocks(self, offset: int = 0) -> Iterator[bytes]:
        """Yield blocks of complete lines, from byte `offset`."""
        with self.open_binary() as stream:
            stream.seek(offset)
            while block := stream.read(BLOCK_BYTES):
                yield block + stream.readline()

    def iter_lines(self, offset: int = 0) -> Iterator[bytes]:
        """Yield the lines from byte `offset`, each with its LF, CRLF or CR."""
        for block in self.iter_blocks(offset):
            yield from block.splitlines(keepends=True)

    def detect_format(self) -> BinaryFormat | None:
        """Return the binary format of the content, or None if it has no known signature."""
        if self.is_directory:
            return BinaryFormat.PARQUET
        return match_signature(self.read_bytes(MAX_SIGNATURE_BYTES))

    def make_error(self, *parts: str | Option, line: int | None = None) -> DataError:
        """Return an error with the message `parts`, prefixed by `name` and the one-based `line`."""
        location = self.name if line is None else f"{self.name}, line {line}"
        return DataError(f"{location}: ", *parts)

    def issue_warning(self, *parts: str | Option) -> None:
        """Issue a `FitWarning` with the message `parts`, prefixed by `name`."""
        issue_warning(f"{self.name}: ", *parts)

    @contextmanager
    def translate_errors(self, format_description: str) -> Iterator[None]:
        """Convert any error that a library raises for damaged content to a `DataError`."""
        try:
            yield
        except DataError:
            raise
        except Exception as error:  # The libraries do not document what they raise.
            message = f"this cannot be read as {format_description} ({error})."
            raise self.make_error(message) from error


SourceLike: TypeAlias = str | os.PathLike[str] | IO[Any] | Source
Paths: TypeAlias = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


def open_source(source: SourceLike) -> Source:
    """Make input readable more than once, and decompress gzip, bzip2, xz and Zstandard.

    Parameters
    ----------
    source : str, path-like, file object or Source
        The input. ``"-"`` selects standard input. A `Source` is returned unchanged.

    Returns
    -------
    Source
        Every reader accepts it, so a pipe can be inspected first and read afterwards.

    Raises
    ------
    DataError
        If the input is compressed and damaged.
    """
    if isinstance(source, Source):
        return source
    if source == "-":
        return decompress_source(Source("standard input", _read_stdin_cached(sys.stdin.buffer)))
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        content = path if path.is_file() or path.is_dir() else path.read_bytes()
        return decompress_source(Source(str(source), content))
    name, data = str(getattr(source, "name", "input")), source.read()
    return decompress_source(Source(name, data.encode() if isinstance(data, str) else data))


def expand_paths(files: Paths) -> list[str]:
    """Expand glob patterns to file names. The name of an existing file is never a pattern.

    Parameters
    ----------
    files : str, path-like or iterable of these
        Paths and patterns.

    Returns
    -------
    list of str
        The file names, with the matches of each pattern sorted.

    Raises
    ------
    DataError
        If there are no files, a pattern has no match, or a file occurs twice.
    """
    names = []
    for name in map(str, [files] if isinstance(files, str | os.PathLike) else files):
        path = Path(name).expanduser()
        if path.exists() or glob.escape(name) == name:
            names.append(name)
        elif matches := sorted(glob.glob(str(path), recursive=True)):  # noqa: PTH207
            names += matches
        else:
            raise DataError(f"no file matches {name}")
    if not names:
        raise DataError("there are no files")
    real_paths = set()
    for name in names:
        if (real_path := os.path.realpath(name)) in real_paths:
            raise DataError(f"{name} is given twice")
        real_paths.add(real_path)
    return names


def decompress_source(source: Source) -> Source:
    """Return the decompressed content in memory, or `source` if it is not compressed."""
    if source.detect_format() is not BinaryFormat.COMPRESSED:
        return source
    # A stream without a name makes xopen select the format by its signature.
    with (
        source.translate_errors("gzip, bzip2, xz or Zstandard data"),
        xopen(io.BytesIO(source.read_bytes()), "rb", threads=0) as stream,
    ):
        return replace(source, content=stream.read())


@lru_cache(maxsize=1)
def _read_stdin_cached(stream: BinaryIO) -> bytes:
    """Read standard input once, so that several readers can use it."""
    return stream.read()
