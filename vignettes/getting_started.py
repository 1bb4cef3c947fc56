# %% [markdown]
# # Getting started
#
# Which features of a Californian school district go with its pupils' results in mathematics? The 1998 STAR
# data has 303 districts. We model the share of ninth graders above the national median by twelve
# predictors, many of them correlated.

# %%
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import statsmodels.api as sm

import penreg

star = sm.datasets.star98.load_pandas().data.rename(columns=str.lower)
districts = star.loc[:, "lowinc":"pctyrrnd"].assign(above=100 * star.nabove / (star.nabove + star.nbelow))
train = districts.sample(frac=0.75, random_state=0)
test = districts.drop(train.index)

# %% [markdown]
# One call picks a penalty from the formula, here the lasso, and its strength `lam` from the data. The default
# rule aims at the terms that matter, and so tends to keep few. It then estimates those again, with little
# shrinkage. `effect` puts the terms on one scale: it is the SD, in points of the response, of what each adds
# to the prediction.

# %%
sparse = penreg.fit("above ~ .", train)
print(sparse.summary())

# %% [markdown]
# The path shows the order in which terms enter as the penalty relaxes. The share of low-income pupils
# comes first, and dominates throughout.

# %%
figure, (left, right) = plt.subplots(1, 2, figsize=(12, 4.5), layout="constrained")
sparse.path.plot(left)
sparse.plot(right)

# %% [markdown]
# Cross-validation aims at prediction alone. Its one-SE rule takes the simplest model whose error is
# within a standard error of the best.

# %%
fits = {
    "default": sparse,
    "cv": sparse.path.select("cv"),
    "cv1se": sparse.path.select("cv1se"),
    "OLS": sparse.model.fit(lam=0),
}
fits["cv1se"].selection.plot()
print(penreg.compare(fits))

# %% [markdown]
# The districts that we held back give an honest error for each. With many more rows than predictors, the
# penalty buys a shorter model rather than a more accurate one.

# %%
for name, fit in fits.items():
    error = ((fit.predict(test) - test.above) ** 2).mean() ** 0.5
    print(f"{name:8} {len(fit.selected):2} terms, test RMSE {error:.2f}")
fits["cv"].plot_residuals()

# %% [markdown]
# A saved model is a small JSON file without the training rows. It predicts, summarizes and plots as before.

# %%
with tempfile.TemporaryDirectory() as folder:
    fits["cv"].save(Path(folder) / "star.json")
    print(penreg.load(Path(folder) / "star.json").predict(test.head(3)))
plt.show()
