"""From a formula and a table, through the default selection, to a summary."""

import subprocess
import sys

import numpy as np
import pandas as pd
import scipy.sparse
import statsmodels.api as sm
from accuracy import path_violation
from harness import Case, best_time, peer_program, run_r, workload
from simulate import columns, response

import penreg


def mixed_table(n, levels):
    """Return ten numeric columns, a factor for each entry of `levels`, and a response."""
    random, x = np.random.default_rng(2), columns(n, 10)
    table = pd.DataFrame(x).add_prefix("x").assign(y=response(x, effects=5))
    for k, count in enumerate(levels):
        codes = random.integers(count, size=n)
        table[f"f{k}"] = pd.Categorical.from_codes(codes, [f"level{level:04}" for level in range(count)])
        table["y"] += random.normal(0, 0.5 * (k % 2 == 0), count)[codes]
    return table


def r_table(table):
    """Return the inputs and the R code that rebuild a table."""
    factors = {name: isinstance(column.dtype, pd.CategoricalDtype) for name, column in table.items()}
    inputs = {name: table[name].cat.codes if factor else table[name] for name, factor in factors.items()}
    fields = ", ".join(f"{name} = factor({name})" if factor else name for name, factor in factors.items())
    return inputs, f"data <- data.frame({fields});"


def table_case(table, formula, penalty, family="gaussian"):
    """Compare with model.matrix and then grpreg, or sparse.model.matrix and then glmnet."""
    inputs, setup = r_table(table)
    if penalty == "lasso":
        peer, call = ("glmnet", f"glmnet(Matrix::sparse.model.matrix({formula}, data)[, -1], y, family = '{family}')")
    else:
        peer = "grpreg"
        call = f"x <- model.matrix({formula}, data); grpreg(x[, -1], y, attr(x, 'assign')[-1], family = '{family}')"
    outputs = {"lam": "fit$lambda", "coef": "t(as.matrix(coef(fit)))"}
    timed = run_r(peer, setup=f"{setup} library({peer})", call=call, outputs=outputs, inputs=inputs)
    model = penreg.Model(formula, table)
    x, sizes = scipy.sparse.csc_array(model.exog[:, 1:]), model.terms["columns"].map(len)
    groups = None if penalty == "lasso" else np.split(np.arange(x.shape[1]), sizes.cumsum().to_numpy()[:-1])
    return Case(
        ours=lambda: penreg.Model(formula, table, family=family, penalty=penalty).path(timed[1]["lam"]),
        answer=lambda path: {"lam": path.lam, "coef": path.params.to_numpy()},
        error=lambda answer: path_violation(x, model.endog, family, answer["lam"], answer["coef"], groups),
        peers={peer: lambda: timed},
    )


@workload("formula to group path, 200000 rows, five 40-level factors")
def factors_by_group():
    return table_case(mixed_table(200_000, [40] * 5), "y ~ .", "group_lasso")


@workload("formula to lasso path, the same table")
def factors_by_column():
    return table_case(mixed_table(200_000, [40] * 5), "y ~ .", "lasso")


@workload("RAND health data, Poisson lasso on all pairs")
def health():
    table = sm.datasets.randhie.load_pandas().data.rename(columns={"mdvis": "y"})
    return table_case(table, "y ~ .^2", "lasso", "poisson")


@workload("Fair's affairs data, binomial group lasso")
def affairs():
    table = sm.datasets.fair.load_pandas().data
    table = table.drop(columns="affairs").astype("category").assign(y=1.0 * (table["affairs"] > 0))
    return table_case(table, "y ~ .", "group_lasso", "binomial")


def summary_case(formula, table, **options):
    """The error is the solver's own here, as there is no peer to be fair to."""

    def run():
        result = penreg.fit(formula, table, **options)
        return result, result.summary().as_text()

    return Case(run, lambda done: {"kkt": done[0].path.kkt}, lambda answer: answer["kkt"].max())


def pairs_table(n, p):
    x = columns(n, p)
    return pd.DataFrame(x).add_prefix("x").assign(y=response(x, effects=10) + x[:, 0] * x[:, 9] - x[:, 20] * x[:, 29])


for width in (200, 1000):
    workload(f"heredity on all pairs to a summary, 1000 x {width}")(
        lambda p=width: summary_case("y ~ .^2", pairs_table(1000, p))
    )
for rows in (100_000, 1_000_000):
    workload(f"{rows} rows with a 2000-level factor, to a summary")(
        lambda n=rows: summary_case("y ~ .", mixed_table(n, [2000, 40, 12, 5, 3]))
    )
workload("y ~ . to a summary, 200 x 20000")(lambda: summary_case("y ~ .", pairs_table(200, 20_000)))


@workload("a whole small script")
def script():
    ours = (
        "import numpy as np, pandas as pd, penreg;"
        "data = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 21))).add_prefix('x');"
        "print(penreg.fit('x0 + x1 ~ .', data).summary())"
    )
    theirs = "suppressMessages(library(glmnet)); x <- matrix(rnorm(4000), 200); print(glmnet(x, x[, 1] + rnorm(200)))"

    def run(*command):
        subprocess.run(command, check=True, capture_output=True)
        return {}

    rivals = {"Rscript with glmnet": lambda: best_time(lambda: run(peer_program("glmnet", "Rscript"), "-e", theirs))}
    return Case(lambda: run(sys.executable, "-c", ours), dict, lambda _: np.nan, rivals)
