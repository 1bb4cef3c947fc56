"""Everything that penreg asks of formulaic. No other module imports it.

Much of this lies outside formulaic's documented interface, so setup.cfg caps its version and
tests/formula/test_adapter.py states what is relied on. There are five parts: the algebra of terms, contrasts,
stateful transforms, `Formula` objects, and the `ModelSpec` of a matrix that formulaic built.

formulaic evaluates its own formulas with `eval`. Only `MatrixCoder` reaches that code, with a specification that
the caller built in this process, and which is never written to a file or read from one.
"""

from __future__ import annotations

import importlib
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, partial
from types import ModuleType
from typing import Any, NamedTuple, TypeAlias

import formulaic
import numpy as np
import pandas as pd
import scipy.sparse
from formulaic import transforms
from formulaic.errors import FormulaicError, FormulaSyntaxError
from formulaic.parser import DefaultOperatorResolver
from formulaic.parser.algos import tokenize, tokens_to_ast
from formulaic.parser.algos.sanitize_tokens import sanitize_tokens
from formulaic.parser.types import ASTNode, Factor, Operator, OrderedSet, Term
from formulaic.transforms import contrasts
from formulaic.utils.cast import as_columns

from penreg.arrays import Array
from penreg.data.snapshot import snapshot
from penreg.errors import ArgumentError, DataError, FormulaError

# ---- The algebra of terms ----

#: A node of a parsed right side. Read it with `symbol_of`, `operands_of` and `exponent_of`.
TermTree: TypeAlias = ASTNode

# Precedences on formulaic's scale, on which * has 200 and : has 300.
_SUM_PRECEDENCE = 100
_NESTING_PRECEDENCE = 200
_IN_PRECEDENCE = 250
_POWER_PRECEDENCE = 500
_CONSTANT_PRECEDENCE = 1000


class _ROperators(DefaultOperatorResolver):
    """formulaic's operators, with replacements for those that differ from R's or do not scale."""

    @property
    def operators(self) -> list[Operator]:
        table = {(operator.symbol, operator.arity): operator for operator in super().operators}
        cross = table[":", 2].to_terms
        nest = table["/", 2].to_terms
        infix = partial(Operator, arity=2, associativity="left")
        constant = partial(Operator, arity=0, precedence=_CONSTANT_PRECEDENCE, fixity="postfix", to_terms=OrderedSet)
        replacements = [
            # formulaic's + and - copy the left side, which is quadratic in a long sum.
            infix("+", precedence=_SUM_PRECEDENCE, to_terms=_add),
            infix("-", precedence=_SUM_PRECEDENCE, to_terms=_remove),
            # formulaic's / fails when no term is left on its left.
            infix("/", precedence=_NESTING_PRECEDENCE, to_terms=lambda a, b: nest(a, b) if a else b),
            # formulaic's b %in% a is a + a:b. R's is b:a, and binds tighter than *.
            infix("in", precedence=_IN_PRECEDENCE, to_terms=lambda b, a: cross(b, [_product(a)])),
            # formulaic's power visits all n^k tuples of terms.
            infix("^", precedence=_POWER_PRECEDENCE, to_terms=partial(_power, cross)),
            infix("**", precedence=_POWER_PRECEDENCE, to_terms=partial(_power, cross)),
            # formulaic's 1 is a term, so that (1 + a):b has b. In R, 0 and 1 only switch the intercept.
            constant("0"),
            constant("1"),
        ]
        table.update({(operator.symbol, operator.arity): operator for operator in replacements})
        return list(table.values())


@cache
def _r_operators() -> _ROperators:
    """Return the one set of operators, which is slow to build and keeps no state."""
    return _ROperators()


def _add(terms: OrderedSet, more: OrderedSet) -> OrderedSet:
    terms.values.update(more.values)
    return terms


def _remove(terms: OrderedSet, unwanted: OrderedSet) -> OrderedSet:
    for term in unwanted:
        terms.values.pop(term, None)
    return terms


def _product(terms: OrderedSet) -> Term:
    """Return the interaction of all the variables in some terms."""
    return Term(factor for term in terms for factor in term.factors)


def _power(cross: Callable[..., OrderedSet], base: OrderedSet, exponent: OrderedSet) -> OrderedSet:
    """Return the terms of ``(base)^exponent``, in the order that repeated crossing gives them."""
    order = min(int(str(*exponent)), len(base))
    if all(len(term.factors) == 1 for term in base):
        # The powers of a sum of main effects are its subsets, which can be listed directly.
        factors = _product(base).factors
        return OrderedSet(
            Term((first, *rest))
            for i, first in enumerate(factors)
            for size in range(order)
            for rest in itertools.combinations(factors[i + 1 :] if size else (), size)
        )
    terms = base
    for _ in range(order - 1):
        crossed = cross(base, terms)
        if list(crossed) == list(terms):
            break
        terms = crossed
    return terms


