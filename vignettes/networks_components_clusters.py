# %% [markdown]
# # Networks, components and clusters
#
# With no response to predict, a penalty can still simplify: a network with few edges, components with few
# loadings, clusters that rest on few variables. We start with twelve features of 303 Californian school
# districts in 1998.

# %%
import matplotlib.pyplot as plt
import pandas as pd
import statsmodels.api as sm

import penreg

star = sm.datasets.star98.load_pandas().data.rename(columns=str.lower)
districts = star.loc[:, "lowinc":"pctyrrnd"]

# %% [markdown]
# An edge of the graphical lasso joins two features that are related given all the others. The default keeps
# many weak edges here, so we also take a larger `lam` from the path, for a picture of the strong ones.

# %%
graph = penreg.graphical_lasso(districts)
strong = graph.path.at(0.3)
print(f"{len(graph.edges)} edges by default")
print(strong.summary())

figure, (left, right) = plt.subplots(1, 2, figsize=(12, 5), layout="constrained")
graph.plot("matrix", ax=left)
strong.plot(ax=right)

# %% [markdown]
# Two other estimators ask the same question by regressions. Edges on which all three agree depend least on
# the choice of method.

# %%
graphs = [graph, penreg.neighborhood_selection(districts), penreg.partial_correlation(districts)]
edges = [set(zip(each.edges.source, each.edges.target, strict=True)) for each in graphs]
print([len(each) for each in edges], "edges, of which", len(set.intersection(*edges)), "are in all three")

# %% [markdown]
# Ordinary principal components load on every feature. With three loadings each they can be named (poverty,
# teachers' pay, and spending against class size) and keep most of the ordinary ones' variance.

# %%
ordinary = penreg.sparse_pca(districts, 3, lam=0)
sparse = penreg.sparse_pca(districts, 3, n_nonzero=3)
print(sparse.summary())
print(f"Ordinary components explain {ordinary.explained_variance_ratio.sum():.0%}")
sparse.plot()

# %% [markdown]
# Factor analysis also gives each feature a variance of its own. The penalty finds the zeros, and `refit`
# takes the shrinkage off the rest. A uniqueness near 1 marks a feature that shares nothing with the others.

# %%
factors = penreg.sparse_factor_analysis(districts, 3).refit()
print(factors.loadings.assign(uniqueness=factors.uniqueness).round(2))

# %% [markdown]
# Do the fifty US states of 2009 fall into kinds? Sparse K-means weights each variable by how well it
# separates the clusters. To see that it can ignore a variable, we add a shuffled copy of each.

# %%
states = sm.datasets.statecrime.load_pandas().data.drop("District of Columbia")
shuffled = {
    f"shuffled {name}": states[name].sample(frac=1, random_state=seed).to_numpy() for seed, name in enumerate(states)
}
clusters = penreg.sparse_kmeans(states.assign(**shuffled), 3)
print(clusters.weights.round(2))
print(pd.concat([clusters.labels.value_counts(), states.groupby(clusters.labels).mean().round(1)], axis=1))

figure, (left, right) = plt.subplots(1, 2, figsize=(12, 5), layout="constrained")
clusters.plot(ax=left)
clusters.plot("weights", ax=right)
plt.show()
