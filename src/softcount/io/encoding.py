"""Decode text input, and reject input that is not text."""

import re
from dataclasses import replace
from itertools import islice

from softcount.core.errors import Option
from softcount.io.formats import IMAGE_FORMATS, match_signature
from softcount.io.source import Source

# With more candidates, such as cp1250, short Western European files are misread.
_CANDIDATE_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp1252", "cp1251", "cp1253", "cp1254", "cp932", "gb18030", "cp949"),
)
_HEAD_BYTES = 256
_MAX_SAMPLE_LINE_COUNT = 2000
# A digit directly after a high byte can be part of a GB18030 character.
_NUMBERS = re.compile(rb"(?<![\x80-\xff])[-+.,;\t 0-9]{4,}")
_JSON_OBJECT_START = re.compile(rb'\s*(\[\s*)?\{\s*"[^"]*"\s*:')


def convert_to_utf8(source: Source, encoding: str | None = None) -> Source:
    """Convert text to UTF-8 without a byte-order mark.

    Parameters
    ----------
    source : Source
        The text.
    encoding : str, optional
        Its encoding. By default, the result of `detect_encoding`.

    Returns
    -------
    Source
        `source` itself if it needs no conversion, or else a copy in memory.

    Raises
    ------
    DataError
        If the content cannot be decoded, or is an image, a model file or JSON.
    """
    if encoding is None:
        encoding = detect_encoding(source)
        if encoding == "ascii":
            return source  # A large file is not loaded into memory.
    raw_bytes = source.read_bytes()
    utf8_bytes = decode_text(source, raw_bytes, encoding).encode()
    return source if utf8_bytes == raw_bytes else replace(source, content=utf8_bytes)


def detect_encoding(source: Source) -> str:
    """Detect the encoding from the first block of `source` that is not ASCII text.

    Raises
    ------
    DataError
        If the content is not text, or is a model file or JSON.
    """
    _check_supported_content(source)
    blocks = (block for block in source.iter_blocks() if not block.isascii() or b"\0" in block)
    if (block := next(blocks, None)) is None:
        return "ascii"
    from chardet import detect  # Slow to import.

    if b"\0" not in block:  # Rows of numbers would outweigh the few letters of a header.
        lines = (line for line in block.splitlines() if not line.isascii())
        block = _NUMBERS.sub(b" ", b"\n".join(islice(lines, _MAX_SAMPLE_LINE_COUNT)))
    encoding = detect(block, include_encodings=_CANDIDATE_ENCODINGS, compat_names=False)["encoding"]
    if encoding is None:
        raise source.make_error(
            "this is not text. If it is, set ", Option("encoding"), ", for example to 'utf-16-le'."
        )
    return encoding


def decode_text(source: Source, raw_bytes: bytes, encoding: str) -> str:
    """Decode `raw_bytes`, which are part of `source`, and remove a byte-order mark."""
    try:
        text = raw_bytes.decode(encoding)
        if "\0" in text:
            raise UnicodeError("it contains NUL characters")
    except (UnicodeError, LookupError) as error:
        message = f"this is not text in the encoding {encoding} ({error}). Set "
        raise source.make_error(message, Option("encoding"), ".") from None
    return text.removeprefix("\N{BYTE ORDER MARK}")


def _check_supported_content(source: Source) -> None:
    """Raise an error that names the format if the content is recognizably not data in text."""
    head = source.read_bytes(_HEAD_BYTES)
    if match_signature(head) in IMAGE_FORMATS:
        raise source.make_error("this is an image, not a table or text. Images can be segmented.")
    if b'"format": "softcount model"' in head:
        raise source.make_error("this is a saved model, not data.")
    is_json_array = source.suffix == ".json" and head.lstrip().startswith(b"[")
    if is_json_array or _JSON_OBJECT_START.match(head):
        raise source.make_error("data are not read from JSON. Convert the file to CSV.")
