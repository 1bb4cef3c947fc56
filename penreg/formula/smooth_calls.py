"""Calls of ``s``, ``ti`` and ``te``: what their arguments ask for, and the curved columns that they evaluate to."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from penreg.arrays import Array
from penreg.data.values import Factor, Value, as_numbers, listing
from penreg.errors import FormulaError, SizeError
from penreg.formula.bases import whole_number
from penreg.formula.smooth_basis import Axis, BasisKind, Margin, SmoothBasis
from penreg.formula.training_column import State

#: mgcv's names of bases, and which of ours serves for each. Selection does the work of its shrinkage bases.
BASES: dict[str, BasisKind] = {
    "tp": "thin plate",
    "ts": "thin plate",
    "cr": "cubic",
    "cs": "cubic",
    "ps": "cubic",
    "bs": "cubic",
    "cc": "cyclic",
    "cp": "cyclic",
}
#: mgcv's default basis and dimension, for a variable alone and for one in a tensor product.
SINGLE_DEFAULTS = ("tp", 10)
TENSOR_DEFAULTS = ("cr", 5)
#: A constant, a line and one curve.
MIN_DIMENSION = 3
#: Limits that catch a mistyped k: of one variable, and of a tensor product.
MAX_DIMENSION = 200
MAX_TENSOR_COLUMNS = 2000
#: mgcv's arguments that are accepted only with these values, which are their defaults.
_FIXED_OPTIONS: dict[str, tuple[object, ...]] = {"fx": (False,), "m": (2,), "sp": (None,), "id": (None,)}
#: Ways to write that there is no ``by=``. mgcv's default is NA.
_NO_BY = ("None", "NULL", "NA")
_UNSUPPORTED_ADVICE = (
    "Its smoothness is always estimated, with a penalty on the second derivative. For a fixed df use ns(x, df)."
)


class SmoothCall(NamedTuple):
    """A call's function, its variables, the basis of each, and any ``by=``."""

    function: str
    arguments: list[ast.expr]
    margins: list[Margin]
    by: ast.expr | None


def read_call(node: ast.Call, evaluate: Callable[[ast.expr], Any]) -> SmoothCall:
    """Check a call's arguments. Only its options are evaluated."""
    function = ast.unparse(node.func)
    if not node.args:
        raise FormulaError(f"{function}() needs a variable, as in s(age).")
    if any(isinstance(argument, ast.Constant) for argument in node.args):
        raise FormulaError("its options must be named, as in s(x, k=20).")
    keywords = {str(keyword.arg): keyword.value for keyword in node.keywords}
    by = keywords.pop("by", None)
    if by is not None and ast.unparse(by) in _NO_BY:
        by = None
    options = {name: evaluate(value) for name, value in keywords.items()}
    _check_options(options)

    n_variables = len(node.args)
    default_basis, default_k = SINGLE_DEFAULTS if function == "s" else TENSOR_DEFAULTS
    kinds = [_basis_kind(name) for name in _for_each(options, "bs", default_basis, n_variables)]
    if function == "s" and n_variables > 1:
        variables = ", ".join(map(ast.unparse, node.args))
        raise FormulaError(f"s() takes one variable. For a surface write te({variables}).")
    # As in mgcv, k=-1 asks for the default.
    sizes = [default_k if k == -1 else k for k in _for_each(options, "k", default_k, n_variables)]
    sizes = [whole_number("k", k, MIN_DIMENSION, MAX_DIMENSION) for k in sizes]
    if np.prod(sizes, dtype=float) > MAX_TENSOR_COLUMNS:
        raise SizeError(f"its k multiply to more than {MAX_TENSOR_COLUMNS:,} columns. Lower k, or use fewer variables.")
    margins = [Margin(kind, k) for kind, k in zip(kinds, sizes, strict=True)]
    if options.get("knots") is not None:
        margins = [_with_knots(margins, options["knots"])]
    return SmoothCall(function, node.args, margins, by)


def _check_options(options: dict[str, Any]) -> None:
    for name, value in options.items():
        if name in _FIXED_OPTIONS and any(each not in _FIXED_OPTIONS[name] for each in _as_list(value)):
            raise FormulaError(f"{name}={value!r} is not supported. {_UNSUPPORTED_ADVICE}")
        if name not in (*_FIXED_OPTIONS, "k", "bs", "knots"):
            raise FormulaError(f"a smooth takes k, bs, by and knots, and no argument {name!r}.")


