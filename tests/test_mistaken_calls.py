"""No public call answers an unknown option, or a value of the wrong type, with an error that is not penreg's."""

import inspect
import itertools
import pickle
import warnings
from functools import partial

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import penreg
from docs.public_api import public_objects
from penreg import families, penalties, r, selection
from penreg.calls import explains_mistakes
from penreg.sklearn import PenalizedClassifier, PenalizedRegressor
from penreg.spellings import OPTIONS, VALUES

rng = np.random.default_rng(0)
X = rng.normal(size=(60, 3))
y = X[:, 0] + X[:, 1] + rng.normal(size=60)
SURVIVAL = np.column_stack([np.exp(-y), np.arange(60) % 4 > 0])
TABLE = pd.DataFrame(X, columns=["a", "b", "c"]).assign(y=y, g=list("uvw") * 20, t=np.exp(-y), d=SURVIVAL[:, 1])
OBJECTS = [item for item in public_objects() if not item.is_exception]
#: Their constructors are those of scikit-learn and pandas.
FOREIGN = ("PenalizedClassifier", "PenalizedRegressor", "ResultTable")
#: scikit-learn calls these, and expects its own errors of them.
HOOKS = ("set_params", "get_metadata_routing")
#: Values of which at least one has the wrong type for any option.
WRONG = (object(), "text", [[], "text"], {"text": object()}, 1.5, None)


def public_calls():
    """Yield each function, constructor and method, with the number of arguments that stand for `self`."""
    for item in OBJECTS:
        if item.name not in FOREIGN and not inspect.isabstract(item.value):
            yield item.path, item.value, 0
        for name, member in item.members().items():
            if inspect.isfunction(member) or isinstance(member, classmethod):
                yield f"{item.path}.{name}", getattr(item.value, name), int(inspect.isfunction(member))


def takes_any_keyword(call):
    own = inspect.signature(call).parameters.values()
    return any(parameter.kind is parameter.VAR_KEYWORD for parameter in own)


def test_every_public_call_explains_an_unknown_option():
    escaped = []
    for path, call, n_selves in public_calls():
        if takes_any_keyword(call) or path.endswith(HOOKS):
            continue
        try:
            call(*[None] * n_selves, no_such_option=1)
        except Exception as error:
            is_both = isinstance(error, penreg.PenregError) and isinstance(error, TypeError)
            if is_both and "no_such_option" in str(error):
                continue
        escaped.append(path)
    assert escaped == []


