"""The registry of conformance cases. A new estimator, or a new setting of one, adds an entry."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import product

import dask.array as da
import dask.bag as db
import dask.dataframe as dd
import numpy as np
import pandas as pd
from scipy import signal, sparse
from scipy.sparse.linalg import aslinearoperator
from scipy.special import logsumexp

import softcount as sc
from tests import oracles
from tests.conformance import covariate_cases
from tests.conformance.covariate_cases import COVARIATE_CASES
from tests.conformance.family_cases import FAMILY_CASES

SEQUENCE_LENGTH = 4


@dataclass
class Case:
    """An estimator with training data.

    `get_data(units)` returns the arguments of `fit` for the selected units, which are what one
    weight covers: rows, sequences or sentences. `unit_count` is 0 if the data cannot be divided.
    `output_methods` take the arguments of `fit`. `enumerate_first_units(params)` returns the
    arguments, log-likelihood and posteriors of a tiny input, computed independently.
    With `has_scalar_constraints`, fixing one entry of any parameter removes one free parameter.
    Without `is_identifiable`, a fixed parameter may only remove a redundancy.
    Fixing an entry of one of `anchor_names` frees the parameter that otherwise sets the scale.
    `derived_names` are functions of other parameters. `sample` requires `sample_options`.
    """

    make_estimator: Callable
    get_data: Callable
    unit_count: int
    output_methods: tuple[str, ...]
    convergence_settings: dict = field(default_factory=dict)
    enumerate_first_units: Callable | None = None
    initial_params: dict | None = None
    get_partitioned_data: Callable | None = None
    has_independent_units: bool = True
    has_scalar_constraints: bool = False
    is_identifiable: bool = True
    anchor_names: tuple[str, ...] = ()
    derived_names: tuple[str, ...] = ()
    sample_options: dict = field(default_factory=dict)

    def fit(self, **settings):
        return self.make_estimator(**settings).fit(**self.get_data())

    @cached_property
    def start(self):
        """Parameters that are far from the optimum."""
        settings = oracles.make_plain_em_settings(0)
        return self.fit(init=self.initial_params, n_init=1, **settings).params_

    @cached_property
    def fitted(self):
        return self.fit(n_init=2, **self.convergence_settings)


def mask_cells(rng, values, fraction):
    return np.where(rng.random(values.shape) < fraction, np.nan, values)


def enumerate_mixture(params, emissions):
    joint = emissions + np.log(params["weights"])
    totals = logsumexp(joint, axis=1, keepdims=True)
    return totals.sum(), np.exp(joint - totals)


def enumerate_hmm(params, emissions):
    inference, _ = oracles.enumerate_paths(params, emissions)
    return inference.log_likelihood, inference.posterior


# The estimator, the rows in a unit, and the reference inference.
COMPONENT_MODELS = {
    "mixture": (sc.Mixture, 1, enumerate_mixture),
    "hmm": (sc.HMM, SEQUENCE_LENGTH, enumerate_hmm),
    "hmm+stop": (partial(sc.HMM, stop=True), SEQUENCE_LENGTH, enumerate_hmm),
}


def make_component_case(model_name, family_name, variant, row_count=240):
    estimator_class, unit_size, enumerate_states = COMPONENT_MODELS[model_name]
    family, rng = FAMILY_CASES[family_name], np.random.default_rng(1)
    classes = np.cumsum(rng.random(row_count) < 0.25) % 2
    rows, labels = family.sample_rows(rng, classes[:, None]).astype(np.float64), None
    if "missing" in variant:
        rows = mask_cells(rng, rows, 0.15)
        rows[2] = np.nan
    if "labels" in variant:
        labels = np.where(rng.random(row_count) < 0.3, classes, np.nan)

    def get_data(units=slice(None)):
        indices = np.arange(row_count).reshape(-1, unit_size)[units]
        data = {"X": rows[indices.ravel()]}
        if labels is not None:
            data["labels"] = labels[indices.ravel()]
        if unit_size > 1:
            data["lengths"] = np.full(len(indices), unit_size)
        return data

    def get_partitioned_data():
        return get_data() | {"X": da.from_array(rows, chunks=(row_count // 3, -1))}

    def enumerate_first_units(params):
        data = get_data(slice(SEQUENCE_LENGTH // unit_size))
        emissions = family.compute_log_densities(params, data["X"])
        if labels is not None:
            emissions[data["labels"][:, None] == [1, 0]] = -np.inf
        return data, *enumerate_states(params, emissions)

    return Case(
        partial(estimator_class, 2, family.setting),
        get_data,
        row_count // unit_size,
        ("predict", "predict_proba", "score_samples", "impute"),
        enumerate_first_units=enumerate_first_units,
        get_partitioned_data=get_partitioned_data,
    )


def make_covariate_case(name):
    estimator_class, family, settings, has_groups, compute_emissions = COVARIATE_CASES[name]
    frame = covariate_cases.make_frame()
    unit_size = covariate_cases.UNIT_LENGTH if has_groups else 1
    roles = {"groups": "unit"} if has_groups else {}

    def get_data(units=slice(None)):
        indices = np.arange(len(frame)).reshape(-1, unit_size)[units]
        rows = frame.iloc[indices.ravel()].reset_index(drop=True)
        return {"X": rows.assign(unit=rows.index // unit_size), **roles}

    def enumerate_first_units(params):
        data = get_data(slice(covariate_cases.UNIT_LENGTH // unit_size))
        arguments = params, data["X"], compute_emissions, has_groups
        return data, *covariate_cases.enumerate_states(*arguments)

    return Case(
        partial(estimator_class, 2, family, **settings),
        get_data,
        len(frame) // unit_size,
        ("predict", "predict_proba", "score_samples", "predict_response"),
        {"tol": 1e-12},
        enumerate_first_units=enumerate_first_units,
        get_partitioned_data=lambda: {"X": dd.from_pandas(get_data()["X"], npartitions=3), **roles},
        sample_options={"covariates": frame.head(5)},
        derived_names=("start",) if settings.get("stationary") else (),
    )


def make_hmm_case(family_name="diag", n_states=2, **settings):
    """Return a case with further settings of `HMM`, which have their own enumeration tests."""
    case = make_component_case("hmm", family_name, "missing")
    settings = {"family": FAMILY_CASES[family_name].setting} | settings
    return replace(
        case,
        make_estimator=partial(sc.HMM, n_states, **settings),
        enumerate_first_units=None,
        is_identifiable=False,
    )


def make_symbol_order_case():
    probabilities = [[[0.9, 0.1], [0.2, 0.8]], [[0.2, 0.8], [0.9, 0.1]]]
    params = {"start": [0.5, 0.5], "transitions": [[0.9, 0.1], [0.1, 0.9]]}
    family = sc.Categorical([0, 1], order=1)
    symbols = sc.HMM.from_params(params | {"probabilities": probabilities}, family).sample(900)[0]
    sequences = mask_cells(np.random.default_rng(0), symbols, 0.05).reshape(30, 30, 1)

    def get_data(units=slice(None)):
        return {"X": sequences[units].reshape(-1, 1), "lengths": np.full(30, 30)[units]}

    return Case(
        partial(sc.HMM, 2, family),
        get_data,
        30,
        ("predict", "predict_proba", "impute"),
        get_partitioned_data=lambda: get_data() | {"X": da.from_array(get_data()["X"], (400, 1))},
    )


def make_frame_case(make_estimator, frame, output_methods=("predict", "score_samples")):
    return Case(
        make_estimator,
        lambda units=slice(None): {"X": frame.iloc[units]},
        len(frame),
        output_methods,
        has_scalar_constraints=True,
    )


def make_item_response_case(model_name, has_groups=False, **settings):
    rng = np.random.default_rng(0)
    latent = 1.3 * rng.normal(size=(400, 1)) + rng.logistic(size=(400, 6)) + np.linspace(-1, 1, 6)
    responses = np.digitize(
        latent, [-1, 0, 1.5] if model_name in ("graded", "pcm", "gpcm") else [0]
    )
    responses[:, 1] = np.minimum(responses[:, 1], 1)
    responses = mask_cells(rng, responses, [0, 0, 0.1, 0.1, 0.1, 0.3])
    # With a prior, the likelihood is not stationary at the optimum, so it converges later.
    make_estimator = partial(sc.ItemResponse, model_name, tol=1e-14, **settings)
    frame = pd.DataFrame(responses, columns=list("abcdef"))
    case = make_frame_case(make_estimator, frame, ("predict", "score_samples", "impute"))
    if has_groups:
        frame["group"] = np.arange(400) % 2
        # The first entry of a parameter of the population is already held.
        case = replace(
            case,
            get_data=lambda units=slice(None): {"X": frame.iloc[units], "groups": "group"},
            has_scalar_constraints=False,
        )
    return replace(case, anchor_names=("slopes", "intercepts"))


def make_genetics_case(estimator_class):
    if estimator_class is sc.Haplotypes:
        haplotypes = ["".join(alleles) for alleles in product("AG", "CT", "GT")]
        params = {"frequencies": np.array([9, 1, 2, 3, 2, 1, 4, 8]) / 30}
        population = sc.Haplotypes.from_params(params, haplotypes, "xyz")
    else:
        population = sc.AlleleFrequencies().fit({"A": 9, "B": 3, "AB": 1, "O": 9})
    frame = population.sample(300)[0]
    missing_mask = np.random.default_rng(0).random(frame.shape) < 0.2
    missing_mask[2] = True
    return make_frame_case(estimator_class, frame.mask(missing_mask))


def make_grammar_case(is_induced):
    grammar = sc.PCFG.from_text("""
        S  -> NP VP [0.9] | 'yes' [0.1]
        NP -> 'she' [0.3] | 'fish' [0.3] | 'forks' [0.2] | NP 'with' NP [0.2]
        VP -> 'eats' NP [0.7] | VP 'with' NP [0.3]
    """)
    sentences = grammar.sample(120)[0]
    sizes = {"n_nonterminals": 2, "n_preterminals": 3}
    return Case(
        partial(sc.PCFG, **sizes if is_induced else {"grammar": "\n".join(grammar.rules_)}),
        lambda units=slice(None): {"X": [sentences[index] for index in np.arange(120)[units]]},
        120,
        ("parse", "score_samples", "expected_counts"),
        {"tol": 1e-11},
        get_partitioned_data=lambda: {"X": db.from_sequence(sentences, npartitions=3)},
    )


def make_state_space_case(missing_fraction):
    rng = np.random.default_rng(0)
    states = signal.lfilter([1], [1, -0.7], rng.normal(size=(30, 20)))
    sequences = states[..., None] * [1, -2, 0.5] + rng.normal(size=(30, 20, 3))
    sequences = mask_cells(rng, sequences, missing_fraction)
    return Case(
        partial(sc.StateSpace, 1),
        lambda units=slice(None): {"X": sequences[units]},
        30,
        ("predict", "score_samples", "impute"),
        {"tol": 1e-11},
        is_identifiable=False,
    )


def make_forced_state_space_case():
    rng = np.random.default_rng(0)
    forces = rng.normal(size=(30, 20, 1))
    states = signal.lfilter([0, 1], [1, -0.7], forces + rng.normal(size=forces.shape), axis=1)
    sequences = states * [1, -2, 0.5] + forces + rng.normal(size=(30, 20, 3))
    return Case(
        partial(sc.StateSpace, 1),
        lambda units=slice(None): {"X": sequences[units], "inputs": forces[units]},
        30,
        (),
        {"tol": 1e-11},
        is_identifiable=False,
    )


def make_variance_case(method, has_kinship):
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(25), rng.integers(1, 12, 25))
    frame = pd.DataFrame({"group": groups, "age": rng.normal(size=len(groups))})
    frame["feed"] = rng.choice(["hay", "oats", "rye"], len(groups))
    effects = rng.normal(size=25)[groups] + rng.normal(size=len(groups))
    frame["milk"] = 10 + frame.age + (frame.feed == "oats") + effects
    arguments = {"y": "milk", "groups": "group"}
    if has_kinship:
        markers, names = rng.normal(size=(30, 100)), list(range(30))
        arguments["kinship"] = pd.DataFrame(markers @ markers.T / 100, names, names)
    return Case(
        partial(sc.VarianceComponents, method),
        lambda units=slice(None): {"X": frame.iloc[units]} | arguments,
        len(frame),
        (),
        initial_params={
            "coefficients": np.ones(4),
            "group_variance": 9.0,
            "residual_variance": 0.1,
        },
        has_independent_units=False,
    )


def make_random_slopes_case():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"a": rng.integers(25, size=200), "b": rng.integers(8, size=200)})
    frame["x"], effects = rng.normal(size=200), rng.normal(size=(3, 25))
    frame["y"] = effects[0, frame.a] + effects[1, frame.a] * frame.x + effects[2, frame.b]
    frame["y"] += rng.normal(size=200)
    variances = {"a_covariance": np.eye(2), "b_variance": 9.0, "residual_variance": 0.1}
    return Case(
        partial(sc.VarianceComponents, random_effects={"a": "~ 1 + x", "b": "~ 1"}),
        lambda units=slice(None): {"X": frame.iloc[units], "y": "y"},
        len(frame),
        (),
        initial_params={"coefficients": np.ones(2)} | variances,
        has_independent_units=False,
    )


def make_tomography_case(matrix_type):
    rng, angles = np.random.default_rng(0), np.arange(0, 180, 15)
    matrix = sc.ParallelBeam(4, angles, 7) @ np.eye(16)
    attenuation, background = rng.uniform(0.3, 1, (2, 7, 12))
    means = attenuation * (matrix @ rng.uniform(20, 60, 16)).reshape(7, 12) + background
    counts = rng.poisson(means).astype(float)
    counts[3, 4] = np.nan
    data = {"X": counts, "attenuation": attenuation, "background": background}
    data |= {"angles": angles} if matrix_type is None else {"system": matrix_type(matrix)}
    return Case(
        partial(sc.Tomography, 4, early_stopping=False), lambda: data, 0, ("expected_counts",)
    )


def make_segmentation_case(family_name, shape):
    family, rng = FAMILY_CASES[family_name], np.random.default_rng(1)
    offsets = np.indices(shape).T / shape - 0.5
    segments = (np.linalg.norm(offsets, axis=-1) < 0.4).T.astype(int)
    pixels = mask_cells(rng, family.sample_rows(rng, segments.reshape(-1, 1)), 0.05)
    data = {"X": pixels.reshape(*shape, -1), "mask": rng.random(shape) < 0.9}
    return Case(
        partial(sc.Segmenter, 2, family.setting, channel_axis=-1),
        lambda: data,
        0,
        ("predict", "predict_proba"),
        {"tol": 1e-12},
    )


COMPONENT_VARIANTS = ["complete", "missing", "missing+labels"]
CASE_FACTORIES = {
    **{
        "-".join(key): partial(make_component_case, *key)
        for key in product(COMPONENT_MODELS, FAMILY_CASES, COMPONENT_VARIANTS)
    },
    **{
        f"irt-{name}": partial(make_item_response_case, name)
        for name in ["rasch", "1pl", "2pl", "3pl", "graded", "pcm"]
    },
    "irt-gpcm-groups": partial(make_item_response_case, "gpcm", has_groups=True),
    "hmm-left-to-right": partial(make_hmm_case, topology="left_to_right"),
    "hmm-order": make_symbol_order_case,
    "hmm-durations": partial(make_hmm_case, durations="negative_binomial"),
    "hmm-persistent": partial(make_hmm_case, min_mean_duration=8),
    "hmm-mixtures": partial(make_hmm_case, components_per_state=2, stop=True),
    **{f"covariates-{name}": partial(make_covariate_case, name) for name in COVARIATE_CASES},
    "alleles": partial(make_genetics_case, sc.AlleleFrequencies),
    "haplotypes": partial(make_genetics_case, sc.Haplotypes),
    "pcfg-rules": partial(make_grammar_case, False),
    "pcfg-induced": partial(make_grammar_case, True),
    "statespace-complete": partial(make_state_space_case, 0.0),
    "statespace-inputs": make_forced_state_space_case,
    "statespace-missing": partial(make_state_space_case, 0.003),
    "variance-slopes": make_random_slopes_case,
    **{
        f"variance-{method}{'-kinship' * has_kinship}": partial(
            make_variance_case, method, has_kinship
        )
        for method, has_kinship in product(["ml", "reml"], [False, True])
    },
    "tomography-angles": partial(make_tomography_case, None),
    "tomography-dense": partial(make_tomography_case, np.asarray),
    "tomography-sparse": partial(make_tomography_case, sparse.coo_matrix),
    "tomography-operator": partial(make_tomography_case, aslinearoperator),
    **{
        f"segmentation-{name}": partial(make_segmentation_case, name, (19, 22))
        for name in FAMILY_CASES
        if name != "words"
    },
    "segmentation-volume": partial(make_segmentation_case, "full", (7, 8, 9)),
}
