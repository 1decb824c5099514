"""gmmx: Gaussian mixtures in JAX, which it restricts to float32. Compilation is not timed."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from gmmx import EMFitter, GaussianMixtureModelJax

from benchmarks.workloads import Workload


def make_plain_fit(workload: Workload, n_iter: int) -> Callable[[], GaussianMixtureModelJax]:
    params = {name: jnp.asarray(value, jnp.float32) for name, value in workload.start.items()}
    start = GaussianMixtureModelJax.from_squeezed(**params, covariance_type=workload.family)
    X = jnp.asarray(workload.X, jnp.float32)
    fit = partial(EMFitter(n_iter, tol=-1.0, reg_covar=0.0).fit, X, start)
    fit()
    return lambda: jax.block_until_ready(fit()).gmm


def compute_log_likelihood(model: GaussianMixtureModelJax, workload: Workload) -> float:
    return float(model.score_samples(jnp.asarray(workload.X, jnp.float32)).sum())
