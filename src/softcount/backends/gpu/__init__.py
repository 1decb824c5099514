"""The GPU back end. Every module but `backend` imports PyTorch and Triton.

Rows are processed in batches of bounded size. Per-row arrays have the shape (n_rows, n_runs,
n_states), so one pass evaluates several sets of parameters. No kernel uses atomic operations:
programs write partial sums that are added in a fixed order, so a rerun gives the same bits.
"""
