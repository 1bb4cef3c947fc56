"""What the regressor and the classifier share: parameters, fitting through `penreg.Model`, and prediction."""

from __future__ import annotations

import dataclasses
import numbers
import sys
from typing import Any, Self

import numpy as np
import pandas as pd
import scipy.sparse
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, is_classifier
from sklearn.model_selection import check_cv
from sklearn.utils import Tags, check_array
from sklearn.utils.metadata_routing import MetadataRequest, get_routing_for_object
from sklearn.utils.validation import check_is_fitted, validate_data

from penreg.arrays import Array
from penreg.data.columns import as_frame
from penreg.data.table import Table
from penreg.errors import ArgumentError, DataError, check_choice, check_flag
from penreg.families import Family
from penreg.model import Model
from penreg.penalties import PenaltyLike, as_penalty
from penreg.results.penalty_grid import changed_penalty
from penreg.selection import CV, Rule, as_rule
from penreg.sklearn.inputs import RenumberedSplits, read_groups, with_response

#: The sections of both estimators' docstrings; `own` is the parameter that only one has.
SHARED_SECTIONS = """
    Parameters
    ----------
    penalty : str, Penalty or mapping, default "auto"
        As in `penreg.Model`. A search can set its parameters, as in ``penalty__l1_ratio``, or those of one
        term's in a mapping, as in ``penalty__region__l1_ratio``.
    formula : str, optional
        The right side of a formula, as in ``"~ region + ns(age, 4)"``. An array's columns are x1, x2, ...
    lam : float or array_like, optional
        The strength, or a grid to choose it from. By default the grid is made from the data.
    select : str or Rule, default "cv"
        How to choose lam; see `penreg.selection`.
    cv : int, splitter or list of (train, test), default 10
        The folds of "cv" and "cv1se". A count gives shuffled folds, the same each time, that balance classes.
    n_lam : int, default 100
        The length of the default grid.
    lam_min_ratio : float, optional
        The default grid's last lam over its first.
    fit_intercept : bool, default True
        Whether to fit an intercept.
    standardize : bool, default True
        Whether to penalize each coefficient times its column's SD.
    penalty_factor, groups, bounds : optional
        As in `penreg.Model`.
    unseen : {{"raise", "average", "reference"}}, default "raise"
        What prediction does with a level that the training rows lacked.
    missing : {{"raise", "indicator"}}, default "raise"
        Whether NaN in X is refused, or gets a level or an indicator as in `penreg.Model`.
    {own}

    Attributes
    ----------
    intercept_ : float or ndarray
        The intercept of each output.
    coef_names_ : ndarray
        The names of the design's columns, which `coef_` follows.
    lam_ : float
        The strength used.
    results_ : penreg.Results
        For summaries, plots and saving.
"""


