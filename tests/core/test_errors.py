import pickle

import pytest

from softcount.core.errors import ArgumentError, DataError, FitWarning, Option, issue_warning
from softcount.core.validation import check_choice


def format_flag(option):
    return f"--{option.name}"


def test_message_renders_only_options_after_wrapping_and_pickling():
    inner = DataError("column 'header' is empty; set ", Option("header", False))
    error = pickle.loads(pickle.dumps(DataError("data.csv: ", inner.message)))
    assert str(error) == "data.csv: column 'header' is empty; set header=False"
    assert (
        error.message.format_options(format_flag)
        == "data.csv: column 'header' is empty; set --header"
    )


def test_argument_error_carries_parameter_name():
    with pytest.raises(ArgumentError, match="mode must be 'a', 'b' or 'c', not 'd'") as caught:
        check_choice("mode", "d", ("a", "b", "c"))
    assert caught.value.parameter == "mode"


def test_warning_carries_options_and_caller_location():
    with pytest.warns(FitWarning, match="raise max_iter") as caught:
        issue_warning("raise ", Option("max_iter"))
    assert caught[0].message.message.format_options(format_flag) == "raise --max_iter"
    assert caught[0].filename == __file__
