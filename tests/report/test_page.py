import base64
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import softcount as sc
from softcount.models.drawing import Picture
from softcount.models.summary import Section, Summary


class Page(HTMLParser):
    """The tags of a report, the URLs that it loads, and its text nodes."""

    def __init__(self, report_path):
        super().__init__()
        self.tags, self.urls, self.text = set(), [], set()
        self.feed(report_path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.urls += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.text.add(data.strip())

    @property
    def drawn_text(self):
        images = (base64.b64decode(url.split(",")[1]) for url in self.urls)
        return {part.text for image in images for part in ElementTree.fromstring(image).iter()}


@pytest.fixture
def report_path(tmp_path):
    return tmp_path / "report.html"


@pytest.fixture(scope="module")
def faithful_data(examples):
    return sc.read_table(examples / "faithful.csv")


def test_report_has_fit_and_notes_without_external_resources(faithful_data, report_path):
    with pytest.warns(sc.FitWarning):
        model = sc.Mixture(2, n_init=1, max_iter=1).fit(faithful_data)
    sc.write_report(model, faithful_data, report_path)
    page = Page(report_path)
    assert {f"{model.log_likelihood_:,.2f}", "waiting", "Convergence"} <= page.text
    assert model.result_.notes[0] in page.text
    # The model, its residuals and the search.
    assert [url[:11] for url in page.urls] == ["data:image/"] * 3


def test_report_compares_sizes_for_selection_and_best_model(faithful_data, report_path):
    selection = sc.select(sc.Mixture(n_init=2), faithful_data, sizes=range(1, 4))
    for subject in (selection, selection.best):
        sc.write_report(subject, faithful_data, report_path)
        assert {f"{bic:,.1f}" for bic in selection.table["bic"]} <= Page(report_path).text
        assert "BIC" in Page(report_path).drawn_text


def test_report_shows_error_of_failed_size(report_path):
    values = np.random.default_rng(0).normal(size=20)
    selection = sc.select(sc.Mixture(n_init=1), values, sizes=[1, 30], criterion="heldout")
    sc.write_report(selection, values, report_path)
    assert {selection.table.loc[30, "problem"], "held-out"} <= Page(report_path).text


def test_report_escapes_user_text(report_path):
    names = ["<script>", "[bold]", "$x^$", "_x", "=1+1", "重量", "{{ 7 * 7 }}"]
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(140, 7)), columns=names).assign(label=names * 20)
    model = sc.Mixture(7).fit(frame, labels="label")
    sc.write_report(model, frame, report_path, labels="label")
    page = Page(report_path)
    assert "script" not in page.tags
    assert set(names) <= page.text & page.drawn_text


@pytest.mark.parametrize(("shape", "estimator"), [((1000, 100), sc.Mixture), ((10**6, 4), sc.HMM)])
def test_report_is_small_for_wide_and_long_data(shape, estimator, report_path):
    values = np.random.default_rng(0).normal(size=shape)
    model = estimator(2, sc.Gaussian("diag"), n_init=1, max_iter=2, tol=0).fit(values[:1000])
    sc.write_report(model, values, report_path)
    assert report_path.stat().st_size < 5_000_000


@pytest.mark.parametrize("family", ["student_t", "gamma", "poisson", "multinomial"])
@pytest.mark.parametrize("n_columns", [1, 2, 30])
def test_report_describes_and_draws_every_family(family, n_columns, report_path):
    rng = np.random.default_rng(0)
    rates = rng.uniform(5, 50, (2, n_columns + (family == "multinomial")))
    values = rng.poisson(np.repeat(rates, 100, axis=0)) + 1
    values = sparse.csr_array(values) if family == "multinomial" else values
    sc.write_report(sc.Mixture(2, family, n_init=1).fit(values), values, report_path)
    page = Page(report_path)
    assert {"Parameters", "Most telling values of counts"} & page.text
    assert len(page.urls) >= 2


def test_report_accepts_any_object_with_summary_and_pictures(report_path):
    class Grammar:
        def summary(self):
            rules = pd.DataFrame({"probability": [0.25]}, ["S -> A B"])
            return Summary("A grammar", {}, [Section("rules", "Rules", rules)])

        def pictures(self, X):
            return [Picture("Tree", "", 1.0, lambda figure: figure.text(0, 0, X))]

    sc.write_report(Grammar(), "a sentence", report_path)
    assert {"A grammar", "S -> A B", "0.250", "Tree"} <= Page(report_path).text
    assert "a sentence" in Page(report_path).drawn_text


def test_report_is_reproducible_and_preserved_on_failure(faithful_data, report_path):
    model = sc.Mixture(2, n_init=1).fit(faithful_data)
    sc.write_report(model, faithful_data, report_path)
    first = report_path.read_bytes()
    sc.write_report(model, faithful_data, report_path)
    with pytest.raises(sc.DataError, match="no column 'waiting'"):
        sc.write_report(model, faithful_data[["eruptions"]], report_path)
    with pytest.raises(TypeError, match="not DataFrame"):
        sc.write_report(faithful_data, model, report_path)
    assert report_path.read_bytes() == first
    assert list(report_path.parent.iterdir()) == [report_path]
