"""One module for each suite. Each has `run_suite(options)`, which prints its tables."""
