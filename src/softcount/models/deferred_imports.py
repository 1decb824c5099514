"""Import a library without the modules that it imports but does not use on import."""

import importlib
import sys
from types import ModuleType
from typing import Any


class _DeferredModule(ModuleType):
    """Satisfies `import name`, and is replaced by the real module if an attribute is read."""

    def __getattr__(self, name: str) -> Any:
        self.remove_placeholder()
        return getattr(importlib.import_module(self.__name__), name)

    def remove_placeholder(self) -> None:
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]


def import_scikit_learn() -> None:
    """Import scikit-learn without `scipy.stats`, which would take two thirds of the time.

    Its base classes only run `import scipy.stats`. No placeholder remains afterwards, and SciPy
    imports that module on the first access to `scipy.stats`.
    """
    sys.modules.setdefault("scipy.stats", placeholder := _DeferredModule("scipy.stats"))
    try:
        importlib.import_module("sklearn")
    finally:
        placeholder.remove_placeholder()
