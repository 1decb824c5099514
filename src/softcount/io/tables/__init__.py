"""Readers and writers for tables.

Delimited text passes through four stages: `dialect` detects the separator, quoting, header and
footer; `parser` splits the rows with pandas; `column_types` infers the type of each column from all
partitions and files; and `delimited` assembles the frame. A worksheet is converted to CSV and then
takes the same path. Parquet and ``.npy`` files store their types, and are read directly.
"""
