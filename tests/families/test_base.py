import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import softcount as sc
from softcount.data.column_statistics import TableStatistics
from softcount.data.stored_statistics import StoredStatistics
from softcount.data.table import to_table
from softcount.families.product import ProductEmission

COUNTS = np.random.default_rng(0).integers(1, 9, size=(60, 3)).astype(float)
COUNTS[::7, 1] = np.nan
CASES = [
    *((sc.Gaussian(name), COUNTS) for name in ("full", "diag", "tied", "spherical")),
    (sc.StudentT(), COUNTS),
    (sc.Gamma(), COUNTS),
    (sc.Poisson(), COUNTS),
    (sc.Binomial(9), COUNTS),
    (sc.Multinomial(), COUNTS),
    (sc.Categorical(), COUNTS - 1),
    (sc.Words(), ["one", "two", None, "Two", "three"] * 4),
]
for_each_family = pytest.mark.parametrize(
    ("family", "data"), CASES, ids=[repr(c[0]) for c in CASES]
)


def to_dense(rows):
    return rows.toarray() if sparse.issparse(rows) else rows


@for_each_family
def test_bind_does_not_modify_family(family, data):
    settings = dict(vars(family))
    assert family.bind(TableStatistics(to_table(data))) is not family
    assert vars(family) == settings


@for_each_family
def test_cached_and_restored_encodings_equal_direct_encoding(family, data):
    statistics = TableStatistics(to_table(data))
    emission = ProductEmission.from_statistics(family, statistics)
    (expected,) = emission.encode(statistics.table)
    restored = ProductEmission.from_state(emission.to_state())
    for source in (statistics, statistics):  # The first call may consume a cache.
        assert_array_equal(to_dense(*emission.encode(source)), to_dense(expected))
    assert_array_equal(to_dense(*restored.encode(statistics.table)), to_dense(expected))


@pytest.mark.filterwarnings("ignore::softcount.FitWarning")
@pytest.mark.parametrize(
    "family", [c[0] for c in CASES if c[0].name not in ("student_t", "words")], ids=repr
)
def test_moments_match_samples(family):
    model = sc.Mixture(2, family, n_init=1, max_iter=3).fit(COUNTS - (family.name == "categorical"))
    (bound,) = model.families_.values()
    moments = bound.get_moments(model.params_)
    samples = np.array(bound.sample(model.params_, np.ones(40_000, int), np.random.default_rng(0)))
    assert_allclose(samples.mean(axis=1), moments.means[1], rtol=0.03)
    assert_allclose(samples.var(axis=1), moments.variances[1], rtol=0.05)


@pytest.mark.parametrize(
    ("family", "state", "message"),
    [
        (sc.Gaussian(), {}, "missing the key 'scale'"),
        (sc.Gaussian(), {"scale": [1.0, 2.0]}, "a number for each column"),
        (sc.Gamma(), {"unit": [0.0]}, "must be positive"),
        (sc.Multinomial(), {"total": 0}, "total must be an integer"),
        (sc.Categorical(), {"levels": [["a", "a"]]}, "distinct"),
        (sc.Words(), {"levels": [["a"]], "priors": []}, "must include '<any word>'"),
        (sc.Words(), {"levels": [["<any word>"]], "priors": []}, "one entry"),
    ],
)
def test_bind_rejects_invalid_stored_state(family, state, message):
    with pytest.raises(sc.DataError, match=message):
        family.bind(StoredStatistics(["x"], state))


def test_categorical_accepts_empty_column_only_with_declared_categories():
    statistics = TableStatistics(to_table([np.nan]))
    assert sc.Categorical(range(3)).bind(statistics).levels_ == [[0, 1, 2]]
    with pytest.raises(sc.DataError, match="column 0 has no values"):
        sc.Categorical().bind(statistics)


@pytest.mark.parametrize("categories", [True, [], [1, 1], [[1], [2]], [[[1]]]])
def test_categorical_rejects_invalid_categories(categories):
    with pytest.raises(ValueError, match="categories must be distinct values"):
        sc.Categorical(categories).bind(TableStatistics(to_table([1])))