def working_calls(folder):
    """Yield a correct call of each function, and of each method of what they return, that needs no solver's state."""
    fit = penreg.fit("y ~ a*b + g", TABLE, lam=0.05)
    fit.save(folder / "fit.json")
    glmnet = r.glmnet(X, y, nlambda=5)
    binary = r.glmnet(X, y > 0, "binomial", nlambda=5)
    cox = r.glmnet(X, SURVIVAL, "cox", nlambda=5)
    ncvreg = r.ncvreg(X, y, nlambda=5)
    splines = r.grpreg(r.expand_spline(X), y, nlambda=5)
    functions = [
        partial(penreg.fit, formula="y ~ a + g", data=TABLE),
        partial(penreg.Model, formula="y ~ a + g", data=TABLE),
        partial(penreg.Model.from_arrays, endog=y, exog=X),
        partial(penreg.compare, fits={"one": fit}),
        partial(penreg.load, path=folder / "fit.json"),
        partial(penreg.trend_filter, y=y, lam=0.1),
        partial(penreg.fused_signal, y=y, lam=0.1),
        *(partial(call, data=X, lam=0.1) for call in (penreg.graphical_lasso, penreg.neighborhood_selection)),
        partial(penreg.partial_correlation, data=X, lam=0.1),
        partial(penreg.group_variables, data=X),
        partial(penreg.sparse_pca, data=X, n_components=1, lam=0.1),
        partial(penreg.sparse_factor_analysis, data=X, n_factors=1, lam=0.1),
        partial(penreg.sparse_kmeans, data=X, n_clusters=2, bound=1.2),
        *(partial(call, x=X, y=y, nlambda=5) for call in (r.glmnet, r.cv_glmnet, r.big_glm)),
        *(partial(call, X=X, y=y, nlambda=5) for call in (r.grpreg, r.ncvreg, r.gBridge, r.cv_grpreg, r.cv_ncvreg)),
        *(partial(call, X=X, y=SURVIVAL, nlambda=5) for call in (r.grpsurv, r.ncvsurv, r.cv_grpsurv, r.cv_ncvsurv)),
        partial(r.assess_glmnet, object=glmnet, newx=X, newy=y),
        *(partial(call, object=binary, newx=X, newy=y > 0) for call in (r.confusion_glmnet, r.roc_glmnet)),
        partial(r.relax_glmnet, fit=glmnet),
        partial(r.survfit, fit=cox, s=0.1),
        partial(r.cindex, pred=y, y=SURVIVAL),
        partial(r.stratify_surv, y=SURVIVAL, strata=TABLE.g),
        partial(r.mfdr, fit=ncvreg),
        partial(r.local_mfdr, fit=ncvreg, lambda_=0.1),
        partial(r.select, obj=splines),
        partial(r.expand_spline, x=X),
        partial(r.plot_spline, fit=splines, variable="V1", which=2),
        partial(r.make_x, train=TABLE),
    ]
    yield from functions
    needed = {"new": TABLE, "term": "a", "lam": 0.1, "lambda_": 0.1, "newx": X, "X": X, "y": y > 0, "times": [1.0]}
    needed |= {"first": {"a": 1}, "second": {"a": 0}, "path": folder / "other.json", "repeats": 1, "n_pairs": 2}
    needed |= {"outer": "mcp", "inner": "lasso", "D": np.eye(3), "data": TABLE, "n_draws": 3, "folds": 2}
    receivers = [call() for call in functions]
    receivers += [fit, fit.path, fit.inference(), fit.validate(folds=2, repeats=1), fit.stability(n_pairs=5)]
    receivers += [cox, penreg.fit("Surv(t, d) ~ a", TABLE), penreg.fit("y ~ a", TABLE, select="cv").selection]
    receivers += [penreg.trend_filter(y).path, penreg.graphical_lasso(X).path]
    receivers += [PenalizedRegressor(lam=0.1).fit(X, y), PenalizedClassifier(lam=0.1).fit(X, y > 0)]
    members = {item.value: item.members() for item in OBJECTS}
    modules = (families, penalties, selection)
    calls = [item.value for item in OBJECTS if item.is_class and item.module in [m.__name__ for m in modules]]
    for receiver in receivers:
        methods = [name for name, member in members.get(type(receiver), {}).items() if inspect.isfunction(member)]
        calls += [getattr(receiver, name) for name in methods if name not in HOOKS]
    done = set()
    for call in calls:
        names = inspect.signature(call).parameters
        call = partial(call, **{name: needed[name] for name in names if name in needed})
        identity = getattr(call.func, "__func__", call.func)
        if identity not in done and outcome_of(call) is None:
            done.add(identity)
            yield call


def outcome_of(call, **options):
    try:
        call(**options)
    except Exception as error:
        return error
    finally:
        plt.close("all")
    return None


def test_no_value_of_the_wrong_type_escapes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    escaped = {}
    n_options = 0
    with warnings.catch_warnings(action="ignore"):
        for call in working_calls(tmp_path):
            for name in [*inspect.signature(call.func).parameters, "no_such_option"]:
                # scikit-learn's checks require its own messages about the data.
                if name in ("X", "y", "sample_weight") and "sklearn" in call.func.__module__:
                    continue
                n_options += 1
                for value in WRONG:
                    error = outcome_of(call, **{name: value})
                    if error is not None and not isinstance(error, penreg.PenregError | OSError):
                        escaped.setdefault(f"{call.func.__qualname__}({name})", f"{value!r:.12}: {error!r:.110}")
    assert not escaped, "\n".join(f"{call} {error}" for call, error in escaped.items())
    assert n_options > 800


