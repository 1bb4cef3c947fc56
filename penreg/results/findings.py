"""Runs a method of inference on a regression, and labels what it finds for `Inference` to show."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from penreg.arrays import Array
from penreg.errors import ArgumentError, ConvergenceWarning, DataWarning, check_choice, warn
from penreg.families import Family
from penreg.families.outcome import listed
from penreg.inference.combinations import Combinations
from penreg.inference.components import (
    ComponentTests,
    check_enough_rows,
    curve_columns,
    has_enough_rows,
    infer_with_components,
)
from penreg.inference.debiased import debias
from penreg.inference.double import DoubleSelection, select_twice
from penreg.inference.expansion import compared_outputs
from penreg.inference.slopes import SlopeTests
from penreg.inference.splitting import split_repeatedly
from penreg.inference.targets import TermLabels, read_targets
from penreg.inference.wald import COV_TYPES, critical_values
from penreg.results.fitting import FitRequest, fit_regression
from penreg.results.ratios import has_ratio
from penreg.results.regression import Regression
from penreg.results.report import Fact
from penreg.results.summary import describe_clusters
from penreg.selection import Auto

#: Takes a level alpha, and returns the lower and the upper limits of the intervals.
Limits = Callable[[float], tuple[Array, Array]]
# Below this many clusters, reports say that there are few. Cameron and Miller (2015) put the line at 20 to 50.
_FEW_CLUSTERS = 20
_TWO_ROWS_NOTE = "A smooth has two rows: x tests its straight line, and s(x) its departure from that line."


@dataclass(frozen=True, eq=False)
class SlopeLabels:
    """What is known of a model's slopes apart from their values, which have the shape (outputs, p).

    Attributes
    ----------
    names : Index of length p
    outputs : Index or None
        Any several responses, or the classes that are compared with the first.
    groups : ndarray of shape (p,)
        The position of each column's term, or group of joined terms.
    sd : ndarray of shape (p,)
        Each column's standard deviation.
    ratio_name : str or None
        What the family calls an exponentiated slope.
    has_ratio, unpenalized : ndarray of shape (p,)
        Whether each column has such a ratio, and a penalty factor of zero.
    """

    names: pd.Index
    outputs: pd.Index | None
    groups: Array
    sd: Array
    ratio_name: str | None
    has_ratio: Array
    unpenalized: Array

    @classmethod
    def of(cls, regression: Regression) -> SlopeLabels:
        dataset = regression.dataset.in_memory()
        structure = regression.structure
        spec = dataset.frame.spec
        outputs = None
        if dataset.sample.n_outputs > 1:
            outputs = pd.Index(dataset.labels, name=spec.response_name)[compared_outputs(dataset.sample)]
        return cls(
            names=pd.Index(list(structure.names), dtype=object),
            outputs=outputs,
            groups=structure.groups.of_column,
            sd=np.sqrt(dataset.sample.variance),
            ratio_name=regression.family.ratio_name,
            has_ratio=has_ratio(spec),
            unpenalized=structure.column_factors == 0,
        )

    @property
    def n_outputs(self) -> int:
        return 1 if self.outputs is None else len(self.outputs)

    @property
    def index(self) -> pd.Index:
        """The labels of all slopes in one list, by output and then by column."""
        return self.names if self.outputs is None else pd.MultiIndex.from_product([self.outputs, self.names])

    def for_each_output(self, by_column: Array | pd.Index) -> Array:
        """Repeat a value for each column, so that it lines up with `index`."""
        return np.tile(by_column, self.n_outputs)

    def on_all_columns(self, values: Array, columns: Array, fill: float = np.nan) -> Array:
        """Place the values of some columns among all, with `fill` for the others."""
        full = np.full((self.n_outputs, len(self.names)), fill)
        full[:, columns] = values.reshape(self.n_outputs, len(columns))
        return full

    def labelled(self, values: Array) -> pd.Series | pd.DataFrame:
        """Return a Series by name, or a column for each of several outputs."""
        if self.outputs is None:
            return pd.Series(values[0], self.names)
        return pd.DataFrame(values.T, self.names, self.outputs)


@dataclass(frozen=True, eq=False, kw_only=True)
class LabelledFindings:
    """What any method found, in one form.

    Attributes
    ----------
    terms : DataFrame
        The test of each term.
    estimates, errors, df, pvalues : ndarray of shape (outputs, p)
    missing_information : ndarray of shape (outputs, p) or None
        The fraction of it, if the findings are pooled over imputed tables.
    combinations : Combinations or None
        Estimates of any linear combination of the coefficients; None if the method has no covariance for them.
    facts, notes : list
        What opens and what closes the report.
    is_target : ndarray of shape (groups,), or None
        The terms that `of` asked for, if it was given. The values of all others mean nothing, and are not shown.
    controls : DataFrame or None
        Why double selection adjusted for each control that it did.
    """

    labels: SlopeLabels
    terms: pd.DataFrame
    estimates: Array
    errors: Array
    df: Array
    pvalues: Array
    missing_information: Array | None = None
    limits: Limits
    combinations: Combinations | None
    facts: list[Fact]
    notes: list[str]
    is_target: Array | None = None
    controls: pd.DataFrame | None = None


def infer(
    regression: Regression,
    method: str,
    *,
    of: TermLabels | None,
    cov_type: str,
    n_splits: int,
    max_columns: int | None,
    seed: int,
    n_jobs: int | None,
) -> LabelledFindings:
    """Run one of the methods on a model's rows. The options are those of `Results.inference`."""
    check_choice("method", method, ("debiased", "double", "split"))
    robust = check_choice("cov_type", cov_type, COV_TYPES) == "robust"
    regression.check_weight_type()
    fixed = regression.fixed
    if not np.isfinite(fixed.structure.column_factors).any():
        raise ArgumentError("The model has no slopes to make inference on. For the intercept, use refit().")
    is_target = None if of is None else read_targets(of, fixed.dataset.frame.spec, fixed.structure)
    if method == "debiased" and _are_smooths_crowded(regression):
        return _by_debiasing_curves(regression, is_target, robust, n_jobs)
    if method == "debiased" and regression.structure.components:
        return _by_marginal_likelihood(_at_full_model(regression), is_target, robust)
    if method == "debiased":
        return _by_debiasing(regression, is_target, robust, n_jobs)
    if method == "double":
        if is_target is None:
            raise ArgumentError('Double selection needs the terms of interest, as in inference("double", of="dose").')
        return _by_double_selection(regression, is_target, robust, n_jobs)
    return _by_splitting(
        regression, is_target, robust, n_splits=n_splits, max_columns=max_columns, seed=seed, n_jobs=n_jobs
    )


