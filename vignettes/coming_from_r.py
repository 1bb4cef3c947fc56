# %% [markdown]
# # Coming from R
#
# What goes with reporting an affair in Fair's 1974 survey of 6,366 married women? This follows a glmnet and
# grpreg script, with each R line in a comment above its translation.

# %%
import matplotlib.pyplot as plt
import numpy as np
import statsmodels.api as sm

from penreg import r

survey = sm.datasets.fair.load_pandas().data
y = (survey.pop("affairs") > 0).astype(int)
for job in ("occupation", "occupation_husb"):
    survey[job] = survey[job].astype(int).astype("category")

# x <- makeX(survey)
x = r.make_x(survey)
print(x.shape)

# %% [markdown]
# ## The lasso path
#
# The grid, its early end and the coefficients are glmnet's. The rating of the marriage enters first.

# %%
# fit <- glmnet(x, y, family = "binomial"); print(fit); plot(fit, label = TRUE)
fit = r.glmnet(x, y, family="binomial")
print(fit.table().iloc[::10].round(4))
fit.plot(label=True)
plt.show()

# %% [markdown]
# ## Cross-validation
#
# No seed draws R's folds, so both languages are given the same ones.

# %%
# foldid <- rep(1:10, length.out = nrow(x))
foldid = np.arange(len(x)) % 10 + 1
# cv <- cv.glmnet(x, y, family = "binomial", foldid = foldid, keep = TRUE); print(cv); plot(cv)
cv = r.cv_glmnet(x, y, family="binomial", foldid=foldid, keep=True)
print(cv)
cv.plot()
plt.show()

# %%
# coef(cv, s = "lambda.1se")
coefs = cv.coef(s="lambda.1se").squeeze()
print(coefs[coefs != 0].round(3))

# %% [markdown]
# `fit_preval` holds each woman's prediction from the folds that did not include her. The positions in
# `index` count from zero.

# %%
# assess.glmnet(cv$fit.preval, newy = y, family = "binomial")$auc[cv$index["1se", ]]
best = cv.index["1se"]
auc = r.assess_glmnet(cv.fit_preval, newy=y, family="binomial")["auc"][best]
# plot(roc.glmnet(cv$fit.preval, newy = y)[[cv$index["1se", ]]], type = "l")
roc = r.roc_glmnet(cv.fit_preval, newy=y)[best]
roc.plot("FPR", "TPR", ylabel="TPR", legend=False, title=f"Held-out AUC {auc:.3f}")
plt.show()

# %% [markdown]
# ## Whole factors
#
# The lasso picks among single occupations. grpreg keeps or drops a factor as a whole. In R that takes
# `model.matrix` and a vector of groups; here a formula will do, and each term is a group.

# %%
# cvfit <- cv.grpreg(X, y, group, family = "binomial", fold = foldid); summary(cvfit)
grouped = r.cv_grpreg("affair ~ .", survey.assign(affair=y), family="binomial", fold=foldid)
print(grouped.summary())
# plot(cvfit$fit, norm = TRUE, label = TRUE)
grouped.fit.plot(norm=True, label=True, log_l=True)
plt.show()

# %%
# predict(cvfit$fit, type = "groups", lambda = select(cvfit$fit, "BIC")$lambda)
chosen = r.select(grouped.fit, "BIC")
print(grouped.fit.predict(type="groups", lambda_=chosen.lambda_))
