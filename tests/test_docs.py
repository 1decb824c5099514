"""The examples in the manual run and print the documented output, and its links resolve.

The Python blocks of a page share one namespace. A text block directly after an example is its
output. An example that saves ``NAME.png`` produces the page's picture ``images/NAME.png``.
``make docs-examples`` sets SOFTCOUNT_UPDATE_DOCS, which rewrites those outputs and pictures.
"""

import math
import os
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import softcount as sc
from softcount.cli.app import main

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SHOULD_UPDATE = bool(os.environ.get("SOFTCOUNT_UPDATE_DOCS"))

EXAMPLE = re.compile(r"^```(python|sh)\n(.*?)^```(?:\n\n```text\n(.*?)^```)?", re.M | re.S)
LINK = re.compile(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)")
PICTURE = re.compile(r"\]\(((?:docs/)?images/[^)]*)\)")
HEADING = re.compile(r"^#+ (.*)", re.M)
NUMBER = re.compile(r"(-?\d+(?:,\d{3})*(?:\.\d*)?(?:e[-+]?\d+)?)")
SEARCH_COUNT = re.compile(r"^ *(Iterations|Starts|Starts at the best) +[\d,]+$", re.M)
"""The lines of a summary that depend on rounding."""
TREEBANK_FILE = re.compile(r"en_ewt-ud-\w+\.conllu")


def read_prose(page):
    return EXAMPLE.sub("", page.read_text(encoding="utf-8"))


def run_command(command):
    try:
        main(shlex.split(command, comments=True)[1:])
    except SystemExit as exit_request:
        return exit_request.code or 0
    return 0


def run_example(language, code, namespace):
    if language == "python":
        exec(code, namespace)
        return
    for command in code.replace("\\\n", " ").splitlines():
        if command.startswith("softcount"):
            assert run_command(command) == 0, command


def numbers_match(actual, expected):
    """Integers are equal. Decimals agree within 0.05%, or two units of the last digit."""
    decimals = max(len(re.sub(r"^[^.]*\.?|e.*", "", text)) for text in (actual, expected))
    if not decimals:
        return float(actual.replace(",", "")) == float(expected.replace(",", ""))
    last_digit = 10.0 ** (int(expected.partition("e")[2] or 0) - decimals)
    values = [float(text.replace(",", "")) for text in (actual, expected)]
    return math.isclose(*values, rel_tol=5e-4, abs_tol=2.01 * last_digit)


def outputs_match(actual, expected):
    """Compare text without its whitespace, and numbers by `numbers_match`."""
    parts = [NUMBER.split(SEARCH_COUNT.sub(r"\1", text)) for text in (actual, expected)]
    texts = [["".join(text.split()) for text in each[::2]] for each in parts]
    return texts[0] == texts[1] and all(map(numbers_match, parts[0][1::2], parts[1][1::2]))


def update_page(page, text, outputs):
    """Replace the outputs that no longer match, and copy the pictures that the examples saved."""
    for span, printed in reversed(outputs.items()):
        lines = "".join(line.rstrip() + "\n" for line in printed.splitlines())
        text = text[: span[0]] + lines + text[span[1] :]
    page.write_text(text, encoding="utf-8")
    for path in map(Path, PICTURE.findall(text)):
        if Path(path.name).exists():
            picture = Image.open(path.name).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE)
            picture.save(page.parent / path, optimize=True)


@pytest.mark.filterwarnings("ignore::softcount.FitWarning")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, examples, tmp_path, monkeypatch, capsys, request):
    shutil.copytree(examples, tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    text, namespace, outdated_outputs = page.read_text("utf-8"), {"__name__": "__main__"}, {}
    # The context managers undo what a page sets, and ignore the width of the terminal.
    with np.printoptions(), pd.option_context("display.width", 100, "display.max_columns", 20):
        for example in EXAMPLE.finditer(text):
            language, code, expected = example.groups()
            for name in TREEBANK_FILE.findall(code):
                corpora = request.getfixturevalue("real_data") / "corpora"
                shutil.copyfile(corpora / "ud_english_ewt" / name, name)
            run_example(language, code, namespace)
            printed = capsys.readouterr().out
            if expected is not None and not outputs_match(printed, expected):
                assert SHOULD_UPDATE, (
                    f"{code}\nprinted\n\n{printed}\ninstead of\n\n{expected}\n"
                    f'If that is intended, run: make docs-examples ARGS="-k {page.name}"'
                )
                outdated_outputs[example.span(3)] = printed
    if SHOULD_UPDATE:
        update_page(page, text, outdated_outputs)


@pytest.mark.parametrize(
    ("actual", "expected", "should_match"),
    [
        ("mean  1,130.27  -0.000", "mean 1,130.26 0.001", True),
        ("  Iterations  19", "  Iterations  1,200", True),
        ("[0.36 0.64]", "[0.36 0.68]", False),
        ("size 2", "size 3", False),
        ("p 1.2e-05", "p 1.2e-03", False),
        ("converged 1.0", "saddle 1.0", False),
        ("1.0 2.0", "1.0", False),
    ],
)
def test_outputs_match_allows_only_rounding(actual, expected, should_match):
    assert outputs_match(actual, expected) == should_match


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_doc_links_resolve(page):
    for name, anchor in LINK.findall(read_prose(page)):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = [
                re.sub(r"[^\w -]", "", text) for text in HEADING.findall(read_prose(target))
            ]
            assert anchor in [text.lower().replace(" ", "-") for text in headings], name


def test_every_picture_comes_from_an_example():
    names = {"speed.png"}  # `python -m benchmarks.chart` draws it.
    for page in PAGES:
        text = page.read_text(encoding="utf-8")
        code = "".join(example[2] for example in EXAMPLE.finditer(text))
        names |= {Path(path).name for path in PICTURE.findall(text) if Path(path).name in code}
    assert {path.name for path in (ROOT / "docs/images").iterdir()} <= names


def test_api_page_has_every_public_name():
    page = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    assert set(sc.__all__) - set(re.findall(r"`(\w+)[`(]", page)) == set()