def model_facts(regression: Regression) -> list[Fact]:
    """Return the facts that open a report on a model's rows."""
    dataset = regression.dataset
    family = regression.family
    response = str(dataset.frame.spec.response_name)
    if family.classifier and not family.ordered:
        compared = "each class" if family.multiclass else repr(dataset.labels[1])
        response += f" ({compared} against {dataset.labels[0]!r})"
    facts: list[Fact] = [("Response", response), ("Family", family.title), ("Rows used", dataset.sample.tally.nobs)]
    clusters = describe_clusters(dataset.frame.spec, dataset.n_clusters)
    return facts if clusters is None else [*facts, ("Clusters", clusters)]


def group_index(regression: Regression) -> pd.Index:
    """Return the labels of the terms, or of the groups that they were joined into."""
    return pd.Index(list(regression.structure.fixed.groups.labels), name="term", dtype=object)


def _cluster_notes(regression: Regression, robust: bool, estimates: Array, errors: Array) -> list[str]:
    """Return what a reader must know of clustered errors beyond their name."""
    n_clusters = regression.dataset.n_clusters
    if n_clusters is None or not robust:
        return []
    notes = []
    if (np.isfinite(estimates) & np.isnan(errors)).any():
        notes.append("An estimate that rests on one cluster, as a cluster's fixed effect does, has no standard error.")
    if n_clusters < _FEW_CLUSTERS:
        notes.append(f"With only {n_clusters} clusters, the tests have little power and their level is approximate.")
    return notes


