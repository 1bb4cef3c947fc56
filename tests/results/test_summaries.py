import re
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from statsmodels.genmod import families as sm

import penreg
from penreg.results.report import ReportTable, Summary
from tests.results.examples import DATA, FAMILIES, HOSTILE, fit_family


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_has_a_complete_report(family):
    fit = fit_family(family)
    summary = fit.summary()
    facts = dict(summary._facts)
    text = summary.as_text()
    assert [line.split(":")[0] for line in text.splitlines()[2:7]] == list(facts)[:5]
    assert ("Log partial likelihood" in facts) == ("Df residual" not in facts) == (family in ("cox", "fine_gray"))
    assert all(value == value for value in facts.values())
    assert max(map(len, text.splitlines())) == 78
    shown = summary.tables[1].frame.drop(columns=fit.family.ratio_name or [], errors="ignore")
    np.testing.assert_array_equal(shown.squeeze(), fit.params)
    assert ("Reference levels: g = p." in text) == any("g" in term for term in fit.selected)


def test_criteria_exist_for_a_tweedie_power_above_two():
    fit = fit_family("power", None)
    assert "b" in fit.selected
    assert "quasi-likelihood" in fit.summary().as_text()
    # At the power 3 the quasi-likelihood is exact.
    cubic, exact = (
        penreg.fit("amount ~ b", DATA, family=family, weights="size", lam=0)
        for family in (sm.Tweedie(var_power=3), sm.InverseGaussian(sm.links.Log()))
    )
    assert cubic.llf == pytest.approx(exact.llf)


def test_facts_match_least_squares():
    facts = dict(penreg.fit("y ~ b*g", DATA, lam=0).summary()._facts)
    ols = smf.ols("y ~ b*g", DATA).fit()
    found = [facts[name] for name in ("R-squared", "Residual SD", "Log-likelihood", "AIC", "Df residual")]
    np.testing.assert_allclose(found, [ols.rsquared, ols.scale**0.5, ols.llf, ols.aic, ols.df_resid])


def test_ratios_only_where_they_mean_something():
    fit = fit_family("binomial")
    ratios = fit.summary().tables[1].frame["odds ratio"]
    assert ratios.iloc[:4].isna().all()  # the intercept and the spline's basis
    assert ratios["b"] == np.exp(fit.params["b"])


def test_a_choice_at_the_end_of_the_grid_is_flagged():
    assert "smallest that was tried" in fit_family("gaussian", [0.3, 0.2], select="cv").summary().as_text()
    assert "smallest that was tried" not in fit_family("gaussian", None).summary().as_text()


def test_wide_models_stay_short():
    X = np.random.default_rng(0).normal(size=(150, 20_000))
    fit = penreg.Model.from_arrays(3 * X[:, -1] + X[:, :50].sum(axis=1) / 5, X).fit(0.1)
    summary = fit.summary()
    assert len(fit.selected) > 40 and len(summary.as_text().splitlines()) < 70
    assert list(summary.tables[0].frame.index[:2]) == ["Intercept", "x20000"]
    assert r"\begin{longtable}" in fit.summary(100).as_latex()


def test_many_classes_are_split_over_tables():
    fit = penreg.fit("k ~ b", DATA.assign(k=np.arange(len(DATA)) % 17), family="multinomial", lam=0.01)
    assert [table.frame.shape[1] for table in fit.summary().tables[1:]] == [5, 5, 5]
    assert [table.frame.shape[1] for table in fit.summary(None).tables[1:]] == [5, 5, 5, 2]


def test_labels_stay_text():
    fit = penreg.fit("kind ~ odd + b", DATA, family="multinomial", lam=0.001)
    for summary in (fit.summary(), penreg.compare(dict.fromkeys(HOSTILE, fit))):
        page = ElementTree.fromstring(summary.as_html())
        assert {node.tag for node in page.iter()} <= {"div", "table", "caption", "tr", "th", "td", "p", "span"}
        assert HOSTILE[1] in "".join(page.itertext())
        bare = re.sub(r"\\[%$#_{}&]|\$-\$", "", summary.as_latex())
        assert not re.search(r"[%$#_<]|\\frac|--", bare) and bare.count("{") == bare.count("}")


def test_decimal_points_line_up():
    text = Summary("", tables=[ReportTable("", pd.DataFrame({"x": [1234.5, -0.00125, 1.5e-9]}))]).as_text()
    assert len({line.index(".") for line in text.splitlines() if "." in line}) == 1


def test_compare_aligns_coefficients_by_name():
    small = penreg.fit("y ~ b + c", DATA, lam=0.2)
    large = penreg.fit("y ~ a + c + b", DATA, lam=0)
    summary = penreg.compare({"small": small, "large": large})
    statistics, coefs = (table.frame for table in summary.tables)
    assert statistics.loc["AIC"].tolist() == [small.aic, large.aic]
    assert coefs.large.to_dict() == large.params.to_dict()
    assert coefs.small["c"] == 0 and np.isnan(coefs.small["a"])
    assert "Warning" not in summary.as_text()


def test_compare_warns_of_unlike_fits():
    text = penreg.compare([fit_family("multinomial"), penreg.fit("y ~ b", DATA.head(50))]).as_text()
    assert all(phrase in text for phrase in ("their responses", "their rows", "families differ", "(2)"))
    for wrong in ([], [1], fit_family("gaussian")):
        with pytest.raises(penreg.ArgumentError, match="list or a dict"):
            penreg.compare(wrong)
