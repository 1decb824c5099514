"""The options of the covariance structures, the factor analyser and zero inflation."""

import pytest

import softcount as sc


def test_covariance_list_selects_a_structure(run_cli):
    run_cli("fit mixture faithful.csv -k 1:2 --covariance EII,VVE --n-init 2 -o model.json")
    (family,) = {item.covariance for item in sc.load("model.json").families_.values()}
    assert family == "VVE"


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ("--family factor_analyzer --factors 1", "loadings"),
        ("--columns waiting --family zero-inflated --count-family negative-binomial", "shapes"),
    ],
)
def test_family_options_reach_the_model(run_cli, options, name):
    run_cli(f"fit mixture faithful.csv -k 1 {options} -o model.json")
    assert name in sc.load("model.json").params_