def parse_terms(text: str) -> TermTree:
    """Parse a right side whose variables are plain names, and whose 0 and 1 are written ``%0%`` and ``%1%``."""
    try:
        return tokens_to_ast(sanitize_tokens(tokenize(text)), _r_operators())
    except FormulaSyntaxError:
        raise FormulaError("The formula has unbalanced parentheses.") from None


def expand_terms(tree: TermTree, dot: Sequence[str], numbers: Mapping[str, int]) -> list[list[int]]:
    """Return each term as the `numbers` of its variables. `dot` has the names that "." stands for."""
    context = {"__formulaic_variables_available__": dot, "__formulaic_variables_used_lhs__": ()}
    return [[numbers[factor.expr] for factor in term.factors] for term in tree.to_terms(context=context)]


def symbol_of(node: TermTree) -> str:
    """Return a node's operator, or "" for a variable."""
    return node.operator.symbol if isinstance(node, ASTNode) else ""


def operands_of(node: TermTree) -> Sequence[TermTree]:
    return node.args


def exponent_of(power: TermTree) -> int:
    return int(power.args[1].token)


# ---- Contrasts ----

Contrasts: TypeAlias = contrasts.Contrasts
TreatmentContrasts = contrasts.TreatmentContrasts
SASContrasts = contrasts.SASContrasts
SumContrasts = contrasts.SumContrasts
HelmertContrasts = contrasts.HelmertContrasts
DiffContrasts = contrasts.DiffContrasts
PolyContrasts = contrasts.PolyContrasts
CustomContrasts = contrasts.CustomContrasts


def is_contrasts(candidate: object) -> bool:
    return isinstance(candidate, contrasts.Contrasts)


def base_level(scheme: Contrasts, levels: Sequence[Any]) -> Any:
    """Return the level that treatment contrasts give no column."""
    return scheme.get_drop_field(levels, reduced_rank=False)


def contrast_suffixes(scheme: Contrasts, levels: Sequence[Any]) -> tuple[str, ...]:
    """Return what follows a factor's label in the name of each column, such as "[T.b]"."""
    pattern = scheme.get_factor_format(levels)
    return tuple(pattern.format(name="", field=field) for field in scheme.get_coding_column_names(levels))


def contrast_matrix(scheme: Contrasts, levels: Sequence[Any]) -> Array:
    """Return the contrasts, with shape (levels, columns)."""
    return scheme.get_coding_matrix(list(levels)).to_numpy(dtype=np.float64)


# ---- Stateful transforms ----

#: The decorator that lets a function take ``_state`` and ``_metadata``.
stateful_transform = transforms.stateful_transform
natural_cubic_spline = transforms.natural_cubic_spline
cyclic_cubic_spline = transforms.cyclic_cubic_spline

#: formulaic's functions that penreg has built in, under their names in a formula.
_BUILT_IN = {"cr": natural_cubic_spline, "cc": cyclic_cubic_spline, "hashed": transforms.hashed}
#: Those that a saved file may name if the caller imported them. They only compute, and evaluate no text.
HARMLESS_TRANSFORMS = {f"formulaic.{name}": transforms.TRANSFORMS[name] for name in (*_BUILT_IN, "center", "scale")}


def built_in_name(function: object) -> str | None:
    """Return the name in a formula of one of formulaic's functions, if penreg has it built in."""
    return next((name for name, known in _BUILT_IN.items() if function is known), None)


def is_stateful(function: object) -> bool:
    return getattr(function, "__is_stateful_transform__", False) is True


def orthonormal_polynomials(x: Array, shifts: Array, squared_norms: Array) -> Array:
    """Evaluate a three-term recurrence. The result has shape (rows, degree), without the constant."""
    state = {"alpha": shifts, "norms2": squared_norms}
    return np.asarray(transforms.poly(x, len(shifts), _state=state))


def b_splines(x: Array, knots: Sequence[float], degree: int) -> Array:
    """Return all B-splines on some knots, the boundary ones included, continued as polynomials beyond them."""
    columns = transforms.basis_spline(
        x,
        knots=knots[1:-1],
        degree=degree,
        include_intercept=True,
        lower_bound=knots[0],
        upper_bound=knots[-1],
        extrapolation="extend",
    )
    return np.column_stack([columns[j] for j in range(len(knots) + degree - 1)])