def test_no_wrong_field_escapes_when_it_is_used():
    options = {"penreg.families": "family", "penreg.penalties": "penalty", "penreg.selection": "select"}

    def fit_with(item, **fields):
        if item.module == "penreg.sklearn":
            return item.value(**{"lam": 0.1} | fields).fit(X, y > 0)
        return penreg.fit("y ~ a + b", TABLE, **{options[item.module]: item.value(**fields)})

    escaped = {}
    with warnings.catch_warnings(action="ignore"):
        for item in OBJECTS:
            if item.is_class and item.module in (*options, "penreg.sklearn") and item.name != "Outcome":
                for name, value in itertools.product(inspect.signature(item.value).parameters, WRONG):
                    error = outcome_of(partial(fit_with, item), **{name: value})
                    # scikit-learn itself refuses class weights that lack a class.
                    allowed = ValueError if name == "class_weight" else penreg.PenregError
                    if error is not None and not isinstance(error, allowed):
                        escaped[f"{item.name}({name})"] = f"{value!r:.12}: {error!r:.110}"
    assert not escaped, "\n".join(f"{call} {error}" for call, error in escaped.items())


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"exposure": "t"}, r"offset\(log\("),
        ({"nfolds": 5}, r"CV\(folds="),
        ({"foldid": [1]}, r"CV\(folds="),
        ({"alpha": 0.5}, "lam=.*l1_ratio="),
        ({"lambda_": 0.5}, "lam="),
        ({"freq_weights": "t"}, "frequency"),
        ({"var_weights": "t"}, "Use weights="),
        ({"subset": [1]}, "query"),
        ({"tau": 0.9}, r"Quantile\(tau="),
        ({"penalty.factor": {}}, "penalty_factor"),
        ({"groups": "g"}, r"\(1 \| g\)"),
        ({"groups": TABLE.g}, "cluster="),
        ({"family": "nb"}, "called 'negative_binomial'"),
        ({"family": "logistic"}, "called 'binomial'"),
        ({"family": "polr"}, "called 'ordinal'"),
        ({"penalty": "grLasso"}, "called 'group_lasso'"),
        ({"select": "lambda.1se"}, "called 'cv1se'"),
    ],
)
def test_a_borrowed_name_gets_our_spelling(options, advice):
    with pytest.raises(penreg.ArgumentError, match=advice):
        penreg.fit("y ~ a + b", TABLE, **options)


def test_the_advice_depends_on_the_call():
    fit = penreg.fit("y ~ a", TABLE)
    for call, advice in [
        (partial(fit.predict, newdata=TABLE), "Use new="),
        (partial(fit.predict, TABLE, type="response"), "Use which="),
        (partial(fit.predict, TABLE, which="link"), "called 'linear'"),
        (partial(fit.residuals, type="pearson"), "Use kind="),
        (partial(selection.CV, nfolds=5), "CV has no option 'nfolds'. Use folds="),
        (partial(penalties.ElasticNet, alpha=0.5), "Use l1_ratio="),
        (partial(families.NegativeBinomial, alpha=0.5), "1 / alpha"),
        (partial(penreg.graphical_lasso, X, alpha=0.5), "lam="),
        (partial(penalties.Lasso, alpha=0.5), "Pass lam= to fit"),
        (partial(penreg.Model, "y ~ a", TABLE, nfolds=5), r"model's fit\(\)"),
        (partial(r.cv_glmnet, X, y, folds=5), "cv_glmnet does not support 'folds'. Use nfolds="),
        (partial(fit.refit, cov_type=1.5), "refit failed with the options {'cov_type': 1.5}"),
        (partial(penreg.fit, "y ~ a"), "missing a required argument: 'data'"),
    ]:
        with pytest.raises(penreg.ArgumentError, match=advice):
            call()


