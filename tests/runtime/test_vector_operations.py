"""The vector functions, the matrix products and the parallel reduction of `runtime`."""

import operator

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose

from softcount.runtime.matmul import add_products, multiply_tile
from softcount.runtime.simd import BLOCK, get_register_layout, load, store
from softcount.runtime.threads import map_and_reduce, use_threads
from softcount.runtime.vector_math import compute_exp, compute_log


@numba.njit
def apply_exp_and_log(exponents, arguments):
    for first in range(0, len(exponents), BLOCK):
        store(exponents, (first,), compute_exp(load(exponents, (first,), BLOCK)))
        store(arguments, (first,), compute_log(load(arguments, (first,), BLOCK)))


def test_vector_exp_and_log_equal_numpy():
    exponents = np.append(-np.geomspace(1e-9, 599, 796), [0.0, -601.0, -np.inf, np.nan])
    arguments = np.append(np.geomspace(1e-300, 1e300, 400), np.linspace(1, 3, 400))
    actual_exp, actual_log = exponents.copy(), arguments.copy()
    apply_exp_and_log(actual_exp, actual_log)
    relative_errors = np.abs(actual_exp[:-3] / np.exp(exponents[:-3]) - 1)
    assert (relative_errors <= 6e-16 * (1 - exponents[:-3])).all()
    assert actual_exp[-3:].tolist() == [0.0, 0.0, 0.0]
    assert_allclose(actual_log, np.log(arguments), rtol=1e-15)


def test_float32_exp_and_log_equal_numpy():
    exponents = np.append(-np.geomspace(1e-9, 29, 397), [0, -31, np.nan]).astype(np.float32)
    arguments = np.append(np.geomspace(1e-30, 1e30, 200), np.linspace(1, 3, 200)).astype(np.float32)
    actual_exp, actual_log = exponents.copy(), arguments.copy()
    apply_exp_and_log(actual_exp, actual_log)
    relative_errors = np.abs(actual_exp[:-2] / np.exp(exponents[:-2], dtype=float) - 1)
    assert (relative_errors <= 2e-7 * (1 - exponents[:-2])).all()
    assert actual_exp[-2:].tolist() == [0.0, 0.0]
    assert_allclose(actual_log, np.log(arguments, dtype=float), rtol=4e-7)


@pytest.mark.parametrize("row_count", [1, 2, 3, 5, 8])
@pytest.mark.parametrize("feature_count", [1, 4, 7])
def test_tile_products_equal_numpy(row_count, feature_count):
    rng = np.random.default_rng(0)
    coefficients, tile = rng.random((row_count, feature_count)), rng.random((feature_count, 544))
    product, sums = np.empty((row_count, 544)), np.ones((row_count, feature_count))
    multiply_tile(coefficients, tile, product)
    add_products(product, tile, sums)
    assert_allclose(product, coefficients @ tile, rtol=1e-14)
    assert_allclose(sums, 1 + product @ tile.T, rtol=1e-13)


@pytest.mark.parametrize(
    ("triple", "features", "expected"),
    [
        ("x86_64-unknown-linux-gnu", "+avx,+avx2,+avx512f", (8, 32)),
        ("x86_64-unknown-linux-gnu", "+avx,+avx2,-avx512f", (4, 16)),
        ("x86_64-pc-windows-msvc", "", (2, 16)),
        ("arm64-apple-darwin", "+neon", (2, 32)),
    ],
)
def test_register_layout_follows_target(triple, features, expected):
    assert get_register_layout(triple, features) == expected


@pytest.mark.parametrize("item_count", [1, 2, 5, 7, 64])
def test_reduction_tree_is_independent_of_thread_count(item_count):
    def make_pair(left, right):
        return left, right

    items = range(item_count)
    expected_tree = map_and_reduce(int, make_pair, items)
    with use_threads(4):
        assert map_and_reduce(int, make_pair, items) == expected_tree
        assert map_and_reduce(lambda item: [item], operator.add, items) == list(items)
