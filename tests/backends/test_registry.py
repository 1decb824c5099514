import subprocess
import sys

import pytest

import softcount as sc
from softcount.backends.gpu import backend
from tests.oracles import BLOBS


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"device": "gpu"}, "'cpu', 'cuda' or 'cuda:N'"),
        ({"precision": "float32"}, "'float64' on the CPU"),
        ({"device": "cuda", "precision": "half"}, "precision"),
    ],
)
def test_invalid_device_setting_is_rejected(settings, message):
    with pytest.raises(ValueError, match=message):
        sc.Mixture(**settings).fit(BLOBS)


def test_missing_extra_is_named(monkeypatch):
    monkeypatch.setattr(backend, "find_spec", lambda name: None)
    with pytest.raises(ImportError, match=r"needs torch and triton.*\[gpu\]"):
        sc.Mixture(family="gaussian", device="cuda").fit(BLOBS)


def test_cpu_estimator_does_not_import_torch():
    code = (
        "import sys, softcount as sc;"
        "sc.Mixture.from_params({'weights': [1], 'rates': [2]}).score([1, 2]);"
        "sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
