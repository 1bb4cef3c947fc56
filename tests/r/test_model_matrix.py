"""``r.model_matrix`` has the columns of R's ``model.matrix``."""

import numpy as np
import pandas as pd
import pytest

import penreg
from penreg import r

TABLE = pd.DataFrame({"y": [1.0, 2, np.nan, 4], "arm": list("ABAC"), "dose": [2.0, 3, 4, 5]}, index=list("pqrs"))


def test_complete_rows_keep_their_index_and_columns_their_order():
    matrix = r.model_matrix("y ~ .", TABLE)
    assert matrix.columns.tolist() == ["(Intercept)", "arm[T.B]", "arm[T.C]", "dose"]
    assert matrix.index.tolist() == list("pqs")
    assert matrix.to_numpy().tolist() == [[1, 0, 0, 2], [1, 1, 0, 3], [1, 0, 1, 5]]


def test_without_an_intercept_every_level_has_a_column():
    shift = 1  # noqa: F841
    matrix = r.model_matrix("~ 0 + arm + I(dose + shift)", TABLE)
    assert matrix.to_numpy().tolist() == [[1, 0, 0, 3], [0, 1, 0, 4], [1, 0, 0, 5], [0, 0, 1, 6]]


def test_swapped_arguments_are_refused():
    with pytest.raises(penreg.PenregError, match="formula"):
        r.model_matrix(TABLE, "y ~ .")