def _as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple | np.ndarray) else [value]


def _for_each(options: dict[str, Any], name: str, default: object, n_variables: int) -> list[Any]:
    """Return an option's value for each variable, given one for all or a list."""
    values = _as_list(options.get(name, default))
    if len(values) not in (1, n_variables):
        raise FormulaError(f"{name} must be one value, or one for each variable; got {len(values):,}.")
    return values * n_variables if len(values) == 1 else values


def _basis_kind(name: object) -> BasisKind:
    if name == "re":
        raise FormulaError("write a random intercept as (1 | g), and a random slope as (0 + x | g).")
    if not isinstance(name, str) or name not in BASES:
        advice = " For a curve at each level of g, write s(x, by=g)." if name in ("fs", "sz") else ""
        raise FormulaError(f"bs must be one of {', '.join(map(repr, BASES))}; got {name!r}.{advice}")
    return BASES[name]


def _with_knots(margins: Sequence[Margin], given: Any) -> Margin:
    """Return the one margin with the user's knots: the two ends, or all of them."""
    if len(margins) > 1:
        raise FormulaError("knots can be given only for a smooth of one variable.")
    knots = np.unique(as_numbers(_as_list(given)))
    if not 2 <= len(knots) <= MAX_DIMENSION or not np.isfinite(knots).all():
        raise FormulaError(f"knots must be from 2 to {MAX_DIMENSION} distinct numbers; got {listing(knots.tolist())}.")
    margin = margins[0]
    return Margin("cyclic" if margin.is_cyclic else "cubic", margin.k, tuple(knots.tolist()))


def smoothed_values(value: Value, name: str) -> Array:
    """Return a smooth's variable, which must be one column of numbers."""
    if isinstance(value, Factor):
        raise FormulaError(
            f"{name} is a factor, and a smooth needs numbers. Add it as it is, or as a random effect: (1 | {name})."
        )
    x = as_numbers(value)
    if x.ndim != 1:
        raise FormulaError(f"{name} must be a single column.")
    return x


def as_state(bases: Sequence[SmoothBasis]) -> State:
    """Return what a smooth has learnt in the plain types that a file can hold."""
    return {"bases": [basis._asdict() | {"axis": list(basis.axis)} for basis in bases]}


def bases_in(state: State) -> list[SmoothBasis]:
    return [SmoothBasis(**fields | {"axis": Axis(*fields["axis"])}) for fields in state["bases"]]


def curved_columns(bases: Sequence[SmoothBasis], variables: Sequence[Array]) -> Array:
    """Return a smooth's curves or, for several variables, the products of their lines and curves.

    The product of all the lines is left out, since it is a term of its own. The last variable varies fastest.
    """
    pairs = list(zip(bases, variables, strict=True))
    if len(pairs) == 1:
        columns = bases[0].curves(variables[0])
    else:
        margins = [_line_and_curves(basis, x) for basis, x in pairs]
        columns = reduce(_row_products, margins)[:, _n_straight(bases) :]
    # An infinite value must be refused as such, and not dropped as missing.
    for x in variables:
        columns[np.isinf(x)] = np.inf
    return columns


def _line_and_curves(basis: SmoothBasis, x: Array) -> Array:
    return basis.curves(x) if basis.axis.is_cyclic else np.column_stack([basis.line(x), basis.curves(x)])


def _row_products(left: Array, right: Array) -> Array:
    return (left[:, :, None] * right[:, None, :]).reshape(len(left), left.shape[1] * right.shape[1])


def _n_straight(bases: Sequence[SmoothBasis]) -> int:
    """Return how many products of the margins' columns are straight in every variable. They come first."""
    return 0 if any(basis.axis.is_cyclic for basis in bases) else 1


def roughness_by_margin(bases: Sequence[SmoothBasis]) -> Array:
    """Return the roughness of each of `curved_columns` along each variable, with shape (variables, columns)."""
    margins = [basis.roughness if basis.axis.is_cyclic else np.append(0.0, basis.roughness) for basis in bases]
    grids = np.meshgrid(*margins, indexing="ij")
    return np.array([grid.ravel()[_n_straight(bases) :] for grid in grids])