def hash_buckets(texts: Sequence[str], n_buckets: int) -> Array:
    """Return the bucket in which formulaic's ``hashed`` puts each text."""
    if not texts:
        return np.zeros(0, np.int64)
    return np.asarray(transforms.hashed(texts, n_buckets), dtype=np.int64)


class TransformOutput(NamedTuple):
    """What a transform returned: one column, or a dict of them by name, and whether it is declared categorical."""

    values: Any
    categorical: bool


def read_output(result: Any) -> TransformOutput:
    """Take formulaic's wrapper off the result of a transform, and name its columns as formulaic does."""
    result = formulaic.FactorValues(result)
    metadata = result.__formulaic_metadata__
    if scipy.sparse.issparse(result.__wrapped__):
        result = formulaic.FactorValues(result.__wrapped__.toarray(), metadata=metadata)
    values = as_columns(result).__wrapped__
    if isinstance(values, dict):
        # Keys that start with two underscores hold notes, not columns.
        values = {str(name): column for name, column in values.items() if not str(name).startswith("__")}
    return TransformOutput(values, metadata.kind is Factor.Kind.CATEGORICAL)


# ---- Formula objects ----

Formula: TypeAlias = formulaic.Formula


class Operand(NamedTuple):
    """A variable of one of formulaic's terms: a column's name if `is_name`, and otherwise Python code."""

    text: str
    is_name: bool


def is_formula(candidate: object) -> bool:
    return isinstance(candidate, formulaic.Formula)


def formula_terms(formula: Formula) -> tuple[list[list[Operand]], list[list[Operand]]]:
    """Return the terms on the left and on the right of a formula. The intercept is a term with no operand."""
    sides = _sides(formula, formulaic.SimpleFormula)
    if sides is None:
        raise FormulaError(f"A Formula must have the form 'y ~ x' or 'x', without further parts; got {formula!r}.")
    left, right = sides
    constants = [factor for term in right if term != "1" for factor in term.factors if _is_literal(factor)]
    if constants:
        raise FormulaError(f"A term cannot hold the constant {constants[0]}. To scale a column, write I(2 * x).")
    return [_operands(term) for term in left or ()], [_operands(term) for term in right]


def _sides(structured: Any, kind: type) -> tuple[Any, Any] | None:
    """Return the left side, which may be None, and the right side, if they are of a `kind` and there is no more."""
    if isinstance(structured, kind):
        return None, structured
    parts = getattr(structured, "_structure", {})
    if parts.keys() == {"lhs", "rhs"} and all(isinstance(part, kind) for part in parts.values()):
        return parts["lhs"], parts["rhs"]
    return None


def _is_literal(factor: Factor) -> bool:
    return factor.eval_method is Factor.EvalMethod.LITERAL


def _operands(term: Term) -> list[Operand]:
    factors = (factor for factor in term.factors if not _is_literal(factor))
    return [Operand(factor.expr, factor.eval_method is Factor.EvalMethod.LOOKUP) for factor in factors]


# ---- Model matrices ----


class MatrixTerm(NamedTuple):
    """A term of a model matrix, and the names of its columns. The intercept has no operand."""

    label: str
    operands: list[Operand]
    columns: list[str]


class OperandRows(NamedTuple):
    """An operand on new rows: whether each is `missing`, and whether it has an `unseen` level, with those levels."""

    missing: Array
    unseen: Array
    unseen_levels: list[Any]