def _errors_fact(regression: Regression, robust: bool) -> Fact:
    if regression.structure.components:
        noise = "the family's variance"
        if robust:
            noise = "a clustered sandwich" if regression.dataset.clustered else "a sandwich (HC2)"
        return "Errors", f"from the variance components and {noise}, with Satterthwaite's df"
    if regression.dataset.clustered and robust:
        kind = "CR2" if regression.family.has_intercept else "CR3"
        return "Errors", f"clustered sandwich ({kind}), with t tests; clusters are independent, their rows need not be"
    if regression.dataset.clustered:
        return "Errors", "the model's own, which ignore the clusters; rows are independent, with the family's variance"
    if robust and regression.family.survival and regression.family.survival.competing_risks:
        return "Errors", "Fine and Gray's sandwich, with t tests that allow for few events; rows are independent"
    if robust:
        return "Errors", "sandwich (HC2), corrected for small samples; rows are independent"
    return "Errors", "the model's own; rows are independent, with the family's variance"


def _by_debiasing(
    regression: Regression, is_target: Array | None, robust: bool, n_jobs: int | None
) -> LabelledFindings:
    columns, tests, pilot = debias(regression.problem, regression.dataset.in_memory(), is_target, robust, n_jobs)
    if pilot is not None:
        origin = f"one step from a refit of {len(pilot):,} columns, by the nodewise lasso"
    elif tests.bias_reduced:
        origin = "the unpenalized fit of all terms, with Firth's bias reduction for few events"
    else:
        origin = "the unpenalized fit of all terms, as there are enough rows"
    findings = _wald_findings(regression, is_target, columns, tests, origin, robust)
    if pilot is not None:
        findings.notes.append("The method assumes that few of the coefficients are large.")
    return findings


def _are_smooths_crowded(regression: Regression) -> bool:
    """Tell whether the only variance components are smooths, and the other columns too many to fit beside them."""
    structure = regression.structure
    if not structure.components or structure.random_columns.any():
        return False
    return not has_enough_rows(regression.dataset.in_memory().sample, structure)


def _by_debiasing_curves(
    regression: Regression, is_target: Array | None, robust: bool, n_jobs: int | None
) -> LabelledFindings:
    """Debias a sparse fit in which each curve is a group of columns like any other."""
    unsmoothed = replace(regression, structure=replace(regression.structure, components=()))
    findings = _by_debiasing(unsmoothed, is_target, robust, n_jobs)
    findings.notes.append(
        f"{_TWO_ROWS_NOTE} The rows are too few to fit all terms at once, so the curves are not smoothed here: "
        "their tests have less power, and their bands are wider."
    )
    return findings


def _at_full_model(regression: Regression) -> Regression:
    """Return the regression with any extra parameters of its family as the unpenalized fit of all terms has them."""
    if not regression.family.extra_params or 2 * regression.fixed.dataset.sample.p > regression.dataset.sample.n:
        return regression
    return fit_regression(regression, FitRequest(lam=0.0, rule=Auto(), grid=None, relax=None)).regression


def _by_marginal_likelihood(regression: Regression, is_target: Array | None, robust: bool) -> LabelledFindings:
    sample = regression.dataset.in_memory().sample
    structure = regression.structure
    columns = np.flatnonzero(np.isfinite(structure.fixed.column_factors))
    check_enough_rows(sample, structure)
    tested = None if is_target is None else columns[is_target[structure.groups.of_column[columns]]]
    tests = infer_with_components(sample, structure, columns, robust, tested)
    origin = f"the {_name_of_likelihood(sample.family)} fit of all terms, with none selected out"
    return _wald_findings(regression, is_target, columns, tests, origin, robust)


def _name_of_likelihood(family: Family) -> str:
    """Return how a family's variance components are estimated."""
    if family.quadratic:
        return "REML"
    return "quasi-likelihood" if family.of_residuals else "Laplace"


