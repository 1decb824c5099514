"""The disk cache of a kernel depends on the source of its callees."""

import importlib
import sys

from softcount.runtime.jit import hash_imported_kernels

CALLEE = "from softcount.runtime.jit import kernel\n@kernel\ndef get_value():\n    return {}\n"
CALLER = (
    "from softcount.runtime.jit import kernel\nfrom example_callee import get_value\n"
    "@kernel\ndef call_callee():\n    return get_value()\n"
)


def test_change_to_callee_invalidates_cached_caller(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "example_caller.py").write_text(CALLER)
    for value in (1, 22):
        (tmp_path / "example_callee.py").write_text(CALLEE.format(value))
        importlib.invalidate_caches()
        assert importlib.import_module("example_caller").call_callee() == value
        # The next import then behaves like one in a new process.
        del sys.modules["example_caller"], sys.modules["example_callee"]
        hash_imported_kernels.cache_clear()