@dataclasses.dataclass(eq=False, repr=False)
class PenalizedEstimator(BaseEstimator):
    """The base of both estimators. A dataclass has the plain ``__init__`` that scikit-learn requires."""

    penalty: PenaltyLike = "auto"
    _: dataclasses.KW_ONLY
    formula: str | None = None
    lam: ArrayLike | None = None
    select: Rule | str = "cv"
    cv: Any = 10
    n_lam: int = 100
    lam_min_ratio: float | None = None
    fit_intercept: bool = True
    standardize: bool = True
    penalty_factor: Any = None
    groups: Any = None
    bounds: Any = None
    unseen: str = "raise"
    missing: str = "raise"

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = self.formula is None and not self._allows_nan
        tags.input_tags.allow_nan = self._allows_nan
        return tags

    def get_metadata_routing(self) -> MetadataRequest:
        """Say what metadata to route here.

        Returns
        -------
        MetadataRequest
            Unless told otherwise, it asks for `groups` if the splitter does.
        """
        request = super().get_metadata_routing()
        if request.fit.requests.get("groups") is None:
            folds = self.select.folds if isinstance(self.select, CV) else self.cv
            wanted = bool(get_routing_for_object(folds).consumes("split", ["groups"]))
            request.fit.add_request(param="groups", alias=wanted)
        return request

    def set_params(self, **params: Any) -> Self:
        """Set parameters.

        Parameters
        ----------
        **params
            By name. ``penalty__gamma`` and the like replace the penalty, which is immutable.

        Returns
        -------
        self
            The estimator.
        """
        nested = [name for name in params if name.startswith("penalty__")]
        setting = {name.removeprefix("penalty__"): params.pop(name) for name in nested}
        super().set_params(**params)
        if setting:
            self.penalty = changed_penalty(as_penalty(self.penalty), setting)
        return self

    @property
    def coef_(self) -> Array:
        """The coefficients of the design's columns, on their original scale."""
        check_is_fitted(self, "results_")
        # scikit-learn's selectors take any coef_ to have an entry for each column of X, and have no other way to be
        # told that it does not. Finding none, they read feature_importances_.
        caller = sys._getframe(1).f_globals.get("__name__", "")
        if caller.startswith("sklearn.feature_selection") and not self._design_is_x:
            raise AttributeError("coef_ follows the design's columns, and not those of X. Use feature_importances_.")
        return self._coef

    @coef_.setter
    def coef_(self, values: Array) -> None:
        self._coef = values

    @property
    def feature_importances_(self) -> Array:
        """For each column of X, the sum of the absolute coefficients of the terms that use it."""
        by_column = np.abs(np.atleast_2d(self.coef_)).sum(axis=0)
        if self._design_is_x:
            return by_column
        spec = self.results_._record.predictor.spec.fixed
        by_term = np.bincount(spec.terms.of_column, by_column, len(spec.terms))
        importances = dict.fromkeys(self._input_names(), 0.0)
        for term in np.flatnonzero(by_term).tolist():
            for name in importances.keys() & spec.term_inputs(term):
                importances[name] += by_term[term]
        return np.array(list(importances.values()))

    @property
    def _allows_nan(self) -> bool:
        return self.missing == "indicator"

    @property
    def _design_is_x(self) -> bool:
        """Whether the design's columns are those of X, with no factor, transform or interaction."""
        return list(self.coef_names_) == self._input_names()

    def _input_names(self) -> list[str]:
        """Return the names by which the model knows the columns of X."""
        if self._columns is None:
            return [f"x{j + 1}" for j in range(self.n_features_in_)]
        return [str(name) for name in self._columns]

    def _read_x(self, X: Any, reset: bool) -> Any:
        """Check X, and with `reset` remember its columns. A table stays one, so that its names and factors survive."""
        if hasattr(X, "columns"):
            frame = Table(as_frame(X)).frame  # which refuses repeated names
            validate_data(self, X, reset=reset, skip_check_array=True)
            X = frame
        else:
            finite = "allow-nan" if self._allows_nan else True
            formats = False if self._allows_nan else ["csc", "csr"]
            X = validate_data(self, X, reset=reset, accept_sparse=formats, dtype=np.float64, ensure_all_finite=finite)
        if reset:
            self._columns = list(X.columns) if isinstance(X, pd.DataFrame) else None
        if self.formula is None and self._columns is None:
            return X
        if scipy.sparse.issparse(X):
            raise DataError("A formula or named columns need a table or a dense array, and X is sparse.")
        # scikit-learn matches both rows and columns by position.
        names = self._columns or self._input_names()
        return pd.DataFrame(X).set_axis(names, axis=1).reset_index(drop=True)

    def _read_y(self, y: ArrayLike | None, dtype: type | None) -> Array:
        if y is None:
            raise DataError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        return check_array(y, ensure_2d=False, dtype=dtype, input_name="y", estimator=self)

    def _fit(
        self, X: Any, y: Any, weights: Array, family: Family | str, groups: ArrayLike | None, cluster: ArrayLike | None
    ) -> tuple[Array, Array]:
        """Fit, and return the slopes and the intercepts, each with a row for each output."""
        clusters = read_groups(cluster, len(weights), "cluster")
        fold_groups = clusters if groups is None else read_groups(groups, len(weights))
        model = self._model(X, y, weights, family, clusters)
        is_one_lam = self.lam is not None and not pd.api.types.is_list_like(self.lam)
        if is_one_lam:
            self.results_ = model.fit(self.lam)
        else:
            rule = self._rule(X, y, weights, fold_groups)
            path = model.path(self.lam, n_lam=self.n_lam, lam_min_ratio=self.lam_min_ratio)
            self.results_ = path.select(rule)
        predictor = self.results_._record.predictor.fixed
        self.lam_ = self.results_.lam
        self.coef_names_ = np.array(list(predictor.spec.names), dtype=object)
        return predictor.coefs.full(len(self.coef_names_))[0], predictor.intercepts[0].copy()

    def _model(self, X: Any, y: Any, weights: Array, family: Family | str, clusters: Array | None) -> Model:
        options: dict[str, Any] = {
            "family": family,
            "penalty": self.penalty,
            "weights": None if (weights == 1).all() else weights,
            "weight_type": "frequency" if _count_rows(weights) else "sampling",
            "cluster": clusters,
            "penalty_factor": self.penalty_factor,
            "groups": self.groups,
            "bounds": self.bounds,
            "standardize": self.standardize,
            "missing": check_choice("missing", self.missing, ("raise", "indicator")),
        }
        intercept = check_flag("fit_intercept", self.fit_intercept)
        if self.formula is None:
            return Model.from_arrays(y, X, intercept=intercept, **options)
        return Model(*with_response(self.formula, X, y, intercept), **options)

    def _rule(self, X: Any, y: Any, weights: Array, groups: Array | None) -> Rule:
        """Return the rule that `select` names, with the folds that `cv` and `groups` describe."""
        rule = as_rule(self.select)
        used = weights > 0
        n_rows = int(weights.sum() if _count_rows(weights) else used.sum())
        if n_rows < 2:
            raise DataError("lam cannot be chosen from 1 sample. Pass lam=.")
        if not isinstance(rule, CV):
            return rule
        if not isinstance(self.select, str):
            # A CV object brings its own folds.
            return rule if groups is None else dataclasses.replace(rule, groups=groups)
        if isinstance(self.cv, numbers.Integral):
            n_units = n_rows if groups is None else len(pd.unique(groups[used]))
            n_folds = min(int(self.cv), max(n_units, 2))
            return dataclasses.replace(rule, folds=n_folds, groups=groups)
        if isinstance(self.cv, str | float):
            raise ArgumentError(f"cv must be a count, a splitter or a list of splits; got {self.cv!r}.")
        labels = np.asarray(y)
        splitter = check_cv(self.cv, labels, classifier=is_classifier(self))
        return dataclasses.replace(rule, folds=RenumberedSplits(splitter.split(X, labels, groups), used))

    def _predict(self, X: Any, which: str) -> Array:
        check_is_fitted(self, "results_")
        predictions = self.results_.predict(self._read_x(X, reset=False), which, unseen=self.unseen)
        values = predictions.to_numpy(copy=True)
        gaps = np.flatnonzero(np.isnan(values).reshape(len(values), -1).any(axis=1))
        if len(gaps):
            raise DataError(f"X gives NaN in {len(gaps):,} row(s), first at position {gaps[0]}. Impute them.")
        return values


def _count_rows(weights: Array) -> bool:
    """Tell whether weights count rows, as scikit-learn's do. Fractions, as boosting gives them, cannot."""
    return bool((weights == np.round(weights)).all())
