"""What the name of a column suggests about its role. The values must confirm it."""

import re
from collections.abc import Hashable
from functools import lru_cache
from typing import Literal, TypeAlias

NameHint: TypeAlias = Literal[
    "identifier", "code", "entity", "timestamp", "clock", "time", "quantity", "token", "none"
]
"""`entity` names what a row describes. `clock` is a bare time word; `time` may be a duration."""

TIME_HINTS = ("timestamp", "clock", "time")


def _to_word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


_WORD = re.compile(r"[A-Z]+(?![a-z])|[^\W\d_][^\W\d_A-Z]*")
_IDENTIFIER_NAME = re.compile(
    r"(?i:(^|[\W_])(id|uuid|guid|identifier|mrn)$|^id[\W_]|^row[\W_]?names?$)|[a-z](Id|ID)$"
    r"|^Unnamed: 0(\.\d)?$"
)
_CODE_WORDS = _to_word_set(
    "zip zipcode postcode postal postalcode plz pincode fips code phone telephone ssn isbn sku "
    "barcode"
)
_ADDRESS_QUALIFIERS = _to_word_set(
    "home work office mobile residence billing shipping mailing origin destination pickup dropoff"
)
_PREPOSITIONS = _to_word_set("of on in per by to from for")
_ENTITY_WORDS = _to_word_set(
    "index idx row rownum rowid line no nr num number serial seq seqn key obs observation record "
    "case subject subj participant respondent patient person student customer user account "
    "employee household series session animal specimen ticket invoice order pid uid "
    "userid caseid"
)
_TIMESTAMP_WORDS = _to_word_set("timestamp datetime date stamp ts unixtime utc dob datum fecha")
_CLOCK_WORDS = _to_word_set(
    "time clock elapsed epoch step timestep timepoint tick frame period wave visit trial year "
    "quarter month week day hour minute second sample zeit temps tiempo"
)
_SECONDS_BY_UNIT = {
    word: seconds
    for seconds, words in {
        1e-9: "ns nanos nanoseconds",
        1e-6: "us usec micros microseconds",
        1e-3: "ms msec millis milliseconds",
        1.0: "s sec secs second seconds",
        60.0: "min mins minute minutes",
        3600.0: "h hr hrs hour hours",
        86400.0: "day days",
    }.items()
    for word in words.split()
}
_TIME_WORDS = _to_word_set("t times yr years months weeks") | {
    unit for unit in _SECONDS_BY_UNIT if unit not in ("s", "h", "us", "min")
}
_QUANTITY_WORDS = _to_word_set(
    "dose dosage conc concentration amount quantity level count total size age weight mass height "
    "length width depth distance position altitude angle temperature temp pressure speed velocity "
    "force load voltage current power energy frequency wavelength volume price cost income score "
    "rate percent duration latency reaction response per mg kg ml mm cm km ppm"
)
_TOKEN_WORDS = _to_word_set("token tokens word words form lemma symbol char character allele")


@lru_cache(maxsize=1 << 12)
def split_name(name: Hashable) -> tuple[str, ...]:
    """Return the lower-case words of a name in any style: `zipCode` and `ZIP_CODE` are equal."""
    return tuple(word.lower() for word in _WORD.findall(name)) if isinstance(name, str) else ()


@lru_cache(maxsize=1 << 12)
def classify_name(name: Hashable) -> NameHint:
    """Return the role that a column's name suggests."""
    if isinstance(name, str) and _IDENTIFIER_NAME.search(name):
        return "identifier"
    if not (words := split_name(name)):
        return "none"
    # The last word is not the head noun of lines_of_code or time_on_phone.
    head_noun = words[-2] if len(words) > 1 and words[-1] in _ADDRESS_QUALIFIERS else words[-1]
    if head_noun in _CODE_WORDS and not _PREPOSITIONS.intersection(words[1:]):
        return "code"
    if words[-1] in _TIMESTAMP_WORDS or (len(words) > 1 and words[-1] == "at"):
        return "timestamp"
    if _QUANTITY_WORDS.intersection(words):
        return "quantity"
    if words[0] in _CLOCK_WORDS and all(word in _SECONDS_BY_UNIT for word in words[1:]):
        return "clock"
    if any(
        word in _CLOCK_WORDS or word in _TIME_WORDS or word in _TIMESTAMP_WORDS for word in words
    ):
        return "time"
    if words[-1] in _ENTITY_WORDS:
        return "entity"
    return "token" if words[-1] in _TOKEN_WORDS else "none"


def get_seconds_per_unit(name: Hashable) -> float | None:
    """Return the unit that ends the name of a time column, such as `time_ms`, in seconds."""
    words = split_name(name)
    return _SECONDS_BY_UNIT.get(words[-1]) if words else None
