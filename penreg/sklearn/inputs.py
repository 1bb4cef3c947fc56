"""scikit-learn's arguments to ``fit``, in the forms that a `penreg.Model` takes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils import check_consistent_length

from penreg.arrays import Array
from penreg.data.columns import shared_index
from penreg.data.frame import read_endog
from penreg.data.survival import state_field
from penreg.data.values import as_numbers
from penreg.errors import ArgumentError, DataError, DataWarning, warn


class RenumberedSplits:
    """A splitter of given splits, renumbered for the rows of positive weight, which are all that a model sees."""

    def __init__(self, pairs: Iterable[tuple[Array, Array]], used: Array) -> None:
        new_positions = np.cumsum(used) - 1

        def renumbered(rows: Array) -> Array:
            return new_positions[rows][used[rows]]

        splits = [(renumbered(train), renumbered(test)) for train, test in pairs]
        self.pairs = [(train, test) for train, test in splits if len(train) and len(test)]

    def get_n_splits(self) -> int:
        return len(self.pairs)

    def split(self, *_: object) -> Iterator[tuple[Array, Array]]:
        return iter(self.pairs)


def check_indexes(X: Any, **others: Any) -> None:
    """Point out pandas objects whose labels disagree, since scikit-learn matches rows by position."""
    index = shared_index({"X": X, **others})
    for name, values in others.items():
        if isinstance(values, pd.Series | pd.DataFrame) and not values.index.equals(index):
            warn(
                f"The index of {name} differs from the data's, and rows are matched by position. Use "
                ".reindex(X.index) to match them by label, or .to_numpy() if position is meant.",
                DataWarning,
            )


def holds_survival(y: object) -> bool:
    """Tell whether a response is a record array of survival times, as in scikit-survival."""
    return isinstance(y, np.ndarray) and state_field(y.dtype) is not None


def survival_matrix(y: Any) -> Any:
    """Return a record array or a table of survival times as the numbers (time, state), and anything else as it is."""
    if not (holds_survival(y) or isinstance(y, pd.DataFrame)):
        return y
    _, block = read_endog(y, None, len(y))
    return as_numbers(block)


def read_groups(groups: ArrayLike | None, n_rows: int, name: str = "groups") -> Array | None:
    if groups is None:
        return None
    labels = np.asarray(groups)
    if labels.shape != (n_rows,):
        raise DataError(f"{name} has the shape {labels.shape}, and there are {n_rows:,} rows.")
    return labels


def read_weights(sample_weight: ArrayLike | None, X: Any, y: Array) -> Array:
    """Return a weight for each row, from none, one for all, or one for each."""
    check_consistent_length(X, y)
    try:
        weights = np.asarray(1.0 if sample_weight is None else sample_weight, dtype=float)
    except (TypeError, ValueError) as error:
        raise DataError(f"sample_weight must be a number for each row: {error}.") from None
    if weights.shape not in ((), (len(y),)):
        raise DataError(f"sample_weight has the shape {weights.shape}, and there are {len(y):,} rows.")
    if not weights.any():
        raise DataError("Every sample weight is zero.")
    return weights * np.ones(len(y))


def with_response(formula: object, X: pd.DataFrame, y: Any, intercept: bool) -> tuple[str, pd.DataFrame]:
    """Return a whole formula and its table, from a right side and a response that was given apart."""
    if not isinstance(formula, str) or formula.strip().find("~") > 0:
        raise ArgumentError(f'formula takes a right side only, as in "~ a + b"; y goes to fit. Got {formula!r}.')
    right = formula.strip().removeprefix("~")

    # The response needs a name that neither the formula nor X uses.
    response = "target"
    while response in right or any(str(name).startswith(response) for name in X.columns):
        response += "_"
    if y.ndim == 1:
        columns = {response: y}
    else:
        columns = {f"{response}{k + 1}": column for k, column in enumerate(y.T)}
        response = f"cbind({', '.join(columns)})"
    if not intercept:
        right += " - 1"
    return f"{response} ~ {right}", X.assign(**columns)