class MatrixCoder:
    """The `ModelSpec` of a model matrix, and the caller's variables that its expressions use.

    Attributes
    ----------
    terms : list of MatrixTerm
        In the order of the columns.
    sparse : bool
        Whether `code` returns a sparse matrix.
    keeps_index : bool
        Whether the matrix, if it is a DataFrame, has its table's index. Otherwise its rows are numbered afresh.
    """

    def __init__(self, model_spec: formulaic.ModelSpec, scope: Mapping[str, Any], n_rows: int) -> None:
        self.sparse = model_spec.output == "sparse"
        self.terms = [MatrixTerm(str(row.term), _operands(row.term), row.columns) for row in model_spec.structure]
        output = "sparse" if self.sparse else "numpy"
        self.keeps_index = model_spec.materializer == "pandas"
        self._spec = model_spec.update(materializer="pandas", materializer_params=None, output=output)
        self._factors = {factor.expr: factor for factor in model_spec.factors}
        self._context = _capture_context(model_spec, scope, n_rows)

    def __getstate__(self) -> dict[str, Any]:
        """Pickle the caller's modules, such as ``stats`` in ``stats.norm.cdf(x)``, by their names."""
        modules = {name: value.__name__ for name, value in self._context.items() if isinstance(value, ModuleType)}
        others = {name: value for name, value in self._context.items() if name not in modules}
        return vars(self) | {"_context": others, "modules": modules}

    def __setstate__(self, state: dict[str, Any]) -> None:
        modules = state.pop("modules")
        vars(self).update(state)
        self._context |= {name: importlib.import_module(module) for name, module in modules.items()}

    def inputs(self, operand: Operand) -> tuple[str, ...]:
        """Return the columns of the data that an operand reads."""
        if operand.is_name:
            return (operand.text,)
        variables = self._spec.factor_variables[self._factors[operand.text]]
        return tuple(sorted({str(variable.root) for variable in variables if variable.source == "data"}))

    def levels(self, operand: Operand) -> list[Any] | None:
        """Return the training levels of an operand, if it is a factor that has any."""
        _, state = self._spec.encoder_state.get(operand.text, (None, {}))
        return state.get("categories")

    def inspect(self, operand: Operand, data: pd.DataFrame) -> OperandRows:
        """Find the rows that formulaic cannot code: it would drop the missing, and give zeros for the unseen."""
        if not len(data):  # on which some transforms fail
            return OperandRows(np.zeros(0, dtype=bool), np.zeros(0, dtype=bool), [])
        materializer = self._spec.get_materializer(data, context=self._context)
        nulls: set[int] = set()
        try:
            evaluated = materializer._evaluate_factor(
                self._factors[operand.text], self._spec.update(na_action="drop"), nulls
            )
        except (FormulaicError, ValueError) as error:
            raise DataError(f"formulaic cannot evaluate {operand.text} on the new data: {error}") from error
        missing = np.zeros(len(data), dtype=bool)
        missing[list(nulls)] = True
        levels = self.levels(operand)
        if levels is None:
            return OperandRows(missing, np.zeros(len(data), dtype=bool), [])
        values = pd.Series(evaluated.values.__wrapped__)
        unseen = ~missing & (pd.Index(levels).get_indexer(values) < 0)
        return OperandRows(missing, unseen, values[unseen].tolist())

    def code(self, terms: Iterable[int], data: pd.DataFrame) -> Array | scipy.sparse.csc_matrix:
        """Return the columns of some terms, on rows in which `inspect` found no fault."""
        structure = [self._spec.structure[term] for term in terms]
        formula = formulaic.SimpleFormula([row.term for row in structure], _ordering="none")
        subset = self._spec.update(formula=formula, structure=structure, na_action="raise")
        try:
            return subset.get_model_matrix(data, context=self._context).__wrapped__
        except (FormulaicError, ValueError) as error:
            raise DataError(f"formulaic cannot code the new data: {error}") from error


def _capture_context(model_spec: formulaic.ModelSpec, scope: Mapping[str, Any], n_rows: int) -> dict[str, Any]:
    """Return the caller's variables and functions that a specification uses, of which it keeps only the names."""
    context = {}
    for variable in model_spec.variables_by_source.get("context", ()):
        name = str(variable.root)
        # formulaic supplies its own defaults, such as np.
        if name not in scope or scope[name] is transforms.TRANSFORMS.get(name):
            continue
        # A variable with a value for each training row is a column, which new data must supply.
        is_array = isinstance(scope[name], list | pd.Series | pd.DataFrame | np.ndarray) and np.iterable(scope[name])
        if not (is_array and len(scope[name]) >= n_rows):
            context[name] = snapshot(scope[name])
    return context


def split_matrices(matrices: Any) -> tuple[Any, Any]:
    """Return the response's matrix, which may be None, and the design's, of what ``model_matrix`` returned."""
    sides = _sides(matrices, formulaic.ModelMatrix)
    if isinstance(matrices, tuple) and len(matrices) == 2:
        sides = matrices
    if sides is None or not all(side is None or isinstance(side, formulaic.ModelMatrix) for side in sides):
        raise ArgumentError(
            "Pass the result of formulaic.model_matrix('y ~ x', data), with one part on each side of '~'; "
            f"got {type(matrices).__name__}. Plain arrays go to Model.from_arrays."
        )
    return sides


def unwrap_matrix(matrix: formulaic.ModelMatrix) -> tuple[Any, formulaic.ModelSpec]:
    """Return the table, array or sparse matrix inside a model matrix, and its specification."""
    return matrix.__wrapped__, matrix.model_spec
