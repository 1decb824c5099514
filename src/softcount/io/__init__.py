"""Readers and writers for tables, sequences, images and model files."""
