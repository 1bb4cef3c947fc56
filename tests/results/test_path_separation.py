"""A path warns, as a single fit does, where it has no finite optimum."""

import warnings

import pytest

import penreg

DATA = {"x": [1.0, 2, 3, 4, 5, 6], "separated": [0, 0, 0, 1, 1, 1], "mixed": [0, 0, 1, 0, 1, 1]}


def test_unpenalized_end_of_a_path_warns():
    with pytest.warns(penreg.SeparationWarning, match="At lam = 0 "):
        penreg.Model("separated ~ x", DATA, family="binomial").path([1, 0.1, 0])


@pytest.mark.parametrize(("response", "lams"), [("separated", [1, 0.1]), ("mixed", [1, 0.1, 0])])
def test_finite_optima_give_no_warning(response, lams):
    with warnings.catch_warnings(action="error"):
        penreg.Model(f"{response} ~ x", DATA, family="binomial").path(lams)
