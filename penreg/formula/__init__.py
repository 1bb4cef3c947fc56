"""From a formula and a table, or from arrays, to a design, its terms and the recipe for new data."""

from penreg.formula.columns import align, as_frame, clean_column, is_dask
from penreg.formula.frame import ModelFrame, Response
from penreg.formula.matrices import build_arrays
from penreg.formula.needs import Needs
from penreg.formula.scope import caller_scope, pin_variables
from penreg.formula.snapshot import snapshot
from penreg.formula.spec import Spec
from penreg.formula.table import Input
from penreg.formula.training import build
from penreg.formula.values import Factor, as_numbers

__all__ = [
    "Factor",
    "Input",
    "ModelFrame",
    "Needs",
    "Response",
    "Spec",
    "align",
    "as_frame",
    "as_numbers",
    "build",
    "build_arrays",
    "caller_scope",
    "clean_column",
    "is_dask",
    "pin_variables",
    "snapshot",
]
