"""A kernel that is called through `call_lazily` is compiled when, and only if, it is reached."""

import numba
import numpy as np
import pytest

from softcount.runtime.intrinsics import call_lazily


@numba.njit
def add_value(out, value):
    out[0] += value


@numba.njit
def use_missing_attribute(out):
    out[0] = out.missing_attribute


@numba.njit(nogil=True)
def call_selected(out, selection):
    if selection == 1:
        call_lazily(add_value, out, 2.5)
    elif selection == 2:
        call_lazily(use_missing_attribute, out)


def test_callee_is_compiled_on_first_call_and_its_errors_propagate():
    out = np.zeros(1)
    call_selected(out, 0)
    assert not add_value.signatures
    call_selected(out, 1)
    call_selected(out, 1)
    assert out[0] == 5
    with pytest.raises(numba.TypingError, match="missing_attribute"):
        call_selected(out, 2)
