"""The options of `fit mixture` and `fit hmm` that describe regressions and covariates."""

from dataclasses import dataclass
from typing import Annotated, Any

import softcount as sc
from softcount.cli.options import drop_unset, make_option, split_names
from softcount.core.errors import DataError


def make_formula_option(help: str, metavar: str = "FORMULA", **details: Any) -> Any:
    """Declare an option that `--help` lists under "Covariates"."""
    return make_option("Covariates", help, metavar=metavar, **details)


@dataclass(frozen=True)
class RegressionOptions:
    """The settings of `Regression`."""

    formula: Annotated[
        str | None,
        make_formula_option(
            "A regression in each component, such as 'y ~ x'. --family is then gaussian, "
            "binomial, poisson, negative_binomial or gamma."
        ),
    ] = None
    offset: Annotated[
        str | None, make_formula_option("A column or expression to add to the predictor.", "NAME")
    ] = None
    shared: Annotated[
        list[str] | None,
        make_formula_option("Terms, or variance, that the components share.", "A,B"),
    ] = None
    zero_inflation: Annotated[
        str | None, make_formula_option("The logit of a structural zero, such as '~ 1'.")
    ] = None

    def make_regression(
        self, family: str | None, trials: str | int | None
    ) -> "sc.Regression | None":
        """Return the family that --formula describes, if it is given."""
        settings = drop_unset(
            offset=self.offset,
            shared=tuple(split_names(self.shared)) or None,
            zero_inflation=self.zero_inflation,
        )
        if self.formula:
            return sc.Regression(
                self.formula, **settings | drop_unset(family=family, trials=trials)
            )
        for name in settings:
            raise DataError(f"--{name.replace('_', '-')} needs --formula")
        return None
