"""The delta method: functions of the coefficients, made linear around a fit, with their errors and intervals.

An estimate is the function at the fit, plus its gradient times the step from there to the method's own estimates.
For the unpenalized fit the step is zero. For the debiased lasso it removes the bias of the sparse fit, without
passing thousands of noisy slopes through the inverse link.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from penreg.arrays import Array
from penreg.caching import cached_property
from penreg.data.frame import ModelFrame
from penreg.design import Design
from penreg.design.base import row_chunks
from penreg.errors import ArgumentError, SizeError, check_choice
from penreg.families import Family
from penreg.families.thresholds import threshold_names
from penreg.formula import build
from penreg.formula.spec import FormulaSpec
from penreg.inference.combinations import Combinations
from penreg.inference.estimable import is_estimable
from penreg.inference.wald import WaldTests, critical_values
from penreg.results.effects import MAX_CELLS
from penreg.results.findings import LabelledFindings
from penreg.results.ratios import ratio_key
from penreg.results.regression import Regression

# The step of a central difference in the linear predictor. Near the fourth root of machine precision, it balances
# truncation and rounding in a second derivative.
_STEP = 1e-4

NOT_ESTIMABLE = (
    "it depends on a slope that has no estimate, as that of a constant or redundant column, of a combination of "
    "levels that no row has, or of a term that of= left out"
)


@dataclass(frozen=True)
class Scale:
    """The scale of an effect: the linear predictors that have slopes of their own, or the response's means."""

    family: Family
    is_linear: bool

    def values(self, eta: Array) -> Array:
        """Map linear predictors of shape (outputs, n) to this scale, on which the first class has a value too."""
        if self.is_linear:
            return self._distinct(eta)
        if self.family.symmetric:
            eta = np.pad(eta, ((1, 0), (0, 0)))
        with np.errstate(all="ignore"):
            return self.family.mean(eta)

    def _distinct(self, by_output: Array) -> Array:
        """The outputs of ordered classes differ only by their thresholds, so one shows any change in them all."""
        return by_output[:1] if self.family.ordered else by_output

    def jacobian(self, eta: Array) -> Array:
        """Return the derivatives of `values`, with shape (values, outputs, n)."""
        directions = np.eye(len(eta))[:, :, None]
        if self.is_linear:
            return self._distinct(np.broadcast_to(directions, (len(eta), *eta.shape)))
        steps = self._steps(eta)
        changes = [self.values(eta + steps * unit) - self.values(eta - steps * unit) for unit in directions]
        return np.stack(changes, axis=1) / (2 * steps)

    def jacobian_change(self, eta: Array, direction: Array) -> Array:
        """Return the derivative of `jacobian` as the linear predictors move in a direction of their own shape."""
        lengths = np.abs(direction).max(axis=0)
        steps = self._steps(eta) / np.where(lengths > 0, lengths, 1.0)
        return (self.jacobian(eta + steps * direction) - self.jacobian(eta - steps * direction)) / (2 * steps)

    def _steps(self, eta: Array) -> Array | float:
        # Under a power link, whose mean at zero is zero or infinite, the predictor has the units of the response.
        at_zero = self.values(np.zeros((len(eta), 1)))
        has_units = not (np.isfinite(at_zero) & (at_zero > 0)).all()
        if self.is_linear or self.family.ordered or not has_units:
            return _STEP
        sizes = np.abs(eta).max(axis=0)
        return _STEP * np.where(sizes > 0, sizes, 1.0)


