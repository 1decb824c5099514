"""Expectation-Maximization for mixtures, hidden Markov models and other latent-variable models.

The public names are listed in ``__init__.pyi`` and imported on first use, so that
``import softcount`` and ``softcount --help`` do not load the numerical libraries.
"""

import lazy_loader

__version__ = "0.2.0"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
