"""A spare state of one label must not model the unlabelled rows of another."""

import numpy as np
import pandas as pd
import pytest

import softcount as sc


def sample_recording(seed):
    rng = np.random.default_rng(seed)
    activity = np.repeat(rng.permutation(["sit", "stand", "walk"] * 2), 250)
    stride = np.sin(np.arange(len(activity)) / 4) * (activity == "walk")
    tilt = np.where(activity == "sit", 4.0, 9.5) + 2 * stride
    frame = pd.DataFrame({"tilt": rng.normal(tilt, 0.3), "spin": rng.normal(60 * stride, 5)})
    return frame.assign(activity=pd.Series(activity).mask(frame.index % 250 < 20))


def test_search_avoids_state_without_labelled_rows():
    model = sc.HMM(6, sc.StudentT("diag"), states_per_label=2, n_init=4)
    model.fit([sample_recording(0), sample_recording(1)], labels="activity")
    new = sample_recording(2)
    assert sc.accuracy(new["activity"], model.predict(new)).plain > 0.98


def test_component_without_labelled_rows_is_reported():
    X = np.repeat([0.0, 10.0, 20.0, 30.0], 50) + np.random.default_rng(0).normal(size=200)
    labels = np.repeat(["a", None, "b", "b"], 50)
    init = {"means": [[0.0], [10.0], [20.0], [30.0]]}
    with pytest.warns(sc.FitWarning, match="component 1 has almost no labelled rows"):
        sc.Mixture(4, "gaussian", components_per_label=2, init=init).fit(X, labels=labels)
