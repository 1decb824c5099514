"""The CPU back end: compiled SIMD kernels over tiles of rows, on a thread pool.

A *tile* is the rows of one kernel call; their count B is a multiple of the vector width `LANES`.
A *block* is the tiles of one task of the thread pool. Tile and block boundaries depend only on the
model and the data, and blocks are summed in order, so results do not depend on the thread count.
Shapes use K for states or components, D for columns and B for the rows of a tile.
"""
