"""Families that are written outside the package: a loss with no likelihood, and ones with extra parameters."""

import re
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest
import scipy.optimize
import scipy.stats
import statsmodels.api as sm
import statsmodels.formula.api as smf
from matplotlib.figure import Figure

import penreg
from penreg.families import Family, NegativeBinomial, RowLoss

RANDOM = np.random.default_rng(7)
DATA = pd.DataFrame(RANDOM.normal(size=(300, 6)), columns=list("abcdef"))
DATA["y"] = DATA.a - DATA.b + RANDOM.normal(size=300) + 30 * (RANDOM.random(300) < 0.05)
DATA["k"] = RANDOM.negative_binomial(2, 2 / (2 + np.exp(1 + DATA.a / 2)))
RIGHT = "a + b + c + d + e + f"


@dataclass(frozen=True)
class Huber(RowLoss):
    scale: float = 1.0

    name = "huber"

    def unit_loss(self, y, eta):
        clipped = np.clip(eta - y, -1.345 * self.scale, 1.345 * self.scale)
        return clipped * (eta - y - clipped / 2), clipped

    def unit_curvature(self, y, eta):
        return np.where(np.abs(eta - y) < 1.345 * self.scale, 1.0, 0.01)


@dataclass(frozen=True)
class ScaledHuber(Huber):
    @property
    def extra_params(self):
        return {"scale": self.scale}

    def reestimated(self, outcome, eta):
        return replace(self, scale=np.median(np.abs(outcome.y - eta)) / scipy.stats.norm.ppf(0.75))


@dataclass(frozen=True)
class FreeTheta(NegativeBinomial):
    theta: float = 1.0

    reestimated_from = Family.reestimated_from

    @property
    def extra_params(self):
        return {"theta": self.theta}

    def reestimated(self, outcome, eta):
        y = outcome.y
        mean = np.exp(eta)

        def score(theta):
            digammas = scipy.special.digamma(y + theta) - scipy.special.digamma(theta)
            return np.sum(digammas + np.log(theta / (theta + mean)) + (mean - y) / (theta + mean))

        return replace(self, theta=scipy.optimize.brentq(score, 0.01, 100))


@pytest.mark.parametrize("family", [Huber(), ScaledHuber()])
def test_the_default_rule_needs_no_likelihood(family):
    result = penreg.fit(f"y ~ {RIGHT}", DATA, family=family)
    assert result.selected == ["a", "b"]
    assert result.params[["a", "b"]].tolist() == pytest.approx([1, -1], abs=0.15)
    assert np.isnan([result.llf, result.aic]).all()
    assert "huber" in str(result.summary())


@pytest.mark.parametrize("select", ["cv", "gcv", "cp"])
def test_other_rules_need_none_either(select):
    assert {"a", "b"} <= set(penreg.fit(f"y ~ {RIGHT}", DATA, family=Huber(), select=select).selected)


def test_a_criterion_that_needs_a_likelihood_says_so():
    with pytest.raises(penreg.DataError, match="has no likelihood"):
        penreg.fit(f"y ~ {RIGHT}", DATA, family=Huber(), select="bic")


def test_a_path_compares_the_rules_that_need_no_likelihood():
    table = penreg.Model("y ~ a + b + c", DATA, family=Huber()).path(n_lam=5, lam_min_ratio=0.1).compare()
    assert list(table.index) == ["auto", "cp", "gcv", "adaptive", "cv", "cv1se"]


def test_a_signal_refuses_extra_parameters_rather_than_ignore_them():
    with pytest.raises(penreg.ArgumentError, match="cannot estimate the family's theta"):
        penreg.trend_filter(DATA.k, family=FreeTheta())


def test_dask_says_that_extra_parameters_need_the_rows():
    dd = pytest.importorskip("dask.dataframe")
    with pytest.raises(penreg.ArgumentError, match="Estimating the family's theta needs all rows in memory"):
        penreg.fit("k ~ a", dd.from_pandas(DATA, npartitions=2), family=FreeTheta())