def _component_facts(regression: Regression) -> list[Fact]:
    """Return what a reader must know of any random effects."""
    labels = [component.label for component in regression.structure.components if component.random]
    return [("Random effects", f"{', '.join(labels)}; effects are for a group whose own are zero")] if labels else []


def _by_double_selection(
    regression: Regression, is_target: Array, robust: bool, n_jobs: int | None
) -> LabelledFindings:
    selection = select_twice(regression.problem, is_target, robust, n_jobs)
    controls = _controls_table(regression, selection)
    n_controls = np.count_nonzero(np.isfinite(regression.fixed.structure.factors) & ~is_target)
    kind = "marginal likelihood" if regression.structure.components else "unpenalized"
    origin = f"the {kind} fit with {len(controls):,} of {n_controls:,} controls"
    if isinstance(selection.tests, SlopeTests) and selection.tests.bias_reduced:
        origin += ", with Firth's bias reduction for few events"
    findings = _wald_findings(regression, is_target, selection.columns, selection.tests, origin, robust)
    findings.notes.append(
        "The method assumes that a few controls suffice to predict the response, and a few the terms of interest. "
        "The effects are causal only if the controls include every confounder."
    )
    if _are_controls_many(regression.fixed, is_target):
        findings.notes.append(
            "With more columns of controls than rows, confounding that is spread thinly over several of them "
            "cannot be told from noise. It would go unadjusted, and the intervals would cover too rarely."
        )
    return replace(findings, controls=controls)


def _are_controls_many(regression: Regression, is_target: Array) -> bool:
    """Tell whether the controls have more columns than there are rows, so that no fit could adjust for all."""
    structure = regression.structure
    is_control = np.isfinite(structure.factors) & ~is_target
    return bool(structure.groups.columns.sizes[is_control].sum() > regression.dataset.sample.tally.nobs)


def _controls_table(regression: Regression, selection: DoubleSelection) -> pd.DataFrame:
    """Return a row for each control of the final fit, which tells the steps that chose it."""
    terms = group_index(regression)
    reasons = {"always kept": selection.kept} if selection.kept.any() else {}
    reasons["for the response"] = selection.for_response
    reasons |= {f"for {terms[target]}": selected for target, selected in selection.for_targets.items()}
    table = pd.DataFrame(reasons, terms)
    return table[table.any(axis=1)]


def _wald_findings(
    regression: Regression,
    is_target: Array | None,
    columns: Array,
    tests: SlopeTests | ComponentTests,
    origin: str,
    robust: bool,
) -> LabelledFindings:
    """Label the tests of some columns. `origin` says where the estimates come from."""
    labels = SlopeLabels.of(regression.fixed)
    groups = regression.fixed.structure.groups
    estimates, errors, df = (labels.on_all_columns(values, columns) for values in tests.slopes)
    terms = {"columns": groups.columns.sizes, "p_value": tests.term_pvalues, "p_adjusted": holm(tests.term_pvalues)}

    is_shown = np.ones(len(groups), bool) if is_target is None else is_target
    is_curve = curve_columns(regression.fixed.structure)
    n_coefficients = np.count_nonzero(is_shown[groups.of_column] & ~is_curve) * labels.n_outputs
    notes = [
        f"p_adjusted is Holm's, over {_tested_terms(is_target)}. "
        "The coefficients' p-values and intervals are not adjusted."
    ]
    if groups.ancestors.sizes[is_shown].any():
        notes.append("A term is tested after all others except the interactions that contain it.")
    if isinstance(tests, ComponentTests) and is_curve.any():
        terms = {"columns": terms["columns"], "edf": tests.term_edf} | terms
        notes.append(_TWO_ROWS_NOTE)
    if isinstance(tests, ComponentTests) and len(tests.separated):
        notes.append(
            f"The outcomes are separated along {listed(labels.names[tests.separated].tolist())}, so those slopes have "
            "no finite estimate, and their terms' tests no power. Merge the levels that have only one outcome."
        )
        warn(notes[-1], DataWarning)
    shown_columns = is_shown[groups.of_column]
    notes += _cluster_notes(regression, robust, estimates[:, shown_columns], errors[:, shown_columns])

    return LabelledFindings(
        labels=labels,
        terms=pd.DataFrame(terms, group_index(regression)),
        estimates=estimates,
        errors=errors,
        pvalues=labels.on_all_columns(tests.slopes.pvalues, columns),
        df=df,
        limits=partial(wald_limits, estimates, errors, df),
        combinations=tests.combinations,
        facts=[
            *model_facts(regression),
            ("Coefficients", int(n_coefficients)),
            ("Estimates", origin),
            *_component_facts(regression),
            _errors_fact(regression, robust),
        ],
        notes=notes,
        is_target=is_target,
    )


