"""Benchmarks of softcount against peer libraries. Run ``python -m benchmarks --help``."""
