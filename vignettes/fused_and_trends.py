# %% [markdown]
# # Fused lasso and trends
#
# The lasso sets coefficients to zero. Put on their differences, the same penalty sets them equal: it finds
# the steps in a series, the kinks in a trend, and the levels of a factor that need not be told apart.

# %%
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import statsmodels.api as sm

import penreg
from penreg.penalties import FusedLasso

# %% [markdown]
# Did the Nile's yearly flow at Aswan change between 1871 and 1970? A trend of order 0 is a series of steps,
# and the data choose how many. There is one, after 1898.

# %%
nile = sm.datasets.nile.load_pandas().data.astype({"year": int})
steps = penreg.trend_filter(nile.volume, nile.year, order=0)
print(steps.summary())

# %% [markdown]
# Order 1 gives a broken line, whose slopes on the log of US output are growth rates. The rules for choosing
# `lam` assume independent errors. Booms and slumps last for years, so the default follows each of them. To
# see eras instead, take a larger `lam` from the path.

# %%
macro = sm.datasets.macrodata.load_pandas().data
macro.index = pd.period_range("1959Q1", periods=len(macro), freq="Q", name="quarter")
output = (100 * np.log(macro.realgdp)).rename("100 log GDP")
cycles = penreg.trend_filter(output)
eras = cycles.path.at(cycles.path.lam_max / 20)
print(f"{len(cycles.knots)} knots by default, {len(eras.knots)} with the larger lam")
growth = eras.segments.assign(percent_a_year=365.25 * eras.segments.slope)  # time is in days
print(growth[["from", "to", "percent_a_year"]].round({"percent_a_year": 2}))

figure, (left, right) = plt.subplots(1, 2, figsize=(12, 4.5), layout="constrained")
steps.plot(left)
eras.plot(right)

# %% [markdown]
# How does growth pass into unemployment over the following three years? Neighbouring lags should have
# similar effects, and distant ones none. The fused lasso finds an effect that fades within a year, where
# least squares gives each later lag its own noise.

# %%
lags = pd.DataFrame({f"lag{k}": output.diff().shift(k) for k in range(12)})
lags["change"] = macro.unemp.diff()
okun = penreg.fit("change ~ .", lags, penalty=FusedLasso(l1_ratio=0.5), select="bic")
print(okun.fused.to_string())

figure, ax = plt.subplots(figsize=(7, 4), layout="constrained")
ax.plot(range(12), okun.model.fit(lam=0).params.iloc[1:], "o", color="0.6", label="least squares")
ax.step(range(12), okun.params.iloc[1:], where="mid", label="fused lasso")
ax.set(xlabel="quarters since 1% of growth", ylabel="change in unemployment, points")
ax.legend()

# %% [markdown]
# The 1996 American National Election Study records income in 24 bands, and education and left-right position
# in 7 each. Which distinctions matter to a vote for Dole over Clinton? Fusing adjacent levels leaves a few
# bands of income, and none of education.

# %%
voters = sm.datasets.anes96.load_pandas().data
formula = "vote ~ ordered(selfLR) + ordered(income) + ordered(educ)"
merged = penreg.fit(formula, voters, family="binomial", penalty="fused_levels", select="cv1se")
print(merged.fused.to_string())
merged.plot()
plt.show()
