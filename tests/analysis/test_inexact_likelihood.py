import numpy as np
import pytest

import softcount as sc

IMAGE = np.random.default_rng(0).normal(np.repeat([0.0, 4.0], 128)).reshape(16, 16)


def test_select_rejects_estimator_with_likelihood_bound():
    with pytest.raises(ValueError, match="exact likelihood"):
        sc.select(sc.Segmenter(), IMAGE)


def test_bootstrap_rejects_segmenter():
    with pytest.raises(ValueError, match="a fitted estimator with an exact likelihood"):
        sc.bootstrap(sc.Segmenter(n_init=1).fit(IMAGE), IMAGE)
