import numpy as np
import pandas as pd
import pytest

from softcount.models.pcfg import training_data
from softcount.partitioned import table_sample


@pytest.fixture
def small_samples(monkeypatch):
    """Limit the samples to fewer rows than the test data have, in this process only."""
    monkeypatch.setattr(table_sample, "MAX_SAMPLE_ROWS", 150)
    monkeypatch.setattr(training_data, "SAMPLE_WORD_COUNT", 60)


@pytest.fixture(scope="session")
def visits():
    """Two clusters in 30 sequences of 20 rows, with missing values. Only the last row is green."""
    rng = np.random.default_rng(0)
    group = np.repeat(rng.integers(2, size=120), 5)
    frame = pd.DataFrame(rng.normal(size=(600, 2)) + 3 * group[:, None], columns=["a", "b"])
    frame.loc[rng.random(600) < 0.05, "b"] = np.nan
    frame["colour"] = np.where(rng.random(600) < 0.2 + 0.6 * group, "red", "blue")
    frame.loc[599, "colour"] = "green"
    return frame.assign(visitor=np.repeat([f"v{n}" for n in range(30)], 20))
