"""The exponential and the logarithm of a `Vector` of any width, for use in kernels."""

import math

from softcount.runtime.jit import inlined
from softcount.runtime.simd import (
    Vector,
    evaluate_polynomial,
    get_exponent,
    is_float32,
    keep_if_above,
    ldexp,
    rint,
)

# Below this, later products would be subnormal, which many processors handle very slowly.
_MIN_EXPONENT, _MIN_FLOAT32_EXPONENT = -600.0, -30.0
_LOG_2 = math.log(2.0)
_SQRT_2 = math.sqrt(2.0)
# 1 + x P(x), where P is the Chebyshev interpolant of (exp(x) - 1) / x for |x| up to log(2) / 2.
_EXP_SERIES = (
    1.0,
    1.0000000000000013,
    0.5000000000000001,
    0.16666666666615237,
    0.041666666666623824,
    0.008333333367516108,
    0.0013888888917367081,
    0.00019841190330031338,
    2.4801521057868204e-05,
    2.7632791582662333e-06,
    2.7620201591031547e-07,
)
_FLOAT32_EXP_SERIES = (
    1.0,
    1.00000001,
    0.500000001,
    0.166665053,
    0.041666465,
    0.00836914849,
    0.0013933641,
)
_ATANH_SERIES = tuple(2.0 / power for power in range(1, 20, 2))
_FLOAT32_ATANH_SERIES = _ATANH_SERIES[:4]


@inlined
def compute_exp(x: Vector) -> Vector:
    """exp of values that are at most 0, with a relative error under 6e-16 (1 + |x|).

    The result is 0 below -600, and for NaN. In float32, these limits are 2e-7 and -30.
    """
    power = rint(x * (1.0 / _LOG_2))
    if is_float32(x):
        series = evaluate_polynomial(_FLOAT32_EXP_SERIES, x - power * _LOG_2)
        return keep_if_above(ldexp(series, power), x, _MIN_FLOAT32_EXPONENT)
    series = evaluate_polynomial(_EXP_SERIES, x - power * _LOG_2)
    return keep_if_above(ldexp(series, power), x, _MIN_EXPONENT)


@inlined
def compute_log(x: Vector) -> Vector:
    """log of positive, normal values, with a relative error under 1e-15, or 4e-7 in float32."""
    power = get_exponent(x * _SQRT_2)
    mantissa = ldexp(x, 0.0 - power)
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    if is_float32(x):
        return power * _LOG_2 + ratio * evaluate_polynomial(_FLOAT32_ATANH_SERIES, ratio * ratio)
    return power * _LOG_2 + ratio * evaluate_polynomial(_ATANH_SERIES, ratio * ratio)
