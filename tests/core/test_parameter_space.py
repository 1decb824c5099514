import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from softcount.core import domains
from softcount.core.domains import COLUMN_AXIS, COMPONENT_AXIS
from softcount.core.parameter_space import ParameterSpace


@pytest.mark.parametrize(
    "domain_class",
    [
        domains.Real,
        domains.NonNegative,
        domains.LogPositive,
        domains.Probability,
        domains.Simplex,
        domains.Covariance,
    ],
)
def test_unflatten_inverts_flatten(domain_class):
    value = np.array([[0.7, 0.3], [0.3, 0.7]])
    space = ParameterSpace({"value": domain_class((2, 2), scale=3.0)}, {"value": value})
    assert_allclose(
        space.unflatten_params(space.flatten_params(space.initial_params))["value"], value
    )


def test_clip_applies_bounds():
    space = ParameterSpace({"value": domains.Positive((3,), lower_bound=1.0, upper_bound=2.0)})
    assert_array_equal(
        space.clip_to_bounds({"value": np.array([0.5, 1.5, 9.0])})["value"], [1, 1.5, 2]
    )


def test_reorder_permutes_only_component_axes():
    table = np.arange(6.0).reshape(2, 3)
    space = ParameterSpace(
        {
            "transitions": domains.Real((2, 3), axes=(COMPONENT_AXIS, COMPONENT_AXIS)),
            "shared": domains.Real((2, 3), axes=(COLUMN_AXIS, COLUMN_AXIS)),
        }
    )
    actual = space.reorder_components({"transitions": table, "shared": table}, np.array([1, 0]))
    assert_array_equal(actual["transitions"], [[4, 3, 5], [1, 0, 2]])
    assert_array_equal(actual["shared"], table)


def test_reorder_requires_named_axes():
    space = ParameterSpace({"means": domains.Real((2,))})
    with pytest.raises(ValueError, match="name every axis"):
        space.reorder_components({"means": np.zeros(2)}, np.array([1, 0]))
