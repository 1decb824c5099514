"""One package for each model: its mathematics, kernels, plots and estimator."""

from softcount.models.deferred_imports import import_scikit_learn

import_scikit_learn()
