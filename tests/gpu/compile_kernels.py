"""Compile each kernel for the H100, without a GPU, and print its shared memory in bytes.

This runs in a separate process, because kernels that were imported for the interpreter cannot be
compiled. Each launch is replaced by a compilation for the same arguments.
"""

import json
from functools import partial
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.runtime.jit import JITFunction

from softcount.backends.gpu import markov_kernels, product_kernels, softmax_kernels

SHARED_BYTES = {}
H100_DRIVER = SimpleNamespace(
    get_current_device=lambda: 0,
    get_current_stream=lambda device: 0,
    get_current_target=lambda: GPUTarget("cuda", 90, 32),
)


def compile_launch(kernel, *arguments, **keywords):
    compiled, name = kernel.warmup(*arguments, grid=(1,), **keywords), kernel.__name__
    SHARED_BYTES[name] = max(SHARED_BYTES.get(name, 0), compiled.metadata.shared)


def launch_kernels(size):
    rows, cells = torch.ones((2, size), dtype=torch.float64), torch.ones((2, 1, size)).double()
    factors, chunks = (
        torch.zeros((2, size), dtype=torch.int32),
        torch.zeros((2, 2), dtype=torch.int64),
    )
    for features, dtype in [
        (product_kernels.Features(rows), torch.float64),
        (product_kernels.Features(rows, rows[0], factors), torch.float64),
        (product_kernels.Features(rows, rows[0], factors), torch.float32),
    ]:
        product_kernels.multiply_features(features, torch.ones((size, size), dtype=dtype))
        product_kernels.sum_features(features, rows.to(dtype))
        softmax_kernels.apply_softmax(cells.to(dtype), rows, rows)
    for semiring in markov_kernels.Semiring:
        markov_kernels.propagate_messages(rows, cells, rows, chunks, semiring)
    markov_kernels.combine_messages(rows, cells, rows, chunks.to(torch.int8), rows)
    markov_kernels.trace_paths(chunks, rows, rows, chunks)


if __name__ == "__main__":
    triton.runtime.driver.set_active(H100_DRIVER)
    JITFunction.__getitem__ = lambda kernel, grid: partial(compile_launch, kernel)
    for size in (1, 64, 200):  # Triton specializes integers that are 1 or multiples of 16.
        launch_kernels(size)
    print(json.dumps(SHARED_BYTES))
