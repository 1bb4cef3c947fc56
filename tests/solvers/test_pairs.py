"""Every penalty that is a sum over blocks, with every family. The structured ones have their own such test."""

import numpy as np
import pytest

import penreg
from tests.cases import FAMILIES, PENALTIES, table, weighted
from tests.optimality import Conditions, relative_violation

DATA = table()


@pytest.mark.parametrize("penalty", PENALTIES)
@pytest.mark.parametrize("family", FAMILIES)
def test_pair_is_optimal_and_reports(family, penalty):
    left, chosen = FAMILIES[family]
    offset = None if family == "multinomial" else "shift"
    check_options = {"weights": DATA["w"], "offset": 0.0 if offset is None else DATA[offset]}
    model = penreg.Model(
        f"{left} ~ a*b + g*c + d", DATA, family=chosen, penalty=PENALTIES[penalty], offset=offset, **weighted(chosen)
    )
    initial = None  # the fit that an adaptive penalty takes its weights from
    if penalty.startswith("adaptive"):
        initial = model._with_penalty("lasso").fit(0).params.drop("Intercept", errors="ignore")

    path = model.path(n_lam=25, lam_min_ratio=0.01)
    assert path.converged
    if penalty != "ridge":
        # The path starts at the very lam where the first term enters.
        assert path.at(path.lam[0]).selected == []
        assert path.at(0.98 * path.lam[0]).selected != [] or "bridge" in penalty

    # Polished fits are optimal to many digits, and the path's own to its tolerance.
    for lam in path.lam[[6, 14, 24]]:
        result = path.at(lam)
        assert result.converged
        assert relative_violation(result, initial=initial, **check_options) < 1e-9
    if penalty != "heredity":  # its check needs to know exactly which blocks are at their level
        rough = np.asarray(path.params.iloc[14]).reshape(-1, len(model.exog_names)).T
        gap = Conditions(model, rough, **check_options).violation(path.lam[14], initial=initial)
        assert gap < 1e-4 * model._with_penalty("lasso").path(n_lam=1).lam_max

    result = path.select()
    assert result.selected
    assert result.penalty.title in " ".join(result.summary().as_text().split())
    assert result.df_model > 0
    assert np.isfinite(result.aic) == bool(model.family.likelihood or model.family.working_likelihood)
    np.testing.assert_allclose(result.predict(DATA), result.fittedvalues)
    assert len(path.table()) == len(path.lam)
