import json

from hypothesis import given, settings
from hypothesis import strategies as st

from softcount.data.word_classes import ANY_WORD, WordClasses

FINNISH = ["on", "on", "talossa", "autossa", "kylässä", "koulussa", "Turku", "Oulu", "Pori", "12"]
CLASSES = WordClasses.from_tokens(FINNISH, min_class_size=3)


def test_suffix_classes_are_learned_from_corpus():
    assert CLASSES.get_symbol("on") == "on"
    assert CLASSES.get_symbol("talossa") == CLASSES.get_symbol("kaupassa") == "<a -ssa>"
    assert CLASSES.get_symbol("walking") == "<a ->"
    assert CLASSES.get_symbol("Tampere") == "<Aa ->"
    assert CLASSES.get_symbol("1999") == ANY_WORD


def test_from_tokens_accepts_counts():
    counts = {word: FINNISH.count(word) for word in reversed(FINNISH)}
    assert WordClasses.from_tokens(counts, min_class_size=3) == CLASSES


def test_root_class_exists_without_rare_words():
    assert WordClasses.from_tokens(["a", "a"]).symbols == ["a", ANY_WORD]


@settings(derandomize=True, deadline=None)
@given(st.text())
def test_every_string_has_symbol_after_json_round_trip(word):
    restored = WordClasses.from_state(json.loads(json.dumps(CLASSES.to_state())))
    assert restored.get_symbol(word) == CLASSES.get_symbol(word) in CLASSES.symbols
