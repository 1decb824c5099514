"""The `Regression` family."""

from collections.abc import Hashable, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property

import numpy as np

from softcount.core.coefficients import TERM_AXIS, Coefficients, TermBasis
from softcount.core.domains import COMPONENT_AXIS, Domain
from softcount.core.errors import ArgumentError, DataError, Option
from softcount.core.types import Array, Params, Rng, Stats
from softcount.core.validation import check_argument, check_choice, check_integer
from softcount.data.categories import factorize_column
from softcount.data.formulas.covariates import FormulaSpec, deserialize_basis, serialize_basis
from softcount.data.formulas.expressions import Expression
from softcount.data.formulas.inputs import CovariateTable
from softcount.data.formulas.parsing import check_one_sided, parse_formula, quote_name
from softcount.data.state import State, get_field
from softcount.data.table import Table
from softcount.families.base import Moments, safe_divide
from softcount.families.covariance.constraints import FLOOR_TOLERANCE, compute_variance_floor
from softcount.families.densities import CustomDensity
from softcount.families.regression import glm
from softcount.families.regression.base import (
    IS_OBSERVED,
    MIN_RELATIVE_VARIANCE,
    RESPONSE,
    ConditionalFamily,
)
from softcount.families.regression.dispersion import SHAPE_BOUNDS, Dispersion
from softcount.families.regression.formula_specs import make_formula_specs
from softcount.families.regression.responses import RESPONSES, Response, ResponseName

_DISPERSION_ALIASES = ("variance", "shape")


