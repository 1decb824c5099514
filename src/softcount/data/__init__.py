"""In-memory input: tables, sequences, column roles and their encoded form."""
