"""Builds statsmodels' MixedLM for a selected model with random effects."""

from __future__ import annotations

import numpy as np
import pandas as pd
from scipy import sparse

from penreg.arrays import Array, Ragged
from penreg.errors import ArgumentError
from penreg.results.refit_design import check_cells
from penreg.results.regression import Regression
from penreg.results.statsmodels_fit import StatsmodelsModel

_WAY_OUT = "Fit the selected terms with lam=0, whose inference() has the errors."


def check_mixed_refit(regression: Regression) -> None:
    """Refuse a model with random effects that MixedLM cannot fit."""
    outcome = regression.dataset.in_memory().outcome
    if not regression.family.quadratic:
        raise ArgumentError(
            f"refit() returns statsmodels' results, and statsmodels has no maximum likelihood for a "
            f"{regression.family.title} model with random effects. {_WAY_OUT}"
        )
    if not outcome.unweighted or outcome.offset is not None or outcome.clusters is not None:
        raise ArgumentError(f"statsmodels' MixedLM takes no weights, offset or cluster(). {_WAY_OUT}")


def mixed_model(regression: Regression, exog: pd.DataFrame) -> StatsmodelsModel:
    """Return the model of some fixed columns, with a variance component for each random effect."""
    from scipy.sparse.csgraph import connected_components
    from statsmodels.regression.mixed_linear_model import MixedLM, VCSpec

    dataset = regression.dataset.in_memory()
    effects = [component for component in regression.structure.components if component.random]
    matrices = [sparse.csr_array(dataset.design.select(effect.columns).explicit()) for effect in effects]

    # MixedLM needs independent groups, which are the sets of rows that shared levels link.
    links = sparse.hstack(matrices, format="csr")
    graph = sparse.block_array([[None, links], [links.T, None]])
    _, groups = np.unique(connected_components(graph, directed=False)[1][: len(exog)], return_inverse=True)
    rows_of_groups = Ragged.from_labels(groups, groups.max() + 1)
    check_cells(float(rows_of_groups.sizes.max()) * links.shape[1])

    names: list[list[list[str]]] = []
    blocks: list[list[Array]] = []
    for effect, matrix in zip(effects, matrices, strict=True):
        by_group = [matrix[rows_of_groups.at(group)] for group in range(groups.max() + 1)]
        levels = [np.unique(block.indices) for block in by_group]
        names.append([[regression.structure.names[column] for column in effect.columns[own]] for own in levels])
        blocks.append([block[:, own].toarray() for block, own in zip(by_group, levels, strict=True)])
    endog = pd.Series(dataset.outcome.y[0], exog.index, name=str(dataset.frame.spec.response_name))
    return MixedLM(endog, exog, groups, exog_vc=VCSpec([effect.label for effect in effects], names, blocks))
