# %% [markdown]
# # Tuning and inference
#
# What went with a vote for Dole rather than Clinton in 1996? The American National Election Study asked 944
# voters where they placed themselves and the two candidates, from left (1) to right (7).

# %%
import matplotlib.pyplot as plt
import statsmodels.api as sm

import penreg
from penreg.selection import CV

anes = sm.datasets.anes96.load_pandas().data
formula = "vote ~ selfLR + ClinLR + DoleLR + C(educ) + income + age + TVnews + logpopul"
model = penreg.Model(formula, anes, family="binomial")
path = model.path()

# %% [markdown]
# ## Criteria to find the model, CV to predict
#
# The criteria agree on five terms. Cross-validation adds education, and its one-SE rule keeps only four.

# %%
print(path.compare(["auto", "bic", "aic", "adaptive", "cv", "cv1se"]).round(4).to_string())

res = path.select("auto")
predictive = path.select(CV(10, repeats=3))
_, (left, right) = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")
res.selection.plot(left)
predictive.selection.plot(right)

# %% [markdown]
# Held-out predictions show how well the model does on voters that it has not seen.

# %%
held_out = predictive.selection.predictions()
print(f"Votes predicted correctly: {((held_out > 0.5) == anes['vote']).mean():.1%}")

# %% [markdown]
# ## How large are the effects?
#
# Selected coefficients have no valid errors. Debiased inference gives every slope an interval, selected or not.
# With this many rows for each column, it is the ordinary logistic fit of all terms, with sandwich errors.

# %%
debiased = res.inference()
print(debiased.summary())
debiased.plot()

# %% [markdown]
# ## Would the findings survive a wider search?
#
# With all pairs of variables there are 36 terms, and some would look significant by chance. Sample splitting
# gives p-values that allow for the search. The numeric variables are centred, so that a main effect is the
# slope for an average voter.

# %%
numeric = ["selfLR", "ClinLR", "DoleLR", "income", "age", "TVnews", "logpopul"]
centred = (anes[numeric] - anes[numeric].mean()).assign(vote=anes["vote"], college=anes["educ"] >= 5)
wide = penreg.fit("vote ~ .^2", centred, family="binomial")
print(wide.selected)
print(wide.inference("split").terms.nsmallest(6, "p_adjusted"))

# %% [markdown]
# Stability selection asks how often halves of the voters put each term among their first few.

# %%
stable = wide.stability()
print(stable.summary(max_rows=8))
stable.plot()

# %% [markdown]
# ## On to statsmodels
#
# `refit()` gives the selected model to statsmodels, here for average marginal effects. Its p-values would
# ignore the selection, so take those from `inference()`.

# %%
print(res.refit().get_margeff().summary_frame()["dy/dx"])
plt.show()
