"""Estimates variance components, which are the smoothness of smooths and the variances of random effects.

`model.ComponentModel` is the entry, and `fit.ComponentFit` what it returns. `variables` orders a model's coefficients,
`rows` sums over the data, and `factor` solves the penalized normal equations. `objective` and `laplace` are the
marginal likelihoods of least squares and of other families, which `search` maximizes.
"""