def test_the_tables_name_only_what_exists():
    options = {name for _, call, _ in public_calls() for name in inspect.signature(call).parameters}
    assert {spelling.ours for spelling in OPTIONS} <= options | {item.name for item in OBJECTS}
    others = {"mean", "linear", "drop", "raise", "bootstrap"}
    assert {spelling.ours for spelling in VALUES} <= {
        *families.BY_NAME,
        *penalties.BY_NAME,
        *selection.BY_NAME,
        *others,
    }


@pytest.mark.parametrize(
    ("term", "advice"),
    [
        ("rcs(a, 4)", r"ns\(x"),
        ("rms::rcs(a, 4)", r"ns\(x"),
        ("splines::ns(a, 3)", "Leave out 'splines::'"),
        ("fct_lump_prop(g)", r"fct_lump_prop\(\) missing"),
        ("pspline(a)", r"s\(x\)"),
        ("frailty(g)", r"\(1 \| g\)"),
        ("frailty.gaussian(g)", r"\(1 \| g\)"),
        ("strat(g)", "strata"),
        ("pol(a, 2)", "poly"),
        ("lsp(a, 0)", "degree=1"),
        ("t2(a, b)", r"te\(x, z\)"),
        ("s(a) - a", "a cannot be subtracted"),
        ("s(a, by=g) - g", "g cannot be subtracted"),
    ],
)
def test_a_formula_gets_advice(term, advice):
    with pytest.raises(penreg.FormulaError, match=advice):
        penreg.Model(f"y ~ {term}", TABLE)


@pytest.mark.parametrize("terms", ["s(a, by=None)", "s(a, by=NA)", ". - a + s(a)", "s(a) + b - b"])
def test_other_spellings_of_a_plain_smooth(terms):
    table = TABLE[["y", "a", "b"] if "b -" in terms else ["y", "a"]]
    pd.testing.assert_series_equal(penreg.fit(f"y ~ {terms}", table).params, penreg.fit("y ~ s(a)", table).params)


def test_an_error_that_no_argument_explains_is_unchanged():
    @explains_mistakes
    def broken(count: "int"):
        raise TypeError("a fault of its own")

    with pytest.raises(TypeError, match="a fault of its own") as caught:
        broken(1)
    assert not isinstance(caught.value, penreg.PenregError)


def test_pickles_and_warnings_are_unaffected():
    for value in (penreg.fit, penreg.Model.fit, r.cv_glmnet, selection.CV(folds=3), r.LogLik(1.0, 2.0)):
        assert pickle.loads(pickle.dumps(value)) == value
    with pytest.warns(penreg.DataWarning) as caught:
        penreg.Model("y ~ a + site", TABLE.assign(site="A"))
    assert caught[0].filename == __file__


@pytest.mark.parametrize(("option", "advice"), [("foo", "no option 'foo'"), ("covtype", "Did you mean 'cov_type'")])
def test_refit_refuses_what_statsmodels_would_ignore(option, advice):
    with pytest.raises(penreg.ArgumentTypeError, match=advice):
        penreg.fit("y ~ a", TABLE).refit(**{option: "HC3"})


def test_model_matrix_names_its_missing_argument():
    with pytest.raises(penreg.ArgumentTypeError, match="'data'"):
        penreg.r.model_matrix("y ~ a")


def test_a_bug_in_a_users_family_is_not_blamed_on_an_argument():
    class Faulty(penreg.families.Poisson):
        def read(self, *args):
            raise KeyError("the user's own")

    with pytest.raises(KeyError, match="the user's own"):
        penreg.Model.from_arrays([1, 0, 2], [[1.0], [2.0], [4.0]], family=Faulty())
