"""Readers and writers for corpora: plain and tagged text, CoNLL-U, FASTA and treebanks."""
