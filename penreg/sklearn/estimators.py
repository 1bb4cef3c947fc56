"""The regressor and the classifier."""

from __future__ import annotations

import dataclasses
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import log_softmax
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, column_or_1d
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from penreg.arrays import Array
from penreg.calls import explains_mistakes
from penreg.data.automatic_family import is_automatic
from penreg.data.frame import Response
from penreg.errors import ArgumentError, DataError, check_choice
from penreg.families import Family, as_family
from penreg.sklearn.base import SHARED_SECTIONS, PenalizedEstimator
from penreg.sklearn.inputs import check_indexes, holds_survival, read_weights, survival_matrix

_FAMILY = """family : str or family, default "auto"
        As in `penreg.Model`, but not for classes. "auto" is Gaussian, or Cox for scikit-survival's record array."""
_CLASS_WEIGHT = """class_weight : dict or "balanced", optional
        Multiplies the weights, class by class.
    family : "auto", "ordinal" or Ordinal, default "auto"
        "auto" is binomial or multinomial. An ordinal model takes y's order: that of its numbers, or of an ordered
        category. It has one row of `coef_`, and `intercept_` is minus its thresholds."""


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class PenalizedRegressor(RegressorMixin, PenalizedEstimator):
    __doc__ = f"""Penalized regression of one response, or several Gaussian ones, with the objective of `penreg.Model`.
{SHARED_SECTIONS.format(own=_FAMILY)}
    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from penreg.sklearn import PenalizedRegressor
    >>> X, y = load_diabetes(return_X_y=True)
    >>> round(PenalizedRegressor("lasso").fit(X, y).score(X, y), 2)
    0.52
    """

    family: Any = "auto"

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = self.family in ("auto", "gaussian")
        tags.target_tags.positive_only = self.family in ("poisson", "gamma", "negative_binomial", "tweedie")
        return tags

    @explains_mistakes
    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        cluster: ArrayLike | None = None,
    ) -> Self:
        """Fit the model, and choose lam unless it is given.

        Parameters
        ----------
        X : array_like, sparse matrix or DataFrame
            A row for each sample. A table may hold factors.
        y : array_like
            The response; for the Gaussian family, it may have several columns. For survival, a record array as in
            scikit-survival, or the columns (time, event).
        sample_weight : array_like, optional
            Whole numbers count rows; others only weigh them against one another.
        groups : array_like, optional
            A label for each row, such as a patient's, for the cross-validation that chooses lam.
        cluster : array_like, optional
            A label for each row, as in `penreg.Model`. Folds keep clusters whole, and `results_` allows for them.

        Returns
        -------
        self
            The fitted estimator.
        """
        family = self._family_for(y)
        if family.multiclass or family.ordered:
            raise ArgumentError(f"The {family.name} family has no mean to predict. Use PenalizedClassifier or Model.")
        check_indexes(X, y=y, sample_weight=sample_weight, groups=groups, cluster=cluster)
        X = self._read_x(X, reset=True)
        response = self._read_y(survival_matrix(y) if family.survival else y, np.float64)
        if not (family.multi_response or family.survival):
            response = column_or_1d(response, warn=True)
        weights = read_weights(sample_weight, X, response)
        slopes, intercepts = self._fit(X, response, weights, family, groups, cluster)
        # As in scikit-learn, a response of one dimension has no axis for the outputs.
        has_one_output = response.ndim == 1 or family.survival is not None
        self.coef_ = slopes[0] if has_one_output else slopes
        self.intercept_ = float(intercepts[0]) if has_one_output else intercepts
        return self

    def _family_for(self, y: ArrayLike) -> Family:
        if is_automatic(self.family):
            return as_family("cox" if holds_survival(y) else "gaussian")
        family = as_family(self.family)
        if holds_survival(y) and not family.survival:
            raise DataError(f'y holds survival times, which the {family.name} family does not fit. Use family="cox".')
        return family

    @explains_mistakes
    def predict(self, X: Any) -> Array:
        """Predict the means or, for survival, the log hazard ratios, as scikit-survival does.

        Parameters
        ----------
        X : array_like, sparse matrix or DataFrame
            With the columns that were fitted.

        Returns
        -------
        ndarray
            A value for each row, and a column for each response if y had columns.
        """
        check_is_fitted(self, "results_")
        which = "linear" if self.results_.family.survival else "mean"
        return self._predict(X, which).reshape(-1, *np.shape(self.intercept_))

    @explains_mistakes
    def score(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Score the predictions for some rows.

        Parameters
        ----------
        X, y, sample_weight
            As for `fit`.

        Returns
        -------
        float
            R-squared or, for survival, the concordance.
        """
        check_is_fitted(self, "results_")
        family = self.results_.family
        if family.survival is None:
            return super().score(X, y, sample_weight)
        response = self._read_y(survival_matrix(y), np.float64)
        kind = "cbind" if response.ndim == 2 else "numeric"
        weights = read_weights(sample_weight, X, response)
        outcome = family.read(Response("y", kind, response), weights, self.results_._record.predictor.labels)
        return float(family.survival.concordance(outcome, self.predict(X)[None])[0])


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class PenalizedClassifier(ClassifierMixin, PenalizedEstimator):
    __doc__ = f"""Penalized logistic regression, multinomial for more than two classes, as in `penreg.Model`.
{SHARED_SECTIONS.format(own=_CLASS_WEIGHT)}
    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from penreg.sklearn import PenalizedClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> PenalizedClassifier("lasso", lam=0.01).fit(X, y).predict(X[::50])
    array([0, 1, 2])
    """

    class_weight: dict[Any, float] | str | None = None
    family: Any = "auto"

    @explains_mistakes
    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        cluster: ArrayLike | None = None,
    ) -> Self:
        """Fit the model, and choose lam unless it is given.

        Parameters
        ----------
        X : array_like, sparse matrix or DataFrame
            A row for each sample. A table may hold factors.
        y : array_like
            The class of each row.
        sample_weight : array_like, optional
            Whole numbers count rows; others only weigh them against one another.
        groups : array_like, optional
            A label for each row, such as a patient's, for the cross-validation that chooses lam.
        cluster : array_like, optional
            A label for each row, as in `penreg.Model`. Folds keep clusters whole, and `results_` allows for them.

        Returns
        -------
        self
            The fitted estimator.
        """
        check_indexes(X, y=y, sample_weight=sample_weight, groups=groups, cluster=cluster)
        X = self._read_x(X, reset=True)
        target = column_or_1d(self._read_y(y, None), warn=True)
        check_classification_targets(target)
        weights = read_weights(sample_weight, X, target)
        self.classes_, codes = np.unique(target, return_inverse=True)
        if len(self.classes_) < 2:
            raise DataError(f"y has only one class, {self.classes_.tolist()[0]!r}, and a classifier needs two.")

        if not isinstance(self.class_weight, dict | None):
            check_choice("class_weight, unless a dict,", self.class_weight, ["balanced"])
        class_weights = compute_class_weight(self.class_weight, classes=self.classes_, y=target, sample_weight=weights)
        weights = weights * class_weights[codes]

        labels = pd.Categorical.from_codes(codes, self.classes_.tolist())
        if isinstance(getattr(y, "dtype", None), pd.CategoricalDtype) and not is_automatic(self.family):
            labels = pd.Categorical(y).remove_unused_categories()
        self.coef_, self.intercept_ = self._fit(X, labels, weights, self._family(), groups, cluster)
        return self

    def _family(self) -> Family:
        if is_automatic(self.family):
            return as_family("binomial" if len(self.classes_) == 2 else "multinomial")
        family = as_family(self.family)
        if not family.ordered:
            raise ArgumentError(f'The family of a classifier is "auto" or an ordinal one, not {family.title}.')
        return family

    @explains_mistakes
    def decision_function(self, X: Any) -> Array:
        """Predict on the scale of the linear predictor.

        Parameters
        ----------
        X : array_like, sparse matrix or DataFrame
            With the columns that were fitted.

        Returns
        -------
        ndarray
            The log odds of the second class, or a column for each of several. Those of an ordinal model are the
            logs of the probabilities.
        """
        if is_automatic(self.family):
            return self._predict(X, "linear")
        scores = np.log(np.maximum(self.predict_proba(X), np.finfo(float).tiny))
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores

    @explains_mistakes
    def predict_proba(self, X: Any) -> Array:
        """Predict each class's probability.

        Parameters
        ----------
        X : array_like, sparse matrix or DataFrame
            With the columns that were fitted.

        Returns
        -------
        ndarray
            A column for each of `classes_`.
        """
        means = self._predict(X, "mean")
        if means.ndim == 1:
            return np.column_stack([1 - means, means])
        # scikit-learn needs `classes_` sorted, which an ordinal model's own need not be.
        return means[:, pd.Index(self.results_._record.predictor.labels).get_indexer(self.classes_)]

    @explains_mistakes
    def predict_log_proba(self, X: Any) -> Array:
        """Predict the logarithm of each class's probability, which stays finite where that rounds to zero.

        Parameters
        ----------
        X : array_like, sparse matrix or DataFrame
            With the columns that were fitted.

        Returns
        -------
        ndarray
            A column for each of `classes_`.
        """
        return log_softmax(self._class_scores(X), axis=1)

    @explains_mistakes
    def predict(self, X: Any) -> Array:
        """Predict the most probable class.

        Parameters
        ----------
        X : array_like, sparse matrix or DataFrame
            With the columns that were fitted.

        Returns
        -------
        ndarray
            One of `classes_` for each row.
        """
        likeliest = self._class_scores(X).argmax(axis=1)
        return self.classes_[likeliest]

    def _class_scores(self, X: Any) -> Array:
        """Return a linear predictor for each class; of two classes, the first has zero."""
        eta = self.decision_function(X)
        return np.column_stack([np.zeros(len(eta)), eta]) if eta.ndim == 1 else eta
