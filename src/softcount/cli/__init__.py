"""The `softcount` command line.

Each command is one module that parses its options, calls the library and prints. All of them load
at start-up, so they import the numerical libraries inside functions: `--help` needs none.
"""