def _tested_terms(is_target: Array | None) -> str:
    return "all terms" if is_target is None else "the terms of interest"


def holm(pvalues: Array) -> Array:
    """Adjust p-values by Holm's step-down method. NaN is no test, and does not count."""
    n_tests = np.count_nonzero(~np.isnan(pvalues))
    # NaN sorts last.
    order = np.argsort(pvalues)[:n_tests]
    n_remaining = np.arange(n_tests, 0, -1)
    adjusted = np.full(len(pvalues), np.nan)
    adjusted[order] = np.maximum.accumulate(pvalues[order] * n_remaining).clip(max=1)
    return adjusted


def wald_limits(estimates: Array, errors: Array, df: Array, alpha: float) -> tuple[Array, Array]:
    half_width = critical_values(alpha, df) * errors
    return estimates - half_width, estimates + half_width


def _by_splitting(
    regression: Regression,
    is_target: Array | None,
    robust: bool,
    *,
    n_splits: int,
    max_columns: int | None,
    seed: int,
    n_jobs: int | None,
) -> LabelledFindings:
    labels = SlopeLabels.of(regression.fixed)
    groups = regression.fixed.structure.groups
    splits = split_repeatedly(regression.problem, n_splits, max_columns, robust, seed, n_jobs, is_target)
    if not splits.converged:
        warn("Some of the fits on halves of the data did not converge.", ConvergenceWarning)
    estimates = labels.on_all_columns(_median_of_splits(splits.values), splits.columns)
    terms = {"columns": groups.columns.sizes, "frequency": splits.frequencies, "p_adjusted": splits.pvalues}
    selection = f"{splits.penalty}, by AIC, at most {splits.max_columns:,} columns"
    note = (
        f"P-values are by term. They and the intervals are adjusted for {_tested_terms(is_target)}, and assume that "
        "a half of the rows selects every term that matters. frequency: the share of splits that selected the term; "
        "one that is rarely selected has no finite interval."
    )
    return LabelledFindings(
        labels=labels,
        terms=pd.DataFrame(terms, group_index(regression)),
        estimates=estimates,
        errors=labels.on_all_columns(_median_of_splits(splits.errors), splits.columns),
        df=labels.on_all_columns(_median_of_splits(splits.df), splits.columns),
        pvalues=np.broadcast_to(splits.pvalues[groups.of_column], estimates.shape),
        limits=partial(_split_limits, labels, splits.columns, splits.limits),
        combinations=None,
        facts=[
            *model_facts(regression),
            ("Splits", n_splits),
            *_component_facts(regression),
            ("Selection", selection),
            _errors_fact(regression, robust),
        ],
        notes=[note],
        is_target=is_target,
    )


def _median_of_splits(by_split: Array) -> Array:
    """Return the medians over the first axis, flattened, of the splits that have a value."""
    # pandas skips NaN and, unlike NumPy, does not warn where that is all there is.
    return pd.DataFrame(by_split.reshape(len(by_split), -1)).median().to_numpy()


def _split_limits(labels: SlopeLabels, columns: Array, limits: Limits, alpha: float) -> tuple[Array, Array]:
    """Return the `limits` of some columns, and unbounded intervals for those that no split selected."""
    lower, upper = limits(alpha)
    return labels.on_all_columns(lower, columns, -np.inf), labels.on_all_columns(upper, columns, np.inf)
