"""From a formula and a table, or from matrices, to a design, its terms, and the specification that codes new data.

A formula goes through these steps:

1. `syntax` splits the text into tokens, `algebra` expands the terms, and `parsing` finds the variables in them.
2. `evaluate` interprets each variable, with the names of `scope` and `functions`. Stateful transforms, such as
   splines, learn from the complete rows (`complete_cases`).
3. `training` learns each factor's levels and contrasts (`coding`), and gathers all into a `FormulaSpec`.
4. The specification lays out the columns (`column_map`) and builds the design (`assemble`), for new data too.

A smooth is split into terms by `smooth_terms`, evaluated by `smooth_calls` on the bases of `smooth_basis`, and given
its penalties and ancestors by `smooths`.

`matrices` and `model_matrices` take designs that are already built. Only `adapter` imports formulaic.
"""

from penreg.data.columns import align, as_frame, clean_column, is_dask
from penreg.data.frame import DesignSpec, ModelFrame, Response
from penreg.data.needs import Needs
from penreg.data.snapshot import snapshot
from penreg.data.table import Input
from penreg.data.values import Factor, as_numbers
from penreg.formula.adapter import Formula, split_matrices
from penreg.formula.matrices import build_arrays
from penreg.formula.model_matrices import build_matrices
from penreg.formula.scope import caller_scope, pin_variables
from penreg.formula.text import formula_text
from penreg.formula.training import build

__all__ = [
    "DesignSpec",
    "Factor",
    "Formula",
    "Input",
    "ModelFrame",
    "Needs",
    "Response",
    "align",
    "as_frame",
    "as_numbers",
    "build",
    "build_arrays",
    "build_matrices",
    "caller_scope",
    "clean_column",
    "formula_text",
    "is_dask",
    "pin_variables",
    "snapshot",
    "split_matrices",
]
