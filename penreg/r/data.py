"""The data of a call: ``(x, y)`` as in R, or a formula and a table."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from penreg.arrays import Array
from penreg.calls import explains_mistakes
from penreg.data.model_data import InMemoryModelData
from penreg.errors import ArgumentError, DataError, check_count
from penreg.families import Family, Outcome
from penreg.formula import ModelFrame, align, build, build_arrays, caller_scope, formula_text
from penreg.formula.matrices import MatrixSpec
from penreg.r.splines import ExpandedMatrix
from penreg.selection.folds import assign_folds
from penreg.solvers.solver_data import InMemorySolverData

#: Above this many cells in x, a fold's fit takes long enough to be worth a thread of its own.
_THREADED_CELLS = 50_000
#: Numbers that differ by less than this share of the largest are the same.
_ROUNDING = 1e-10


@explains_mistakes
class Stratified(NamedTuple):
    """A survival response together with its strata, as `stratify_surv` returns it.

    Attributes
    ----------
    y : array_like of shape (n, 2) or (n, 3)
        The columns (time, status), or (start, stop, status).
    strata : array_like of shape (n,)
        The label of each row's stratum.

    Examples
    --------
    >>> from penreg import r
    >>> r.stratify_surv([[5, 1], [8, 0]], ["a", "b"]).strata
    ['a', 'b']
    """

    y: Any
    strata: Any


@explains_mistakes
def stratify_surv(y: ArrayLike, strata: ArrayLike) -> Stratified:
    """Attach strata to a survival response, like glmnet's ``stratifySurv``.

    Each stratum has a baseline hazard of its own, and all share the coefficients.

    Parameters
    ----------
    y : array_like of shape (n, 2) or (n, 3)
        The columns (time, status), or (start, stop, status).
    strata : array_like of shape (n,)
        The label of each row's stratum.

    Returns
    -------
    Stratified
        What to pass as `y` to `glmnet` or `cv_glmnet`, with ``family="cox"``.

    Examples
    --------
    >>> import numpy as np
    >>> from penreg import r
    >>> rng = np.random.default_rng(0)
    >>> x = rng.normal(size=(100, 4))
    >>> time = rng.exponential(np.exp(-x[:, 0]))
    >>> y = np.column_stack([time, rng.random(100) < 0.8])
    >>> stratified = r.stratify_surv(y, np.arange(100) % 2)
    >>> r.glmnet(x, stratified, family="cox").coef(s=0.15).squeeze().round(2).tolist()
    [0.82, 0.0, 0.0, 0.0]
    """
    return Stratified(y, strata)


class RModelData(InMemoryModelData):
    """The rows of a call, read by R's conventions.

    Parameters
    ----------
    x, y
        A matrix and a response, or a formula and its data.
    offset : array_like, optional
        A vector, or a matrix with a column for each class or response.
    failures_first : bool
        Whether a two-column `y` counts failures and then successes, as glmnet's binomial does.

    Attributes
    ----------
    n, p : int
        The number of complete rows, with those of weight zero, and of columns.
    """

    joins_episodes = False  # R standardizes over all rows

    def __init__(
        self,
        x: Any,
        y: Any,
        family: Family,
        *,
        weights: ArrayLike | None = None,
        offset: ArrayLike | None = None,
        intercept: bool = True,
        failures_first: bool = False,
    ) -> None:
        if y is None:
            raise ArgumentError("Pass x and y, or a formula and its data.")
        if isinstance(x, ExpandedMatrix):
            raise ArgumentError("expand_spline makes groups, which only grpreg's functions take. Pass its field X.")
        self.failures_first = failures_first
        self.offset_is_matrix = offset is not None and np.ndim(offset) == 2 and np.shape(offset)[1] > 1

        # A model frame holds only a vector offset, so a matrix is attached to the outcome afterwards.
        extras = {"weights": weights, "offset": None if self.offset_is_matrix else offset}
        x = formula_text(x)
        if isinstance(x, str):
            frame = build(x, y, scope=caller_scope(), extras=extras)
        else:
            frame = _frame_from_arrays(x, y, extras)
            if failures_first:
                frame = _with_successes_first(frame)
        super().__init__(frame, family)
        if self.offset_is_matrix:
            self.whole = replace(self.whole, offset=self._matrix_offset("offset", offset, frame))
            self.outcome = self.whole if self.used is None else self.whole.take(self.used)

        self.intercept = bool(intercept) and frame.spec.intercept
        self.n, self.p = frame.design.shape
        if not self.p:
            raise DataError("The model has no predictor, so there is nothing to penalize.")

    @cached_property
    def names(self) -> list[str]:
        """The names of the columns. Those of a bare matrix are R's: V1, V2, and so on."""
        if isinstance(self.frame.spec, MatrixSpec):
            return [f"V{j + 1}" for j in range(self.p)]
        return list(self.frame.spec.names)

    @property
    def strata_labels(self) -> list[Any]:
        """The label of each stratum's code, for a survival response with strata."""
        levels = self.frame.spec.strata_levels
        return np.unique(self.frame.extras["strata"]).tolist() if levels is None else list(levels)

    @property
    def worth_threads(self) -> bool:
        """Whether the folds of a cross-validation gain from running side by side."""
        return self.n * self.p > _THREADED_CELLS

    def in_column_order(self, name: str, values: Any) -> Any:
        """Put a dict or Series that goes by the columns' names in their order, and return anything else as it is."""
        by_name = hasattr(values, "keys") and all(isinstance(key, str) for key, _ in values.items())
        if not by_name:
            return values
        for column in self.names:
            if column not in values:
                raise ArgumentError(f"{name} goes by name, and has no value for the column {column!r}.")
        return [values[column] for column in self.names]

    def centred_columns(self, columns: Array) -> Array:
        """Return some columns less their means, as a dense array of shape (columns, rows)."""
        sample = self.sample
        return np.ascontiguousarray((sample.design.select(columns).toarray() - sample.mean[columns]).T)

    def check_same(self, *, x: Any, y: Any, weights: ArrayLike | None, offset: ArrayLike | None) -> None:
        """Check the data that R's methods ask for again. Other data would be ignored, so they are an error."""
        if x is None and y is None and weights is None and offset is None:
            return
        if x is None or y is None:
            raise ArgumentError("A fit keeps its data, so pass none of them again, or at least x and y.")
        again = RModelData(x, y, self.family, weights=weights, offset=offset, failures_first=self.failures_first)
        same = (again.n, again.p) == (self.n, self.p)
        if same:
            # One mixture of the columns stands for them all.
            mixture = np.random.default_rng(0).normal(size=(1, self.p))
            pairs = [(again.frame.design.dot(mixture), self.frame.design.dot(mixture))]
            parts = ["y", "stop"] + ["weights"] * (weights is not None) + ["offset"] * (offset is not None)
            pairs += [(getattr(again.whole, part), getattr(self.whole, part)) for part in parts]
            same = all(_same_numbers(given, own) for given, own in pairs)
        if not same:
            raise ArgumentError("x, y, weights and offset must be those of the fit. It keeps them, so leave them out.")

    def training_sample(self, held_out: Array) -> InMemorySolverData:
        """Return the sample without some rows, which are positions among all `n`."""
        if self.used is not None:
            # The sample lacks the rows of weight zero, so its positions differ.
            held_out = np.flatnonzero(np.isin(self.used, held_out))
        sample = self.sample.without(held_out)
        self.family.check_informative(sample.outcome, "The response outside one of the folds")
        return sample

    def fold_labels(
        self,
        name: str,
        given: ArrayLike | None,
        *,
        nfolds: int,
        seed: int | None,
        min_folds: int,
        classes: Array | None = None,
    ) -> Array:
        """Return each row's fold: as `given` in the argument `name`, or drawn at random, balanced over `classes`."""
        if given is None:
            seed = 0 if seed is None else check_count("seed", seed, 0)
            nfolds = check_count("nfolds", nfolds, min_folds, self.n)
            return assign_folds(self.n, nfolds, seed, classes) + 1  # R numbers folds from one
        if seed is not None:
            raise ArgumentError(f"seed draws the folds, so it has no use together with {name}.")
        # The user's labels cover the incomplete rows too, which a formula has dropped.
        aligned = align(given, self.frame.source_index, self.n + self.frame.n_dropped, name)
        folds = np.asarray(aligned)[self.frame.rows]
        if not _all_finite_numbers(folds) or len(np.unique(folds)) < min_folds:
            raise ArgumentError(f"{name} must give each row the number of its fold, in {min_folds} or more folds.")
        return folds

    def new_rows(self, new: Any, offset: ArrayLike | None = None) -> tuple[ModelFrame, Array | None]:
        """Return new data coded as in training, and its offset if the model has one."""
        if new is None:
            raise ArgumentError("This type of prediction needs the rows to predict for, as its first argument.")
        spec = self.frame.spec
        # An offset that came as values, and not as the name of a column, cannot be looked up in the new data.
        offset_came_as_values = "offset" in spec.extras and spec.extras["offset"] is None
        if offset is None and (self.offset_is_matrix or offset_came_as_values):
            raise ArgumentError("The model was fitted with an offset, so predictions need newoffset=.")
        if offset is not None and self.whole.offset is None:
            raise ArgumentError("The model was fitted without an offset, so newoffset has no place in it.")
        if self.offset_is_matrix:
            frame = spec.apply(new, offset=None)
            return frame, self._matrix_offset("newoffset", offset, frame)
        frame = spec.apply(new, offset=offset)
        return frame, frame.offset

    def _matrix_offset(self, name: str, offset: ArrayLike | None, frame: ModelFrame) -> Array:
        """Check an offset of shape (rows, outputs), and return it on the frame's rows, as (outputs, rows)."""
        shape = (len(frame.rows) + frame.n_dropped, len(self.whole.y))
        values = np.asarray(offset)
        if values.shape != shape or not _all_finite_numbers(values):
            raise DataError(f"{name} must be finite numbers of shape {shape}, a column for each class or response.")
        return np.ascontiguousarray(values[frame.rows].T, dtype=float)


