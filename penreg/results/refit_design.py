"""The dense design on which statsmodels refits a selected model."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse

from penreg.arrays import Array
from penreg.data.needs import Needs
from penreg.design import Dense, Design
from penreg.errors import DataError, SizeError
from penreg.results.solved_fit import SolvedFit
from penreg.solvers.basis import Basis, Mixing
from penreg.solvers.collinear import independent_columns
from penreg.solvers.solver_data import InMemorySolverData

#: The largest design that is handed to statsmodels, which copies it several times: 1.6 GB of doubles.
MAX_CELLS = 200_000_000
#: The name of a sum of more columns lists only the first two and the last.
_MAX_LISTED = 4
#: Weights that differ from one by less than this are one but for rounding.
_ROUNDING = 1e-12


class _Directions(NamedTuple):
    """The combinations of the model's columns that get a coefficient in the refit.

    Attributes
    ----------
    weights : sparse array of shape (directions, p)
    names : list of str
    """

    weights: scipy.sparse.csr_array
    names: list[str]


def refit_design(fit: SolvedFit, whole_terms: bool) -> pd.DataFrame:
    """Return the refit's columns on the rows used."""
    dataset = fit.regression.dataset.in_memory()
    index = dataset.frame.index if dataset.used is None else dataset.frame.index[dataset.used]
    return _coded(fit, _refit_directions(fit, whole_terms), dataset.design).set_axis(index)


def new_refit_design(fit: SolvedFit, new: Any, whole_terms: bool, unseen: str) -> pd.DataFrame:
    """Return the refit's columns on every row of new data, with NaN in those that lack an input."""
    directions = _refit_directions(fit, whole_terms)
    columns = np.unique(directions.weights.indices)
    needs = Needs(columns, used=np.ones((1, len(columns)), dtype=bool))
    spec = fit.predictor.spec
    # An offset is no column of the design, so new data need not have the one that was given as an option.
    frame = spec.apply(new, needs=needs, unseen=unseen, offset=0.0 if "offset" in spec.extras else None)
    return frame.on_all_rows(_coded(fit, directions, frame.design))


def _coded(fit: SolvedFit, directions: _Directions, design: Design) -> pd.DataFrame:
    """Return some rows' values in each direction, after any intercept."""
    table = pd.DataFrame(_values(directions, design), columns=directions.names)
    if fit.predictor.intercept:
        table.insert(0, "Intercept", 1.0, allow_duplicates=True)
    return table


def _values(directions: _Directions, design: Design) -> Array:
    n_rows = design.shape[0]
    columns = np.unique(directions.weights.indices)
    check_cells(n_rows * len(columns))
    if not len(columns):
        return np.zeros((n_rows, 0))
    return design.select(columns).toarray() @ directions.weights[:, columns].T


def _refit_directions(fit: SolvedFit, whole_terms: bool) -> _Directions:
    """Return the selected columns, without those that the ones before them make redundant in the training rows."""
    dataset = fit.regression.dataset.in_memory()
    sample = dataset.sample
    weights, names = _free_directions(fit, whole_terms)
    n_params = len(names) + 1 if sample.intercept else len(names)
    if n_params >= sample.tally.nobs:
        raise DataError(
            f"The selected terms have {len(names):,} columns, too many for an unpenalized fit of "
            f"{sample.tally.nobs:,} rows. Use a larger lam, a penalty that selects, or whole_terms=False."
        )

    if names:
        values = _values(_Directions(weights, names), dataset.design)
        kept = independent_columns(InMemorySolverData(Dense(values), dataset.outcome, fit.family, dataset.intercept))
        weights = weights[kept]
        names = [names[j] for j in kept]
    if not (names or sample.intercept):
        raise DataError("No term is selected and the model has no intercept, so there is nothing to refit.")
    return _Directions(weights, names)


def check_cells(cells: float) -> None:
    """Refuse a design that is too large to hold densely."""
    if cells > MAX_CELLS:
        raise SizeError(f"The refit's dense design would have {cells:,.0f} cells; the limit is {MAX_CELLS:,}.")


def _free_directions(fit: SolvedFit, whole_terms: bool) -> _Directions:
    """Return the selected columns or, under a structured penalty, the combinations of them that the fit leaves free."""
    names = list(fit.regression.structure.names)
    support = fit.solution.supports()[0]
    # Several outputs must share one design, though each may fuse other columns.
    if isinstance(support, Basis) and fit.predictor.n_outputs == 1:
        if fit.final.directions is not None:
            support = Mixing(fit.final.directions)
        return _fused_directions(support, names)
    if whole_terms:
        columns = np.flatnonzero(fit.in_model[fit.terms.of_column])
    else:
        # Taking the only fit drops the columns whose slopes are all zero.
        columns = fit.predictor.coefs.take([0]).columns
    columns = columns[~fit.regression.structure.random_columns[columns]]
    identity = scipy.sparse.eye_array(len(names), format="csr")
    return _Directions(identity[columns], [names[j] for j in columns])


def _fused_directions(basis: Basis, names: list[str]) -> _Directions:
    """Return the directions of a basis in the order of their first columns, each with a largest weight of one."""
    # The first coordinate is the intercept, which the refit adds by itself.
    weights = scipy.sparse.csr_array(basis.sparse()[:, 1:])
    weights.eliminate_zeros()
    weights = weights[np.flatnonzero(np.diff(weights.indptr))].sorted_indices()
    first_columns = weights.indices[weights.indptr[:-1]]
    weights = weights[np.argsort(first_columns, kind="stable")]

    labels = []
    for row in range(weights.shape[0]):
        entries = slice(weights.indptr[row], weights.indptr[row + 1])
        values = weights.data[entries]
        weights.data[entries] = values / values[np.abs(values).argmax()]
        members = [names[j] for j in weights.indices[entries]]
        labels.append(_name_of_sum(members) if _are_ones(weights.data[entries]) else f"direction {row + 1}")
    return _Directions(weights, labels)


def _are_ones(values: Array) -> bool:
    return np.allclose(values, 1, rtol=0, atol=_ROUNDING)


def _name_of_sum(members: list[str]) -> str:
    if len(members) > _MAX_LISTED:
        members = [*members[:2], "...", members[-1]]
    return " + ".join(members)
