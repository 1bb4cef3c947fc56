"""Errors that say how to do what a user of R first tries."""

import pytest

import penreg
from tests.inference.test_double import confounded


def test_a_bar_for_fixed_effects_points_to_factors():
    with pytest.raises(penreg.FormulaError, match=r"For fixed effects write x \+ C\(g\)"):
        penreg.fit("y ~ d | g", confounded())


def test_asking_to_impute_points_to_a_list_of_tables():
    with pytest.raises(penreg.ArgumentError, match="list of tables"):
        penreg.fit("y ~ d", confounded(), missing="impute")