@dataclass
class Regression(ConditionalFamily):
    """A generalized linear model in each component or state.

    The parameters are `coefficients` (K, P), whose columns `terms_` names; `variances` (K,) for a
    Gaussian; `shapes` (K,) for a negative binomial or gamma; and `zero_coefficients` (K, Q).

    Parameters
    ----------
    formula : str
        For example, ``"y ~ x + C(site) + lag(y, 1)"``.
    family : {"gaussian", "binomial", "poisson", "negative_binomial", "gamma"}, default "gaussian"
        The link is the identity for a Gaussian, the logit for a binomial, and else the logarithm.
    trials : str or int, optional
        The binomial's number of trials, or its column. By default, 1.
    offset : str, optional
        A column or an expression, such as ``"log(exposure)"``, to add to the linear predictor.
    shared : str or sequence of str, default ()
        The terms, and "variance" (or "shape"), that all components have in common.
    zero_inflation : str, optional
        The formula of the logit of a structural zero, such as ``"~ 1"``.
    """

    formula: str
    family: ResponseName = "gaussian"
    _: KW_ONLY
    trials: str | int | None = None
    offset: str | None = None
    shared: str | Sequence[str] = ()
    zero_inflation: str | None = None

    name = "regression"
    summary_settings = ("family",)
    supports_stacking = True

    def __post_init__(self) -> None:
        check_choice("family", self.family, list(RESPONSES))
        has_response = isinstance(self.formula, str) and parse_formula(self.formula).response
        check_argument(has_response, "formula", self.formula, "of the form 'response ~ terms'")
        if self.trials is not None and self.family != "binomial":
            raise ArgumentError(Option("trials"), " applies only to the binomial family")
        if not isinstance(self.trials, str | None):
            check_integer("trials", self.trials)
        check_argument(isinstance(self.offset, str | None), "offset", self.offset, "a column name")
        is_valid = isinstance(self.shared, Sequence) and all(type(s) is str for s in self.shared)
        check_argument(is_valid, "shared", self.shared, "a list of terms")
        check_one_sided("zero_inflation", self.zero_inflation)
        if self.zero_inflation and not self._response.is_count:
            raise ArgumentError(Option("zero_inflation"), " applies only to a family of counts")

    @property
    def response_expression(self) -> Expression:
        """The left-hand side of `formula`. Its text is the name of the modelled column."""
        response = parse_formula(self.formula).response
        assert response is not None
        return response

    @property
    def is_continuous(self) -> bool:  # type: ignore[override]
        """Whether the response is Gaussian or gamma."""
        return not self._response.is_count

    @property
    def is_linear(self) -> bool:
        return self.family == "gaussian"

    @property
    def _response(self) -> Response:
        return RESPONSES[self.family]

    # Formulas and encoding

    def get_terms_key(self, columns: Sequence[Hashable]) -> str:
        return self.formula

    def get_formulas(self, columns: Sequence[Hashable], table: Table) -> dict[str, FormulaSpec]:
        values = {"trials": self.trials, "offset": self.offset}
        return make_formula_specs(self.formula, self.zero_inflation, values, columns, table)

    @property
    def regression_(self) -> State:
        zero_basis = self.zero_basis_ and serialize_basis(self.zero_basis_)
        return {**super().regression_, "zero_basis": zero_basis}

    def _learn_attributes(self, table: CovariateTable) -> None:
        bases = table.covariates.bases
        self.zero_basis_: TermBasis | None = bases.get(f"zero_inflation of {self.formula}")
        super()._learn_attributes(table)
        vars(self).pop("_domains_by_size", None)

    def _restore_attributes(self, state: object) -> None:
        super()._restore_attributes(state)
        self.zero_basis_ = None
        if self.zero_inflation:
            self.zero_basis_ = deserialize_basis(get_field(state, "zero_basis", dict))
        vars(self).pop("_domains_by_size", None)

    def encode(self, table: Table) -> Array:
        def get_values(setting: str, default: float) -> Array:
            if isinstance(value := getattr(self, setting), str):
                return self._get_matrix(table, f"{setting} of {self.formula}")
            return np.full((len(table), 1), float(value or default))

        y, trials = self._read_responses(table), get_values("trials", 1)
        if self._response.is_count:
            table.raise_if_invalid((y < 0) | (np.floor(y) < y), y, "is not a count")
        if self.family == "binomial":
            is_invalid = (trials < 0) | (np.floor(trials) < trials)
            table.raise_if_invalid(is_invalid, trials, "is not a valid number of trials")
            table.raise_if_invalid(y > trials, y, "exceeds the number of trials; see `trials`")
        if self.family == "gamma":
            table.raise_if_invalid(y <= 0, y, "is not positive, as a gamma response must be")
        keys = [f"zero_inflation of {self.formula}"] * bool(self.zero_inflation) + [self.formula]
        terms = [self._get_matrix(table, key) for key in keys]
        rows = self._assemble_rows(y, np.zeros_like(y), trials, get_values("offset", 0), *terms)
        return self.replace_responses(rows, y)

    def _read_responses(self, table: Table) -> Array:
        try:
            return table.to_float_array()
        except DataError as error:
            if self.family != "binomial":
                raise
            success = max(map(str, factorize_column(table, 0)[1]))  # As in R, the last level.
            example = f'I({quote_name(table.columns[0])} == "{success}") ~ ...'
            raise DataError(f"{error}; name the success in the formula: {example}") from None

    def replace_responses(self, rows: Array, responses: Array) -> Array:
        rows = rows.copy()
        # A row that is not observed needs a value at which the density is finite.
        y = np.where(rows[:, IS_OBSERVED] > 0, responses[:, 0], float(self.family == "gamma"))
        rows[:, RESPONSE] = y
        rows[:, glm.LOG_BASE] = self._response.compute_log_base(y, rows[:, glm.TRIALS])
        return rows

    def _apply_link(self, rows: Array) -> Array:
        linked = self._response.apply_link(rows[:, [RESPONSE]], rows[:, [glm.TRIALS]])
        return linked - rows[:, [glm.OFFSET]]

    # Parameters

    @cached_property
    def _domains_by_size(self) -> dict[int, dict[str, Domain]]:
        """The M-step reuses the domains, which cache their constraints."""
        return {}

    def get_domains(self, n_components: int) -> dict[str, Domain]:
        if n_components not in self._domains_by_size:
            self._domains_by_size[n_components] = self._make_domains(n_components)
        return self._domains_by_size[n_components]

    def get_coefficient_domains(self, n_components: int) -> dict[str, Coefficients]:
        domains = self.get_domains(n_components)
        return {name: item for name, item in domains.items() if isinstance(item, Coefficients)}

    def _make_domains(self, size: int) -> dict[str, Domain]:
        shared = [self.shared] if isinstance(self.shared, str) else list(self.shared)
        name, axes = self._response.dispersion_name, (COMPONENT_AXIS, TERM_AXIS)
        aliases = [item for item in _DISPERSION_ALIASES if name and item not in self.terms_]
        mask = self.basis_.match_terms([item for item in shared if item not in aliases])
        domains: dict[str, Domain] = {
            "coefficients": Coefficients(
                (size, len(self.basis_)),
                float(self.scale_[0]) if self.is_linear else 1.0,
                axes=axes,
                basis=self.basis_,
                shared_mask=mask if mask.any() else None,
            )
        }
        if name:
            floor = float(compute_variance_floor(self.scale_)[0])
            lower_bound, upper_bound = (floor, None) if self.is_linear else SHAPE_BOUNDS
            domains[name] = Dispersion(
                (size,),
                axes=axes[:1],
                lower_bound=lower_bound,
                upper_bound=upper_bound,
                is_shared=any(item in aliases for item in shared),
            )
        if basis := self.zero_basis_:
            domains["zero_coefficients"] = Coefficients((size, len(basis)), axes=axes, basis=basis)
        return domains

    def get_default_params(self, n_components: int) -> Params:
        params = {"coefficients": self.location_ * self.basis_.constant_coefficients}
        if name := self._response.dispersion_name:
            params[name] = np.array(self.scale_[0] ** 2 if self.is_linear else 1.0)
        if self.zero_basis_:
            params["zero_coefficients"] = -self.zero_basis_.constant_coefficients
        return {name: np.array([value] * n_components) for name, value in params.items()}

    def _make_glm(self, params: Params) -> glm.GeneralizedLinearModel:
        name, zero_basis = self._response.dispersion_name, self.zero_basis_
        coefficients = self.basis_.to_orthonormal(params["coefficients"])
        return glm.GeneralizedLinearModel(
            self._response,
            coefficients,
            params[name][:, None] if name else np.ones((len(coefficients), 1)),
            zero_basis.to_orthonormal(params["zero_coefficients"]) if zero_basis else None,
        )

    def make_density(self, params: Params) -> CustomDensity:
        model = self._make_glm(params)
        return CustomDensity(model.compute_log_densities, model.compute_stats)

    def m_step(self, stats: Stats, params: Params, fixed: dict[str, Array]) -> Params:
        size, updated = stats["counts"].shape[-1], {}
        for name, domain in self.get_coefficient_domains(size).items():
            prefix = name.removesuffix("coefficients")
            gradient, information = stats[f"{prefix}gradient"], stats[f"{prefix}information"]
            if self.is_linear and domain.shared_mask is not None:
                variances = params["variances"][..., None]
                gradient, information = gradient / variances, information / variances[..., None]
            updated[name] = domain.compute_newton_update(
                params[name], gradient, information, fixed.get(name), self.is_linear
            )
        name = self._response.dispersion_name or ""
        if not isinstance(dispersion := self.get_domains(size).get(name), Dispersion):
            return updated
        if self.is_linear:
            squares = self.recentre(stats, params, updated)["squares"]
            sums = dispersion.pool_stats(squares), dispersion.pool_stats(stats["counts"])
            return updated | {name: dispersion.clip_to_bounds(safe_divide(*sums, params[name]))}
        derivatives = stats["shape_gradient"], stats["shape_information"]
        return updated | {name: dispersion.compute_newton_update(params[name], *derivatives)}

    def m_step_stacked(self, stats: Stats, params: Params, fixed: dict[str, Array]) -> Params:
        """Run `m_step`, which broadcasts over a leading run axis."""
        return self.m_step(stats, params, fixed)

    def recentre(self, stats: Stats, old: Params, new: Params) -> Stats:
        """Move the gradients from `old` to `new`, along the quadratic approximation."""
        stats = dict(stats)
        for name, domain in self.get_coefficient_domains(stats["counts"].shape[-1]).items():
            prefix = name.removesuffix("coefficients")
            step = domain.basis.to_orthonormal(new[name] - old[name])
            change = np.vecdot(stats[f"{prefix}information"], step[..., None, :])
            if self.is_linear:
                stats["squares"] = stats["squares"] + np.vecdot(
                    change - 2 * stats["gradient"], step
                )
            stats[f"{prefix}gradient"] = stats[f"{prefix}gradient"] - change
        if "shapes" in new:
            change = stats["shape_information"] * (new["shapes"] - old["shapes"])
            stats["shape_gradient"] = stats["shape_gradient"] - change
        return stats

    # Predictions and summaries

    def compute_means(self, params: Params, rows: Array) -> Array:
        return self._make_glm(params).compute_moments(rows)[0][..., None]

    def sample_responses(self, params: Params, components: Array, rows: Array, rng: Rng) -> Array:
        return self._make_glm(params).draw_values(components, rows, rng)[:, None]

    def get_moments(self, params: Params) -> Moments:
        """Return the moments at the mean of the terms, for one trial and no offset."""
        terms = [basis.means @ basis.inverse for basis in (self.zero_basis_, self.basis_) if basis]
        row = np.concatenate([np.arange(glm.FIRST_TERM) == glm.TRIALS, *terms])
        return Moments(*self._make_glm(params).compute_moments(row[None]))

    def describe_params(self, params: Params) -> dict[str, Array]:
        """Return the coefficient of each term, and the standard deviation or the shape."""
        quantities = dict(zip(self.terms_, params["coefficients"].T, strict=True))
        if name := self._response.dispersion_name:
            label = "residual sd" if self.is_linear else "shape parameter"
            quantities[label] = np.sqrt(params[name]) if self.is_linear else params[name]
        if self.zero_basis_:
            labels = [f"zero: {name}" for name in self.zero_basis_.names]
            quantities |= zip(labels, params["zero_coefficients"].T, strict=True)
        return {label: values[:, None] for label, values in quantities.items()}

    def get_min_row_count(self) -> float:
        """Return the number of rows that leave a residual; 0 if the likelihood is bounded."""
        return len(self.basis_) + 1.0 if self._can_collapse else 0.0

    def find_collapsed(self, params: Params) -> Array:
        """Return a mask (K,) of the components whose residual variance is at its bound."""
        if self.is_linear:
            return params["variances"] <= FLOOR_TOLERANCE * compute_variance_floor(self.scale_)
        if self.family == "gamma":
            return params["shapes"] * FLOOR_TOLERANCE >= SHAPE_BOUNDS[1]
        return np.zeros(len(params["coefficients"]), dtype=bool)

    def find_narrow(self, params: Params, counts: Array, is_small: Array) -> Array:
        """Return a mask (K,) of the components whose few rows are almost on one line."""
        if not self._can_collapse:
            return np.zeros(counts.shape, dtype=bool)
        variances = params["variances"] if self.is_linear else 1 / params["shapes"]
        variances = variances.reshape(counts.shape)
        pooled_variance = np.average(variances, -1, counts + 1e-300, keepdims=True)
        return is_small & (variances < MIN_RELATIVE_VARIANCE * pooled_variance)

    @property
    def _can_collapse(self) -> bool:
        dispersion = self.get_domains(1).get(self._response.dispersion_name or "")
        is_shared = isinstance(dispersion, Dispersion) and dispersion.is_shared
        return self.is_continuous and not is_shared
