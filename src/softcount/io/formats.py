"""File formats: their signatures, their suffixes and the optional dependencies that they need."""

from enum import Enum
from importlib.util import find_spec
from pathlib import Path


class BinaryFormat(Enum):
    """A binary file format. The value holds the signatures with which such a file can start."""

    COMPRESSED = (b"\x1f\x8b", b"BZh", b"\xfd7zXZ\0", b"\x28\xb5\x2f\xfd")
    SPREADSHEET = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
    PARQUET = (b"PAR1\x15",)
    NUMPY = (b"\x93NUMPY",)
    VCF = (b"##fileformat=VCF", b"BCF\x02")
    TIFF = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
    PNG = (b"\x89PNG",)
    JPEG = (b"\xff\xd8\xff",)
    NIFTI = (b"\x5c\x01\0\0", b"\0\0\x01\x5c", b"\x1c\x02\0\0", b"\0\0\x02\x1c")  # Header sizes.


MAX_SIGNATURE_BYTES = 16
IMAGE_FORMATS = frozenset(
    {BinaryFormat.TIFF, BinaryFormat.PNG, BinaryFormat.JPEG, BinaryFormat.NIFTI}
)
ARRAY_FORMATS = IMAGE_FORMATS | {BinaryFormat.NUMPY}
TYPED_TABLE_FORMATS = frozenset({BinaryFormat.PARQUET, BinaryFormat.NUMPY, BinaryFormat.VCF})
TABLE_FORMATS = TYPED_TABLE_FORMATS | {BinaryFormat.SPREADSHEET}

COMPRESSION_SUFFIXES = frozenset({".gz", ".bz2", ".xz", ".zst"})
PARQUET_SUFFIXES = frozenset({".parquet", ".pq"})
TABLE_SUFFIXES = frozenset({".csv", ".tsv", ".tab", ".xlsx", ".xls", ".ods", ".parquet", ".npy"})

# For each extra: the module that it installs, and the format that needs it.
_EXTRAS = {
    "excel": ("python_calamine", "Excel"),
    "images": ("tifffile", "TIFF"),
    "nifti": ("nibabel", "NIfTI"),
    "parquet": ("pyarrow", "Parquet"),
    "vcf": ("cyvcf2", "VCF"),
}


def match_signature(head: bytes) -> BinaryFormat | None:
    """Return the format of a file that starts with the bytes `head`, or None if it is unknown."""
    return next((format for format in BinaryFormat if head.startswith(format.value)), None)


def get_suffix(path: object) -> str:
    """Return the lower-case suffix of `path`, ignoring one such as ``.gz`` for compression."""
    name = Path(str(path).lower())
    return (Path(name.stem) if name.suffix in COMPRESSION_SUFFIXES else name).suffix


def require_extra(extra: str) -> None:
    """Raise an ImportError with the installation command if `extra` is not installed."""
    module, format_name = _EXTRAS[extra]
    if find_spec(module) is None:
        raise ImportError(
            f"{format_name} files require the optional dependency {module}. "
            f'In your clone of softcount, run: pip install ".[{extra}]"'
        )
