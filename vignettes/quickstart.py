# %% [markdown]
# # Quickstart
#
# Who voted for Dole in 1996? The American National Election Study asked 944 voters to place themselves and
# both candidates on a scale from left to right. The formula has an interaction, which penreg keeps out
# unless both of its main effects are in.

# %%
from statsmodels.datasets import anes96

import penreg

voters = anes96.load_pandas().data
res = penreg.fit("vote ~ age + income + ClinLR + selfLR*DoleLR", voters, family="binomial")
print(res.summary())
