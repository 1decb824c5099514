import os
import warnings
from pathlib import Path

import pytest
from hypothesis import settings

import softcount as sc

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")


@pytest.fixture
def ignore_fit_warnings():
    """Ignore FitWarning in a module that turns warnings into errors."""
    warnings.simplefilter("ignore", sc.FitWarning)


@pytest.fixture(scope="session")
def examples():
    return Path(__file__).parent.parent / "examples"


@pytest.fixture(scope="session")
def real_data():
    """The directory of data sets whose licences keep them out of the repository."""
    directory = os.environ.get("SOFTCOUNT_DATA")
    if not directory:
        pytest.skip("SOFTCOUNT_DATA does not name the directory of real data sets")
    return Path(directory)
