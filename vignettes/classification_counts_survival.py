# %% [markdown]
# # Classes, counts and survival
#
# `family=` changes the loss. Formulas, penalties, tuning and plots stay the same.

# %%
import matplotlib.pyplot as plt
import pandas as pd
import statsmodels.api as sm

import penreg
from penreg.selection import CV

# %% [markdown]
# ## Two classes
#
# Who meant to vote for Dole rather than Clinton in 1996? `selfLR`, `ClinLR` and `DoleLR` are where voters
# placed themselves and the candidates, from left (1) to right (7). The summary says which level is
# modelled, and gives odds ratios.

# %%
voters = sm.datasets.anes96.load_pandas().data
voters["choice"] = voters.vote.map({0: "Clinton", 1: "Dole"})
views = "selfLR + ClinLR + DoleLR + age + educ + income + TVnews + logpopul"
vote = penreg.fit(f"choice ~ {views}", voters, family="binomial", select=CV(rule="1se"))
print(vote.summary())
print(pd.crosstab(voters.choice, vote.selection.predictions() > 0.5, colnames=["Dole, held out"]))

# %% [markdown]
# ## Several classes
#
# Each party gets its own coefficients. The group lasso keeps or drops a predictor for all three at once.

# %%
voters["party"] = pd.cut(voters.PID, [-1, 1, 4, 6], labels=["Democrat", "Independent", "Republican"])
party = penreg.fit(f"party ~ {views}", voters, family="multinomial", penalty="group_lasso")
figure, (left, right) = plt.subplots(1, 2, figsize=(12, 4.5), layout="constrained")
party.plot(left)
party.plot_effect("selfLR", right, which="mean")

# %% [markdown]
# ## Counts
#
# The RAND Health Insurance Experiment counted visits to a doctor in 20,190 person-years. Poisson counts
# would have a mean squared Pearson residual near 1. These vary far more, so a Poisson likelihood overstates
# the evidence for each term. The default rule allows for that, and selects as it does under the negative binomial.

# %%
visits = sm.datasets.randhie.load_pandas().data
counts = {
    "Poisson": penreg.fit("mdvis ~ .", visits, family="poisson"),
    "neg. binomial": penreg.fit("mdvis ~ .", visits, family="negative_binomial"),
}
for name, fit in counts.items():
    print(f"{name}: mean squared Pearson residual {(fit.resid_pearson**2).mean():.2f}")
print(penreg.compare(counts))

# %% [markdown]
# ## Survival
#
# Of 69 patients who received a heart transplant at Stanford, 45 died during follow-up (`censors` is 1 for a
# death). Does the hazard rise with age, and is a straight line enough? The second term lets it bend at 45.

# %%
heart = sm.datasets.heart.load_pandas().data
cox = penreg.fit("Surv(survival, censors) ~ age + pmax(age - 45, 0)", heart, family="cox", select="cv")
print(cox.summary())
patients = pd.DataFrame({"age": [35, 50, 60]}, index=["age 35", "age 50", "age 60"])
print(cox.predict_survival(patients, times=[30, 365, 1000]).round(2))
figure, (left, right) = plt.subplots(1, 2, figsize=(12, 4.5), layout="constrained")
cox.plot_effect("age", left, which="mean")
cox.plot_survival(patients, right).set_xlabel("days since the transplant")
plt.show()