class DeltaMethod:
    """What contrasts, bands and margins need of a model and of a method's findings."""

    def __init__(self, regression: Regression, findings: LabelledFindings) -> None:
        if findings.combinations is None:
            raise ArgumentError(
                'method="split" gives no contrasts, bands or margins: each split tests other columns, so the slopes '
                'have no joint covariance. Use "debiased" or "double", with of= if the model is very wide.'
            )
        self.combinations: Combinations = findings.combinations
        self.dataset = regression.dataset.in_memory()
        self.family = regression.family
        self._compared = findings.labels.outputs
        self._is_tested: Array = np.isfinite(findings.errors.sum(axis=0))
        # An excluded column's slope is zero by assumption, so it needs no estimate.
        is_included = np.isfinite(regression.structure.column_factors)
        self._is_left_out = np.zeros_like(is_included)
        if findings.is_target is not None:
            self._is_left_out = is_included & ~findings.is_target[findings.labels.groups]
        self._is_tested &= ~self._is_left_out
        self._is_untested = is_included & ~self._is_tested

    def covers(self, columns: Array) -> bool:
        """Tell whether some of an input's columns have estimates, and ``of=`` left out none of them."""
        return bool(self._is_tested[columns].any() and not self._is_left_out[columns].any())

    @cached_property
    def frame(self) -> ModelFrame:
        """The training rows with a record of their inputs. Those of an array are its columns."""
        frame = self.dataset.frame
        if isinstance(frame.spec, FormulaSpec):
            return frame
        if frame.spec.formula is not None:
            raise ArgumentError(
                "A model of formulaic's matrices does not record its inputs, which effects vary. "
                "Pass the formula and the data to penreg.Model."
            )
        n, p = frame.design.shape
        if n * p > MAX_CELLS:
            raise SizeError(f"Effects allow an array of {MAX_CELLS:,} cells, and this one is {n:,} x {p:,}.")
        table = pd.DataFrame(frame.design.toarray(), columns=list(frame.spec.names))
        return build("~ .", table, scope={}, extras={"offset": frame.offset})

    @property
    def spec(self) -> FormulaSpec:
        assert isinstance(self.frame.spec, FormulaSpec)
        return self.frame.spec

    def scale(self, which: str) -> Scale:
        """Check the ``which=`` option."""
        check_choice("which", which, ("linear", "mean"))
        return Scale(self.family, is_linear=which == "linear" or self.family.identity_link)

    def difference_scale(self, which: str) -> Scale:
        """The same, for a difference between predictions."""
        if self.family.survival and which == "mean":
            raise ArgumentError(
                'A Cox or Fine-Gray model has no mean to take differences of. Use which="linear", the log hazard.'
            )
        return self.scale(which)

    def outputs(self, scale: Scale) -> pd.Index | None:
        """Return the labels of a scale's values, if there are several."""
        if self.family.ordered and not scale.is_linear:
            return pd.Index(self.dataset.labels, name=self.dataset.frame.spec.response_name)
        if self._compared is None or scale.is_linear:
            return self._compared
        return pd.Index(self.dataset.labels, name=self._compared.name)

    def linear(self, design: Design) -> Array:
        """Return the fit's linear predictors without any offset, with shape (outputs, rows)."""
        fitted = self.combinations.fitted
        return design.dot(np.ascontiguousarray(fitted[:, 1:])) + fitted[:, :1]

    def predictions(self, rows: Array, scale: Scale) -> tuple[Array, Array]:
        """Return the fit's predictions for coded rows of shape (rows, 1 + p), and their gradients.

        The shapes are (values, rows) and (values, rows, outputs, 1 + p).
        """
        eta = self.combinations.fitted @ rows.T
        values = scale.values(eta)
        if len(values) * eta.size * rows.shape[1] > MAX_CELLS:
            raise SizeError(f"{len(rows):,} points are too many for a model this wide. Ask for fewer at a time.")
        return values, np.einsum("vki,ij->vikj", scale.jacobian(eta), rows)

    def estimable(self, differences: Array) -> Array:
        """Tell whether the findings determine each of some differences between coded rows, of shape (rows, p)."""
        is_defined = np.isfinite(differences.sum(axis=1))
        defined = np.where(is_defined[:, None], differences, 0.0)
        tested = np.flatnonzero(self._is_tested)
        return is_defined & is_estimable(defined, self.dataset.sample, tested, np.flatnonzero(self._is_untested))

    def tests(self, values: Array, gradients: Array, estimable: Array) -> WaldTests:
        """Estimate functions, given their values and gradients at the fit, in the shapes of `predictions`."""
        is_wanted = estimable & np.isfinite(gradients).all(axis=(2, 3))
        tests = WaldTests(*np.full((3, *values.shape), np.nan))
        if is_wanted.any():
            weights = gradients[is_wanted]
            found = self.combinations.tests(weights)
            step = found.values - np.tensordot(weights, self.combinations.fitted, axes=2)
            tests.values[is_wanted] = values[is_wanted] + step
            tests.errors[is_wanted] = found.errors
            # A function that no slope moves is known exactly, and has no df.
            tests.df[is_wanted] = np.where(found.errors == 0, np.inf, found.df)
        return tests

    def table(self, tests: WaldTests, labels: list[str], scale: Scale, alpha: float) -> pd.DataFrame:
        """Return a row for each of some differences, with its interval and any ratio."""
        half_widths = critical_values(alpha, tests.df) * tests.errors
        columns = {
            "estimate": tests.values,
            "std_err": tests.errors,
            "lower": tests.values - half_widths,
            "upper": tests.values + half_widths,
            "p_value": tests.pvalues,
        }
        if scale.is_linear and self.family.ratio_name:
            key = ratio_key(self.family.ratio_name)
            with np.errstate(over="ignore"):
                columns[key] = np.exp(columns["estimate"])
                columns[f"{key}_low"] = np.exp(columns["lower"])
                columns[f"{key}_high"] = np.exp(columns["upper"])
        index = pd.Index(labels, dtype=object)
        outputs = self.outputs(scale)
        if outputs is not None:
            index = pd.MultiIndex.from_product([outputs, index])
        return pd.DataFrame({name: values.ravel() for name, values in columns.items()}, index)

    def thresholds(self, alpha: float) -> pd.DataFrame:
        """Return a row for each threshold between ordered classes, with its interval."""
        if not self.family.ordered:
            raise ArgumentError(f"Only an ordinal model has thresholds, and this one is {self.family.title}.")
        fitted = self.combinations.fitted
        parts = []
        for chunk in row_chunks(len(fitted), fitted.size):
            wanted = np.arange(len(fitted))[chunk]
            weights = np.zeros((len(wanted), *fitted.shape))
            weights[np.arange(len(wanted)), wanted, 0] = -1.0
            parts.append(self.combinations.tests(weights))
        values, errors, df = np.hstack(parts)
        half_widths = critical_values(alpha, df) * errors
        columns = {"estimate": values, "std_err": errors, "lower": values - half_widths, "upper": values + half_widths}
        table = pd.DataFrame(columns, threshold_names(self.dataset.labels))
        # Beyond an end class that has no weight, a threshold is infinite.
        return table.where(table["std_err"] > 0)

    def describe(self, scale: Scale) -> str:
        """Name what a difference on a scale is a difference in."""
        if self.family.survival:
            return "the log subdistribution hazard" if self.family.survival.competing_risks else "the log hazard"
        if scale.is_linear and not self.family.identity_link:
            against = f", against {self.dataset.labels[0]!r}" if self.family.symmetric else ""
            return f"the linear predictor{against}"
        if self.family.classifier is None:
            return f"the {self.family.predicts} of {self.dataset.frame.spec.response_name}"
        return "the probability of " + (repr(self.dataset.labels[1]) if self.family.classifier.binary else "each class")
