# %% [markdown]
# # Factors, splines and interactions
#
# The 1996 American National Election Study asked 944 voters for their household income, in 24 bands. We
# model the band by age, education, party and habits. A factor or a spline has several columns, and should
# enter or leave whole; an interaction should not enter without its parents.

# %%
import matplotlib.pyplot as plt
import pandas as pd
import statsmodels.api as sm

import penreg

voters = sm.datasets.anes96.load_pandas().data
schooling = ["grade 8", "some high", "high school", "some college", "college", "master", "PhD"]
voters["education"] = pd.Categorical.from_codes(voters.educ.astype(int) - 1, schooling)
voters["party"] = pd.cut(voters.PID, [-1, 1, 4, 6], labels=["Dem", "Ind", "Rep"], ordered=False)

# %% [markdown]
# With terms of several columns, the penalty is the group lasso. The spline's lines share a colour on the
# path and leave zero together, and so do each factor's.

# %%
additive = penreg.fit("income ~ ns(age, 4) + education + party + TVnews + logpopul + selfLR", voters)
print(additive.summary())
additive.path.plot()

# %% [markdown]
# A spline's coefficients say little, so draw it. Income peaks in middle age and rises with schooling.

# %%
figure, (left, right) = plt.subplots(1, 2, figsize=(12, 4.5), layout="constrained")
additive.plot_effect("age", left)
additive.plot_effect("education", right)

# %% [markdown]
# `(...)^2` adds every pairwise interaction, and the penalty becomes strong heredity. Under the plain lasso
# single columns enter as they please, and can leave an interaction without a parent (red).

# %%
pairs = "income ~ (ns(age, 4) + education + party + TVnews + logpopul + selfLR)^2"
hereditary = penreg.fit(pairs, voters, select="cv")
plain = penreg.fit(pairs, voters, penalty="lasso", select="cv")
figure, (left, right) = plt.subplots(1, 2, figsize=(13, 5.5), layout="constrained")
hereditary.plot_heredity(left)
plain.plot_heredity(right)
hereditary.plot_effect("age:selfLR", at={"selfLR": [2, 4, 6]})

# %% [markdown]
# Do the interactions earn their place? On the same folds, the additive model has the lowest CV error, so no.

# %%
fits = {"additive": additive.path.select("cv"), "heredity": hereditary, "lasso": plain}
print(penreg.compare(fits, max_rows=8))

# %% [markdown]
# Seven levels of education may be more than the data can tell apart. `fused_levels` merges the levels of a
# factor; once it is ordered, only neighbours merge.

# %%
ordered = voters.assign(education=voters.education.cat.as_ordered())
merged = penreg.fit("income ~ ns(age, 4) + education + party", ordered, penalty="fused_levels")
print(merged.fused)
merged.plot_effect("education")
plt.show()
