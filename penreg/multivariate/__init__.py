"""Unsupervised methods: graphs, sparse components and factors, groups of variables, and sparse clusters."""

from penreg.multivariate.clustering import sparse_kmeans
from penreg.multivariate.factors import sparse_factor_analysis
from penreg.multivariate.graphs import graphical_lasso, neighborhood_selection, partial_correlation
from penreg.multivariate.grouping import group_variables
from penreg.multivariate.pca import sparse_pca

__all__ = [
    "graphical_lasso",
    "group_variables",
    "neighborhood_selection",
    "partial_correlation",
    "sparse_factor_analysis",
    "sparse_kmeans",
    "sparse_pca",
]
