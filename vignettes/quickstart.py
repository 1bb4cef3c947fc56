# %% [markdown]
# # Quickstart
#
# Who voted for Dole in 1996? The American National Election Study asked 944 voters to place themselves and
# both candidates on a scale from left to right. The formula has interactions, so penreg keeps each one out
# unless its parents are in, and it keeps the levels of education together.

# %%
from statsmodels.datasets import anes96

import penreg

voters = anes96.load_pandas().data
res = penreg.fit("vote ~ C(educ) + age + income + selfLR*ClinLR + selfLR*DoleLR", voters, family="binomial")
print(res.summary())
