import io
import subprocess
import sys
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import softcount as sc
from softcount.models.mixture.plots import compute_coin_log_likelihoods, em_path

NAMES = ["<script>", "[bold]", "$x^$", "_x", "=1+1"]
CHAIN = {"start": [0.5, 0.5], "transitions": [[0.9, 0.1], [0.2, 0.8]]}


def get_drawn_text(figure):
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(image := io.StringIO(), format="svg")
    return {element.text for element in ElementTree.fromstring(image.getvalue()).iter()}


def make_figures(model, X=None, **fit_params):
    return {picture.title: picture.figure() for picture in model.pictures(X, **fit_params)}


def test_scatter_plot_has_component_colours_and_two_sigma_ellipses(examples):
    frame = sc.read_table(examples / "faithful.csv")
    model = sc.Mixture(2, n_init=1).fit(frame)
    (axes,) = model.plot(frame[["waiting", "eruptions"]]).axes
    points = axes.collections[0]
    components = model.predict(np.asarray(points.get_offsets()))
    assert len(components) == len(frame)
    for k, line in enumerate(axes.lines):
        offsets = line.get_xydata() - model.means_[k]
        np.testing.assert_allclose(
            np.vecdot(offsets @ np.linalg.inv(model.covariances_[k]), offsets), 4
        )
        assert (points.get_facecolors()[components == k, :3] == line.get_color()[:3]).all()


@pytest.mark.parametrize(
    ("params", "densities"),
    [
        ({"rates": [[2], [9]]}, lambda x: stats.poisson.pmf(x, [[2], [9]])),
        (
            {"means": [[2], [9]], "covariances": [[[1]], [[4]]]},
            lambda x: stats.norm.pdf(x, [[2], [9]], [[1], [2]]),
        ),
    ],
)
@pytest.mark.parametrize("values", [None, [0, 1, np.nan, 2, 8, 9, 12]])
def test_single_column_plot_shows_mixture_density(params, densities, values):
    (axes,) = sc.Mixture.from_params({"weights": [0.3, 0.7], **params}).plot(values).axes
    x, y = axes.lines[-1].get_data()
    np.testing.assert_allclose(y, [0.3, 0.7] @ densities(x), rtol=1e-9)
    area = sum(bar.get_width() * bar.get_height() for bar in axes.patches)
    assert area == pytest.approx(0 if values is None else 1)


def test_histogram_excludes_and_counts_outlier():
    values = np.append(np.random.default_rng(0).normal(size=300), 1e6)
    params = {"weights": [1], "means": [[0]], "covariances": [[[1]]]}
    figure = sc.Mixture.from_params(params).plot(values)
    assert figure.axes[0].get_xlim()[1] < 5
    assert "1 off the scale" in get_drawn_text(figure)


def test_scatter_plot_selects_informative_columns():
    means = np.zeros((2, 20_000))
    means[1, [3, 17, 50, 83]] = 40
    params = {"weights": [0.5, 0.5], "means": means, "covariances": np.ones((2, 20_000))}
    figure = make_figures(sc.Mixture.from_params(params, sc.Gaussian("diag")))["The components"]
    labels = {label for axes in figure.axes for label in (axes.get_xlabel(), axes.get_ylabel())}
    assert labels == {"column 3", "column 17", "column 50", "column 83"}


def test_category_bars_equal_probabilities():
    table = np.array([[0.1, 0.2, 0.7], [0.5, 0.5, 0.0]])
    (axes,) = sc.Mixture.from_params({"weights": [0.5, 0.5], "probabilities": table}).plot().axes
    np.testing.assert_allclose([bar.get_height() for bar in axes.patches], table.ravel())


@pytest.mark.parametrize("estimator", [sc.Mixture, sc.HMM])
def test_plot_escapes_user_text(estimator):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(100, 3)), columns=["$x^$", "_x", r"\$a$"])
    frame["$y^$"] = rng.choice(NAMES, 100)
    labels = [f"{name}!" for name in NAMES] * 20
    figure = estimator(5).fit(frame, labels=labels).plot(frame)
    assert {*NAMES, *labels, *frame.columns} <= get_drawn_text(figure)


