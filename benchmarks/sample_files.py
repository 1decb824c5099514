"""Input files for the benchmarks of the command line and the readers."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

import softcount as sc

TAGS = ["ADJ", "ADP", "ADV", "AUX", "DET", "NOUN", "PRON", "PROPN", "PUNCT", "VERB"]
SENTENCE_LENGTH = 20


def write_core_files(directory: Path, size: int) -> None:
    """Write tables of `size` rows, a genome of 5 × `size` bases and `size` tagged words."""
    rng = np.random.default_rng(0)
    regime = np.cumsum(rng.random(size) < 0.05) % 3
    numbers = (rng.normal(50, 10, (size, 4)) + 30 * regime[:, None]).round(3)
    table = pd.DataFrame(numbers, columns=["length", "width", "depth", "mass"])
    sc.write_table(table, directory / "numbers.csv")
    sc.write_table(
        incomplete_table := table.mask(rng.random(table.shape) < 0.02), directory / "missing.csv"
    )
    sites = rng.choice(["north", "south", "east"], size)
    sc.write_table(
        incomplete_table.assign(visits=rng.poisson(20, size), site=sites), directory / "mixed.csv"
    )

    is_gc_rich = np.repeat(rng.random(size // 20 + 1) < 0.02, 100)[: 5 * size]
    is_gc = rng.random(5 * size) < np.where(is_gc_rich, 0.7, 0.4)
    bases = np.frombuffer(b"ATCG", np.uint8)[2 * is_gc + rng.integers(2, size=5 * size)]
    lines = (bases[start : start + 70].tobytes() for start in range(0, len(bases), 70))
    (directory / "genome.fasta").write_bytes(b"\n".join([b">genome", *lines, b""]))
    (directory / "words.conllu").write_text("".join(_generate_conllu(size, rng)))


def _generate_conllu(n_words: int, rng: np.random.Generator) -> Iterator[str]:
    shape = (max(1, n_words // SENTENCE_LENGTH), SENTENCE_LENGTH)
    tags = rng.geometric(0.5, shape).cumsum(axis=1) % len(TAGS)
    words = rng.zipf(1.3, shape) % 2000 * len(TAGS) + tags + (rng.random(shape) < 0.1)
    for number, sentence in enumerate(np.dstack([words, tags]).tolist(), start=1):
        yield f"# sent_id = {number}\n"
        for position, (word, tag) in enumerate(sentence, start=1):
            yield f"{position}\tw{word}\tw{word}\t{TAGS[tag]}\t_\t_\t{position - 1}\tdep\t_\t_\n"
        yield "\n"


def write_applied_files(directory: Path, size: int) -> None:
    """Write tables of `size` rows for the applied models, sentences, an image and a sinogram."""
    rng = np.random.default_rng(0)
    groups = rng.integers(size // 10 + 2, size=size)
    logits = rng.normal(size=(size, 1)) + np.linspace(-1, 1, 5)
    haplotypes = rng.random((2, size, 1)) < 0.3 + 0.2 * rng.random((2, size, 3))
    tables = {
        "responses": pd.DataFrame(1 * (rng.logistic(size=logits.shape) < logits)).add_prefix(
            "item"
        ),
        "blood": {"group": rng.choice(["A", "B", "AB", "O"], size, p=[0.4, 0.1, 0.05, 0.45])},
        "snps": pd.DataFrame(np.array(["AA", "AG", "GG"])[haplotypes.sum(0)]).add_prefix("rs"),
        "grouped": {"group": groups, "y": (np.sin(groups) + rng.normal(size=size)).round(3)},
    }
    for name, table in tables.items():
        sc.write_table(pd.DataFrame(table), directory / f"{name}.csv")

    (directory / "rules.cfg").write_text(
        "S -> NP VP\nNP -> 'she' | 'fish' | NP 'with' NP\nVP -> 'eats' NP | VP 'with' NP\n"
    )
    (directory / "text.txt").write_text(
        "".join(f"she eats{' fish with' * n} fish\n" for n in range(5))
    )
    disc = np.hypot(*np.mgrid[-32:32, -32:32]) < 20
    pixels = rng.normal(90 + 70 * disc, 20).clip(0, 255)
    Image.fromarray(pixels.astype(np.uint8)).save(directory / "disc.png")
    chords = 2 * np.sqrt(np.maximum(400 - np.arange(-32, 32) ** 2, 0))
    np.save(directory / "sinogram.npy", rng.poisson(chords[:, None], (64, 60)))
