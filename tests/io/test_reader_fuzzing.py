"""Every reader returns a result or raises `DataError`, for any input.

The fuzz tests for tables and corpora are with the other tests of those readers.
"""

import io
import json
from contextlib import suppress

import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy import sparse

import softcount as sc
from softcount.core.errors import InputError
from softcount.io.matrices import read_matrix
from softcount.io.sequences.treebank import is_treebank
from softcount.io.source import Source
from tests.io.test_stored_models import RECORDS, TEST_DIRECTORY

pytestmark = pytest.mark.filterwarnings("ignore::softcount.FitWarning")
extended_hypothesis_settings = settings(max_examples=100)

RGBA = np.random.default_rng(0).integers(0, 256, (3, 4, 4), dtype=np.uint8)
WRITERS = {
    "a.png": lambda stream: Image.fromarray(RGBA).save(stream, "PNG"),
    "a.jpg": lambda stream: Image.fromarray(RGBA[..., :3]).save(stream, "JPEG"),
    "a.tif": lambda stream: tifffile.imwrite(stream, RGBA, photometric="rgb"),
    "a.npy": lambda stream: np.save(stream, RGBA[0]),
    "a.npz": lambda stream: sparse.save_npz(stream, sparse.csr_array(RGBA[0]), compressed=False),
    "a.csv": lambda stream: stream.write(b"1,2,3\n4,5.5,6\n7,,9\n"),
}
RULE_FRAGMENTS = [
    *"\n\r |'\"[]#\\SAé",
    "->",
    "\nS -> ",
    "\nA -> ",
    " 'a' ",
    " S ",
    " A ",
    "%start ",
]
RULE_FRAGMENTS += [" [0] ", " [0.5] ", " [1] ", 'json"', "\\ud800"]
TREE_FRAGMENTS = [*"\n\r\t ((()))aé=-", "(S ", "(NP-1 a)", "(-NONE- *)", "-LRB-", "\x1c", "\xa0"]


def join_fragments(fragments):
    return st.lists(st.sampled_from(fragments), max_size=20).map("".join)


@st.composite
def corrupt_content(draw, content, fragments):
    """Replace a few ranges of valid `content`, which exercises more code than random input."""
    for _ in range(draw(st.integers(1, 3))):
        start, fragment = draw(st.integers(0, len(content))), draw(fragments)
        removed_length = draw(st.sampled_from([len(fragment), len(fragment), 0, 1, len(content)]))
        content = content[:start] + fragment + content[start + removed_length :]
    return content


def make_corrupt_file(name):
    WRITERS[name](stream := io.BytesIO())
    return st.binary() | corrupt_content(stream.getvalue(), st.binary(max_size=2))


@extended_hypothesis_settings
@given(
    st.text()
    | join_fragments(RULE_FRAGMENTS)
    | corrupt_content(
        "S -> A S [0.5] | A [0.5]\nA -> 'a' | \"b\"\n", st.sampled_from(RULE_FRAGMENTS)
    )
)
def test_from_text_returns_grammar_or_raises_data_error(text):
    try:
        grammar = sc.PCFG.from_text(text)
    except sc.DataError:
        return
    assert sc.PCFG.from_text(grammar.to_text()).rules_ == grammar.rules_


@pytest.mark.parametrize("labelled", [True, False])
@extended_hypothesis_settings
@given(
    content=st.binary()
    | join_fragments(TREE_FRAGMENTS).map(str.encode)
    | corrupt_content("(S (NP-1 a) (VP b (-NONE- *)))\n", st.sampled_from(TREE_FRAGMENTS)).map(
        str.encode
    ),
    simplify=st.booleans(),
)
def test_read_trees_returns_trees_or_raises_data_error(labelled, content, simplify):
    try:
        is_treebank(io.BytesIO(content))
        trees = sc.read_trees(io.BytesIO(content), labelled=labelled, simplify=simplify)
    except sc.DataError:
        return
    assert [sc.Tree(tree).words for tree in trees] == [tree.words for tree in trees]


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.tif", "a.npy"])
@extended_hypothesis_settings
@given(data=st.data())
def test_read_image_returns_array_or_raises_data_error(name, data):
    try:
        image = sc.read_image(Source(name, data.draw(make_corrupt_file(name))))
    except sc.DataError:
        return
    assert isinstance(image, np.ndarray)


@pytest.mark.parametrize("name", ["a.npz", "a.npy", "a.csv"])
@extended_hypothesis_settings
@given(data=st.data())
def test_read_matrix_returns_matrix_or_raises_data_error(name, data):
    try:
        matrix = read_matrix(Source(name, data.draw(make_corrupt_file(name))))
    except sc.DataError:
        return
    assert sparse.issparse(matrix) or matrix.ndim >= 1


@given(
    name=st.sampled_from([record["model"] for record in RECORDS]),
    value=st.sampled_from([None, "x", [], {}, -1, 0, 1.5, True, [[1]], 10**400, float("nan")]),
    data=st.data(),
)
def test_edited_model_has_summary_or_raises_input_error(name, value, data, tmp_path_factory):
    sc.save(sc.load(TEST_DIRECTORY / name), path := tmp_path_factory.getbasetemp() / "edited.json")
    container = entry = document = json.loads(path.read_text())
    while (
        entry
        and isinstance(entry, dict | list)
        and (entry is document or data.draw(st.integers(0, 3)))
    ):
        keys = list(entry) if isinstance(entry, dict) else range(len(entry))
        container, key = entry, data.draw(st.sampled_from(keys))
        entry = container[key]
    container[key] = value
    path.write_text(json.dumps(document))
    with suppress(InputError):
        assert str(sc.load(path).summary())


@given(content=st.binary())
def test_load_rejects_random_bytes(content, tmp_path_factory):
    (path := tmp_path_factory.getbasetemp() / "noise.json").write_bytes(content)
    with pytest.raises(sc.DataError):
        sc.load(path)
