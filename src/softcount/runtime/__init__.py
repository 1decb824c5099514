"""JIT compilation, buffers, SIMD operations and threads."""