def test_an_estimated_scale_gives_the_robust_fit_of_statsmodels():
    ours = penreg.fit(f"y ~ {RIGHT}", DATA, family=ScaledHuber(), lam=0)
    theirs = smf.rlm(f"y ~ {RIGHT}", DATA).fit(conv="coefs", tol=1e-12)
    pd.testing.assert_series_equal(ours.params, theirs.params, check_names=False, atol=1e-7)
    assert ours.family.scale == pytest.approx(theirs.scale)


def test_an_estimated_theta_is_the_likeliest_and_counts_as_a_parameter():
    ours = penreg.fit("k ~ a + b", DATA, family=FreeTheta(), lam=0)
    theirs = sm.NegativeBinomial(DATA.k, sm.add_constant(DATA[["a", "b"]])).fit(method="newton", disp=False)
    assert ours.family.theta == pytest.approx(1 / theirs.params["alpha"])
    assert (ours.llf, ours.aic) == pytest.approx((theirs.llf, theirs.aic))


def test_a_path_holds_extra_parameters_at_those_of_the_default_fit():
    model = penreg.Model(f"y ~ {RIGHT}", DATA, family=ScaledHuber())
    path = model.path()
    assert path.model.family == model.fit().family != model.family
    assert path.select().family.scale == pytest.approx(model.fit().family.scale, rel=1e-4)
    assert path.at(0).family.scale == pytest.approx(model.fit(0).family.scale, rel=1e-7)


def test_reports_leave_out_what_needs_a_likelihood():
    huber = penreg.fit(f"y ~ {RIGHT}", DATA, family=Huber())
    for report in (huber.summary(), penreg.compare([huber, huber.penalized])):
        text = report.as_text()
        assert "Deviance explained" in text
        # Only the name of the rule that chose lam may mention a criterion.
        assert not re.search(r"(^|  )(Log-likelihood|AIC|E?BIC)[: ]|\bnan\b", text, re.MULTILINE)
    assert all(value == value for _, value in huber.summary()._facts)


def test_a_comparison_leaves_the_missing_likelihood_blank():
    gaussian = penreg.fit(f"y ~ {RIGHT}", DATA)
    huber = penreg.fit(f"y ~ {RIGHT}", DATA, family=Huber())
    statistics = penreg.compare({"huber": huber, "gaussian": gaussian}).tables[0].frame
    assert statistics.loc["AIC"].tolist() == [None, gaussian.aic]
    assert statistics.loc["Deviance", "huber"] == huber.deviance


def test_plots_need_no_likelihood():
    result = penreg.fit(f"y ~ {RIGHT}", DATA, family=Huber())
    points = result.plot_residuals(Figure().subplots()).collections[0].get_offsets()
    np.testing.assert_allclose(points, np.column_stack([result.fittedvalues, DATA.y - result.fittedvalues]))
    ax = result.plot_effect("a", Figure().subplots())
    np.testing.assert_allclose(ax.lines[0].get_ydata(), result.effect("a")["prediction"])
    assert ax.get_ylabel() == "mean of y"


def test_refit_says_that_statsmodels_has_no_such_family():
    with pytest.raises(penreg.ArgumentError, match="statsmodels has no model like the huber family"):
        penreg.fit("y ~ a + b", DATA, family=Huber()).refit()


@pytest.mark.parametrize(("response", "family", "name"), [("y", ScaledHuber(), "scale"), ("k", FreeTheta(), "theta")])
def test_reports_show_extra_parameters(response, family, name):
    result = penreg.fit(f"{response} ~ a + b", DATA, family=family, lam=0.01)
    estimate = result.family.extra_params[name]
    assert re.search(rf"Estimated {name}: +{estimate:.5g}", result.summary().as_text())
    assert penreg.compare([result]).tables[0].frame.loc[f"Estimated {name}"].item() == estimate


def test_the_default_rule_does_not_depend_on_a_stand_in_for_the_curvature():
    @dataclass(frozen=True)
    class Stiff(Huber):
        def unit_curvature(self, y, eta):
            return np.full_like(eta, 3.0)

    stiff, plain = (penreg.fit(f"y ~ {RIGHT}", DATA, family=family) for family in (Stiff(), Huber()))
    assert stiff.selection.description == plain.selection.description
    pd.testing.assert_series_equal(stiff.params, plain.params, atol=1e-3)
