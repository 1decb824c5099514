"""Data that are larger than memory: streamed on one machine, or distributed by Dask."""