def test_timeline_uses_datetime_index():
    dates = pd.date_range("2020-01-01", periods=6, tz="UTC")
    model = sc.HMM.from_params(CHAIN | {"rates": [[1], [30]]})
    figures = make_figures(model, pd.Series([0, 1, 29, 33, 2, 1], dates))
    series = figures["States over time"].axes[0]
    assert list(series.lines[0].get_xdata()) == list(dates.tz_localize(None))
    colours = series.collections[0].get_facecolors()
    assert (colours != colours[0]).any(axis=1).tolist() == [0, 0, 1, 1, 0, 0]
    matrix = figures["Transition matrix"].axes[0].images[0].get_array()
    np.testing.assert_allclose(matrix, CHAIN["transitions"])


def test_timeline_downsampling_preserves_extremes():
    values = np.ones(50_000)
    values[31_234] = 70
    model = sc.HMM.from_params(CHAIN | {"rates": [[1], [30]]})
    ranges = make_figures(model, values)["States over time"].axes[0].collections[0].get_segments()
    assert len(ranges) <= 1000
    assert np.max(ranges, axis=(0, 1))[1] == 70


def test_sequence_plot_has_row_for_each_interleaved_group():
    frame = pd.DataFrame({"id": list("ababa"), "n": [0, 30, 1, 30, 30]})
    model = sc.HMM.from_params(CHAIN | {"rates": [[1], [30]]})
    (axes,) = make_figures(model, frame, groups="id")["States by sequence"].axes
    (a, b), white = axes.images[0].get_array().tolist(), [1.0] * 4
    assert [label.get_text() for label in axes.get_yticklabels()] == ["a", "b"]
    assert a[0] == a[1] != a[2] == b[0] == b[1] != b[2] == white


@pytest.mark.parametrize("n_levels", [3, 40])
@pytest.mark.parametrize("lengths", [[1], [900], [3, 0, 20]])
def test_sequence_plot_shows_symbol_names(n_levels, lengths):
    rng, levels = np.random.default_rng(0), [f"${v}^$" for v in range(n_levels)]
    params = CHAIN | {"probabilities": rng.dirichlet(np.ones(n_levels), 2)}
    sequences = [rng.choice(levels, length).tolist() for length in lengths]
    figure = sc.HMM.from_params(params, sc.Categorical(levels)).plot(sequences)
    assert {sequences[0][0], "Transition matrix"} <= get_drawn_text(figure)


def test_em_path_draws_trace_over_likelihood():
    steps = [([0.3, 0.7], [0.3, 0.6]), ([0.4, 0.6], [0.1, 0.8]), ([0.5, 0.5], [0.0, 1.0])]
    trace = [{"weights": np.array(w), "probabilities": np.array(p)[:, None]} for w, p in steps]
    path = em_path(trace, [3, 0, 3, 0], 3).axes[0].lines[0].get_xydata()
    np.testing.assert_array_equal(path, [p for _, p in steps])
    surface = compute_coin_log_likelihoods(
        np.array([0.3, 0.6]), trace[0]["weights"], [3, 0, 3, 0], 3
    )
    expected = (0.3 * 0.3**3 + 0.7 * 0.6**3) * (0.3 * 0.7**3 + 0.7 * 0.4**3)
    assert surface[1, 0] == pytest.approx(2 * np.log(expected))
    with pytest.raises(sc.DataError, match="two coins"):
        em_path([], [3], 3)


def test_matplotlib_is_imported_lazily_without_pyplot():
    program = """
import sys, softcount as sc
model = sc.Mixture.from_params({"weights": [0.5, 0.5], "probabilities": [[0.1, 0.9], [0.6, 0.4]]})
str(model.summary())
assert "matplotlib" not in sys.modules
assert model.plot()._repr_png_()[1:4] == b"PNG"
assert "matplotlib.pyplot" not in sys.modules
"""
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0
