"""Results for a Dask frame can be assigned to it, and its columns can be arguments."""

import numpy as np
import pandas as pd
import pytest

import softcount as sc
from tests.scale.helpers import PLAIN_EM_SETTINGS, assert_same_fit, make_dask_frame, split_at

dd = pytest.importorskip("dask.dataframe")
pytest.importorskip("pyarrow")

HMM_PARAMS = {
    "start": [0.5, 0.5],
    "transitions": [[0.9, 0.1], [0.1, 0.9]],
    "means": [0.0, 1.0],
    "covariances": [1.0, 1.0],
}
SPLIT_INDICES = [30, 60, 61, 90, 120, 150, 170]


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(200, 5)), columns=list("xyuvw"))
    frame["label"] = np.where(frame["x"] > 0, "high", "low")
    frame["weight"] = rng.integers(1, 4, 200).astype(float)
    frame["group"] = np.repeat(np.arange(6), [10, 10, 85, 15, 35, 45])
    return frame


@pytest.fixture(params=["csv", "parquet"])
def frame(request, rows, tmp_path):
    """The index restarts in each partition, and Dask's optimizer merges those of Parquet."""
    for index, part in enumerate(split_at(rows, SPLIT_INDICES)):
        getattr(part, f"to_{request.param}")(tmp_path / f"{index}.{request.param}", index=False)
    return getattr(dd, f"read_{request.param}")(f"{tmp_path}/*.{request.param}")


def test_columns_are_arguments_and_results_are_assignable(rows, frame):
    def fit_model(data):
        model = sc.Mixture(2, n_init=1, **PLAIN_EM_SETTINGS)
        return model.fit(data[["x", "y"]], labels=data["label"], sample_weight=data["weight"])

    assert_same_fit(model := fit_model(frame), fit_model(rows))
    predicted = model.predict(frame[["x", "y"]])
    result = frame.assign(k=predicted).compute()
    assert result["k"].tolist() == model.predict(rows[["x", "y"]]).tolist()
    assert result["k"].dtype == predicted.dtype
    frame["known"] = model.predict(frame[["x", "y"]], labels=frame["label"])
    assert frame["known"].compute().tolist() == rows["label"].tolist()


def test_results_of_sequences_that_span_partitions_are_assignable(rows, frame):
    model = sc.HMM.from_params(HMM_PARAMS)
    expected = model.predict_proba(rows["x"], groups=rows["group"])[1].to_numpy()
    posteriors = model.predict_proba(frame["x"], groups=frame["group"])[1]
    np.testing.assert_allclose(posteriors.compute(), expected)
    np.testing.assert_allclose(posteriors.partitions[3].compute(), expected[61:90])
    result = frame.assign(posterior=posteriors).compute()
    np.testing.assert_allclose(result[["x", "posterior"]], np.c_[rows["x"], expected])


def test_imputed_partitions_have_declared_dtypes(rows):
    data = rows[["x"]].assign(count=(rows["y"] * 100).round().astype("Int64"))
    data.loc[5, "count"] = pd.NA
    imputed = sc.Mixture(1, "gaussian").fit(data).impute(make_dask_frame(data, [100]))
    assert imputed.dtypes["count"] == "Float64"
    for partition in imputed.partitions:
        assert partition.compute().dtypes.equals(imputed.dtypes)
