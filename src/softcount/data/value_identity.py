"""Which cells of a table's column are variants of one value."""

import re
import unicodedata
from collections.abc import Hashable, Sequence

_INTEGER = re.compile(r"[+-]?[0-9]{1,18}")
_BOOLEANS = {"true": True, "false": False}
# Mendelian notation, in which case distinguishes alleles: Aa, R/r, AaBb, aB.
_MENDELIAN_GENOTYPE = re.compile(r"(?:([a-z])[/|]?\1 ?)+", re.IGNORECASE)
_MENDELIAN_HAPLOTYPE = re.compile(r"[a-z][A-Z]")
_INITIALS = ({"m", "f"}, {"y", "n"}, {"t", "f"})


def get_value_keys(values: Sequence[Hashable]) -> list[Hashable]:
    """Return a key for each of the distinct `values` of a column, equal for variants of one value.

    `TRUE` is `True`, `08` is `8`, and `male` is `Male`. Decimal text is compared as text, so `1.1`
    is not `1.10`. Case is significant in a column of genotypes or of single letters, other than
    initials such as M and F, and in mixed-case text such as `aB3x`.
    """
    texts = [value.strip() for value in values if isinstance(value, str)]
    if not texts:
        return list(values)
    should_fold = not _is_case_significant(texts)
    return [_get_text_key(v.strip(), should_fold) if isinstance(v, str) else v for v in values]


def merge_variants(
    values: Sequence[Hashable], counts: Sequence[float] | None = None
) -> list[Hashable]:
    """Replace each of the distinct `values` of a column with its canonical variant.

    That has the highest of `counts`, and then is the shortest and the first in sorted order, so it
    does not depend on the order of the rows.
    """
    keys = get_value_keys(values)
    if len(set(keys)) == len(keys):
        return list(values)

    def get_rank(index: int) -> tuple[float, int, str]:
        return 0 if counts is None else -counts[index], len(str(values[index])), repr(values[index])

    variants: dict[Hashable, Hashable] = {}
    for index in sorted(range(len(values)), key=get_rank):
        variants.setdefault(keys[index], values[index])
    return [variants[key] for key in keys]


def _is_case_significant(texts: list[str]) -> bool:
    if all(len(text) == 1 for text in texts):
        return not any(initials == set(map(str.lower, texts)) for initials in _INITIALS)
    genotype_count = sum(bool(_MENDELIAN_GENOTYPE.fullmatch(text)) for text in texts)
    return 2 * genotype_count > len(texts) or any(map(_MENDELIAN_HAPLOTYPE.fullmatch, texts))


def _get_text_key(text: str, should_fold: bool) -> Hashable:
    if _INTEGER.fullmatch(text):
        return int(text)
    text = unicodedata.normalize("NFKC", text).removesuffix(".")
    folded = text.casefold()
    if folded in _BOOLEANS:
        return _BOOLEANS[folded]
    has_regular_case = text[1:].islower() or text.isupper() or text.islower() or text.istitle()
    return folded if should_fold and has_regular_case else text
