"""Orthographic features of a word, which assume no language or script."""

from softcount.data.word_classes import get_shape

_MAX_PREFIX_LENGTH = 3
_MAX_SUFFIX_LENGTH = 4
_MAX_LENGTH = 8


def extract_word_features(word: str) -> list[str]:
    """Return the names of the distinct features of `word`. Model files store these names."""
    lowered, shape = word.lower(), get_shape(word)
    lengths = range(1, len(lowered) + 1)
    # A space separates the syllables of a word in some orthographies.
    parts = lowered.replace("-", " ").replace("_", " ").split()
    return [
        "bias",
        f"shape {shape}",
        f"length {shape[:1]} {min(len(word), _MAX_LENGTH)}",
        f"ending {shape[:1]} {lowered[-2:]}",
        *(f"prefix {lowered[:length]}" for length in lengths[:_MAX_PREFIX_LENGTH]),
        *(f"suffix {lowered[-length:]}" for length in lengths[:_MAX_SUFFIX_LENGTH]),
        *(f"character {character}" for character in dict.fromkeys(lowered)),
        *(f"part {part}" for part in dict.fromkeys(parts)),
        *([f"first {parts[0]}", f"last {parts[-1]}"] if parts else []),
    ]
