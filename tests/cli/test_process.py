import subprocess
import sys

import pytest

import softcount as sc


def test_version_is_printed(run_cli):
    assert run_cli("--version").out == f"softcount {sc.__version__}\n"


def list_imported_modules(*arguments):
    command = [sys.executable, "-X", "importtime", *arguments]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    return {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}


def test_help_loads_no_numerical_library():
    loaded = list_imported_modules("-m", "softcount", "fit", "hmm", "--help")
    assert "typer" in loaded
    assert not loaded & {"matplotlib", "numba", "numpy", "pandas", "sklearn"}


def test_saved_model_loads_no_unused_library(faithful_model):
    loaded = list_imported_modules("-m", "softcount", "show", "faithful.json")
    assert "sklearn.base" in loaded
    assert not loaded & {"formulaic", "matplotlib", "scipy.optimize", "scipy.stats._stats_py"}


def test_deferred_module_is_imported_on_first_use():
    code = "import scipy, softcount.models; scipy.stats.mode([1, 1, 2])"
    assert "scipy.stats._stats_py" in list_imported_modules("-c", code)


def test_closed_pipe_prints_no_error(faithful_model):
    command = [sys.executable, "-m", "softcount", "sample", "faithful.json", "-n", "100000"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"eruptions,waiting,component\n"
        process.stdout.close()
        assert process.stderr.read() == b""


@pytest.mark.parametrize(
    ("command", "absent"),
    [("fit pcfg", "--family"), ("fit pcfg", "--sheet"), ("fit irt", "--tagset"), ("coins", "{")],
)
def test_help_omits_inapplicable_options_and_python_types(run_cli, command, absent):
    out = run_cli(f"{command} --help").out
    assert "--json" in out
    assert not any(text in out for text in (absent, "<bool>", "<str>", "list["))


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit mixture faithful.csv --n-init 0", "--n-init"),
        ("fit mixture faithful.csv --colums a", "--columns"),
        ("fit mixture faithful.csv -k", "-k"),
        ("fit mixture", "FILE"),
        ("fit tree", "softcount fit --help"),
    ],
)
def test_usage_error_is_one_line(run_cli, command, message):
    assert message in run_cli(command).error_message


@pytest.mark.parametrize(("command", "listed"), [("", "predict"), ("fit", "mixture")])
def test_missing_command_lists_commands(run_cli, command, listed):
    result = run_cli(command)
    assert (result.status, listed in result.err) == (2, True)
