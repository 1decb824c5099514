"""dynamax: HMMs on sequences of one length. Compilation is not timed."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from dynamax.hidden_markov_model import CategoricalHMM, DiagonalGaussianHMM, GaussianHMM
from dynamax.hidden_markov_model.models.gaussian_hmm import GaussianHMMEmissions

from benchmarks.workloads import Workload

jax.config.update("jax_enable_x64", True)

# dynamax always takes a posterior mode. These priors make that the maximum-likelihood estimate.
EPSILON = 1e-12
FLAT_CONCENTRATION = 1 + EPSILON  # at exactly 1, a count of zero makes the Dirichlet mode NaN


class UnshrunkEmissions(GaussianHMMEmissions):
    """No valid Wishart prior is flat, so remove its pseudo-observations from the covariances."""

    def m_step(self, params: Any, props: Any, batch_stats: Any, state: Any) -> tuple[Any, Any]:
        params, state = super().m_step(params, props, batch_stats, state)
        counts = batch_stats["sum_w"].sum(axis=0)[:, None, None]
        pseudo_counts = self.emission_prior_df + self.emission_dim + 2
        return params._replace(covs=params.covs * (1 + pseudo_counts / counts)), state


def make_plain_fit(workload: Workload, n_iter: int) -> Callable[[], Any]:
    hmm, emission_start = _make_model(workload)
    params, properties = hmm.initialize(
        initial_probs=jnp.asarray(workload.start["start"]),
        transition_matrix=jnp.asarray(workload.start["transitions"]),
        **emission_start,
    )

    def fit(params: Any, batch: jax.Array) -> Any:
        return hmm.fit_em(params, properties, batch, num_iters=n_iter, verbose=False)

    batch = _stack_sequences(workload)
    compiled = jax.jit(fit).lower(params, batch).compile()
    return lambda: jax.block_until_ready(compiled(params, batch))[0]


def compute_log_likelihood(model: Any, workload: Workload) -> float:
    hmm, _ = _make_model(workload)
    return float(
        jax.vmap(hmm.marginal_log_prob, (None, 0))(model, _stack_sequences(workload)).sum()
    )


def _stack_sequences(workload: Workload) -> jax.Array:
    return jnp.stack(workload.split_sequences())


def _make_model(workload: Workload) -> tuple[Any, dict[str, jax.Array]]:
    """Return the HMM, and the arguments that initialize its emissions."""
    k, d = workload.n_components, workload.X.shape[1]
    start = {name: jnp.asarray(value) for name, value in workload.start.items()}
    chain_priors = {
        "initial_probs_concentration": FLAT_CONCENTRATION,
        "transition_matrix_concentration": FLAT_CONCENTRATION,
    }
    if workload.family == "categorical":
        hmm = CategoricalHMM(
            k,
            d,
            workload.n_symbols,
            emission_prior_concentration=FLAT_CONCENTRATION,
            **chain_priors,
        )
        return hmm, {"emission_probs": start["probabilities"].reshape(k, d, -1)}
    if workload.family == "diag":
        hmm = DiagonalGaussianHMM(
            k,
            d,
            emission_prior_mean_concentration=EPSILON,
            emission_prior_concentration=-1.5,  # cancels the 3/2 in the mode's denominator
            emission_prior_scale=EPSILON,
            **chain_priors,
        )
        covariance_start = {"emission_scale_diags": jnp.sqrt(start["covariances"])}
    else:
        hmm = GaussianHMM(k, d, **chain_priors)
        hmm.emission_component = UnshrunkEmissions(
            k, d, emission_prior_concentration=EPSILON, emission_prior_scale=EPSILON
        )
        covariance_start = {"emission_covariances": start["covariances"]}
    return hmm, {"emission_means": start["means"], **covariance_start}
