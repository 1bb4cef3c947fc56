"""The selected model, fitted without a penalty by statsmodels."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from penreg.arrays import Array
from penreg.errors import ArgumentError, DataError, SizeError
from penreg.families import GLM, Cox, Outcome
from penreg.solvers.basis import Basis
from penreg.solvers.linalg import whitener

MAX_CELLS = 200_000_000


def refit_selected(fit: Any, whole_terms: bool, options: dict[str, Any]) -> Any:
    """Return statsmodels' results on the rows used; for several responses, a dict of them."""
    dataset, family = fit.model.dataset, fit.family
    exog, response = _exog(fit, whole_terms), str(dataset.frame.spec.response_name)
    outcome = dataset.outcome
    if isinstance(family, Cox):
        return _cox(family, outcome, exog, response, options)
    if family.symmetric:
        return _multinomial(outcome, exog, response, options)
    if len(outcome.y) == 1:
        return _glm(family, outcome, pd.Series(outcome.y[0], exog.index, name=response), exog, options)
    responses = pd.DataFrame(outcome.y.T, exog.index, list(outcome.labels))
    return {name: _glm(family, outcome, y, exog, options) for name, y in responses.items()}


def _directions(fit: Any, whole_terms: bool) -> tuple[Any, list[str]]:
    """Return the combinations of columns that the fit leaves free, a row for each, and their names."""
    names, p = fit.model.layout.names, fit.course.p
    face = fit.course.faces()[0]
    if not isinstance(face, Basis) or fit.course.sample.n_outputs > 1:
        columns = fit.predictor.coefs.take([0]).columns
        if whole_terms:
            columns = np.flatnonzero(fit.in_model[fit.structure.of_column])
        return scipy.sparse.eye_array(p, format="csr")[columns], [names[j] for j in columns]
    rows = scipy.sparse.csr_array(face.sparse()[:, 1:])
    rows.eliminate_zeros()
    rows = rows[np.flatnonzero(np.diff(rows.indptr))].sorted_indices()
    rows = rows[np.argsort(rows.indices[rows.indptr[:-1]], kind="stable")]
    labels = []
    for i in range(rows.shape[0]):
        span = slice(*rows.indptr[i : i + 2])
        members, weights = [names[j] for j in rows.indices[span]], rows.data[span]
        weights /= weights[np.abs(weights).argmax()]
        listed = members if len(members) <= 4 else [*members[:2], "...", members[-1]]
        labels.append(" + ".join(listed) if np.allclose(weights, 1, 0, 1e-12) else f"direction {i + 1}")
    return rows, labels


def _exog(fit: Any, whole_terms: bool) -> pd.DataFrame:
    """Return the design of the refit, without the columns that those before them make redundant."""
    dataset = fit.model.dataset
    sample, (rows, names) = dataset.sample, _directions(fit, whole_terms)
    if len(names) + sample.intercept >= sample.n:
        raise DataError(
            f"The selected terms have {len(names):,} columns, too many for an unpenalized fit of "
            f"{sample.n:,} rows. Use a larger lam, a penalty that selects, or whole_terms=False."
        )
    columns = np.unique(rows.indices)
    _check_cells(sample.n * len(columns))
    values = np.zeros((sample.n, 0))
    if len(columns):
        values = dataset.design.select(columns).toarray() @ rows[:, columns].T
        centred = values - values[0] * sample.centred  # so that a constant becomes exactly zero
        centred -= centred.mean(axis=0) * sample.centred
        kept = whitener(centred.T @ centred)[0].diagonal() > 0
        values, names = values[:, kept], [name for name, keep in zip(names, kept, strict=True) if keep]
    if sample.intercept:
        values, names = np.column_stack([np.ones(sample.n), values]), ["Intercept", *names]
    if not names:
        raise DataError("No term is selected and the model has no intercept, so there is nothing to refit.")
    index = dataset.frame.index
    return pd.DataFrame(values, index if dataset.used is None else index[dataset.used], names)


def _check_cells(cells: float) -> None:
    if cells > MAX_CELLS:
        raise SizeError(f"The refit's dense design would have {cells:,.0f} cells; the limit is {MAX_CELLS:,}.")


def _glm(family: GLM, outcome: Outcome, endog: Any, exog: pd.DataFrame, options: dict[str, Any]) -> Any:
    import statsmodels.api as sm

    weights, offset = outcome.weights, None if outcome.offset is None else outcome.offset[0]
    if family.quadratic and offset is None:
        return (sm.OLS(endog, exog) if outcome.unweighted else sm.WLS(endog, exog, weights)).fit(**options)
    if outcome.trials is not None:
        counts = {"successes": endog * outcome.trials, "failures": (1 - endog) * outcome.trials}
        endog, weights = pd.DataFrame(counts), weights / outcome.trials
    model = sm.GLM(endog, exog, family.statsmodels(), offset=offset, var_weights=weights)
    return model.fit(**({"use_t": True} if family.quadratic else {}) | options)


def _repeats(counts: Array, width: int, model: str) -> Array:
    """Return each position as often as its count, for the models that take no weights."""
    whole = np.round(counts)
    if not np.allclose(counts, whole, rtol=1e-12, atol=0):
        raise ArgumentError(
            f"statsmodels' {model} takes no weights, and only whole numbers can be given as repeated rows. "
            "Use inference(), which takes any weights."
        )
    _check_cells(whole.sum() * width)
    return np.repeat(np.arange(len(counts)), whole.astype(np.int64))


def _multinomial(outcome: Outcome, exog: pd.DataFrame, response: str, options: dict[str, Any]) -> Any:
    import statsmodels.api as sm

    cells = _repeats((outcome.y * outcome.weights).T.ravel(), exog.shape[1], "MNLogit")
    rows, classes = np.divmod(cells, len(outcome.y))
    exog = exog.iloc[rows]
    endog = pd.Series(pd.Categorical.from_codes(classes, list(outcome.labels)), exog.index, name=response)
    return sm.MNLogit(endog, exog).fit(**{"disp": False, "maxiter": 100} | options)


def _cox(family: Cox, outcome: Outcome, exog: pd.DataFrame, response: str, options: dict[str, Any]) -> Any:
    import statsmodels.api as sm

    if not (outcome.unweighted or family.frequency_weights or family.ties == "breslow"):
        raise ArgumentError("statsmodels' PHReg takes no weights, and these are not repeated rows. Use inference().")
    rows = _repeats(outcome.weights, exog.shape[1], "PHReg")
    outcome, exog = outcome.take(rows), exog.iloc[rows]
    model = sm.PHReg(
        pd.Series(outcome.stop, exog.index, name=response),
        exog,
        status=outcome.y[0],
        # PHReg has a row at risk at its very start, where Surv does not.
        entry=None if outcome.start is None else np.nextafter(outcome.start, np.inf),
        strata=outcome.strata,
        offset=None if outcome.offset is None else outcome.offset[0],
        ties=family.ties,
    )
    return model.fit(**options)