def _same_numbers(first: Array | None, second: Array | None) -> bool:
    if first is None or second is None:
        return first is second
    return first.shape == second.shape and bool(np.abs(first - second).max() <= _ROUNDING * np.abs(second).max())


def _all_finite_numbers(values: Array) -> bool:
    return values.dtype.kind in "iuf" and bool(np.isfinite(values).all())


def _frame_from_arrays(x: Any, y: Any, extras: dict[str, Any]) -> ModelFrame:
    """Return the model frame of a matrix and a response. As in R, a missing value is an error."""
    if isinstance(y, Stratified):
        extras = extras | {"strata": y.strata}
        y = y.y
    frame = build_arrays(y, x, extras=extras)
    if frame.n_dropped:
        raise DataError(
            f"{frame.n_dropped:,} rows have missing values in x, y, weights or offset. Drop them, fill them "
            "with make_x(na_impute=True), or pass a formula and data, which drops such rows."
        )
    if "strata" not in frame.extras:
        return frame
    _, stratum_codes = np.unique(frame.extras["strata"], return_inverse=True)
    return replace(frame, strata=stratum_codes)


def _with_successes_first(frame: ModelFrame) -> ModelFrame:
    """Swap a response of (failures, successes) into the order that the binomial family reads."""
    response = frame.response
    if response is None or response.kind != "cbind":
        return frame
    return replace(frame, response=replace(response, values=response.values[:, ::-1]))


def read_response(y: Any, family: Family, weights: ArrayLike | None, *, failures_first: bool) -> Outcome:
    """Return the outcome of a response that comes without predictors."""
    n_rows = len(y.y) if isinstance(y, Stratified) else len(y)
    placeholder = np.zeros((n_rows, 1))
    return RModelData(placeholder, y, family, weights=weights, failures_first=failures_first).whole
