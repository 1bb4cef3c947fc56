"""Evaluation of expressions by interpreting their syntax trees. Nothing is ever passed to `eval`."""

from __future__ import annotations

import ast
import copy
import inspect
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from penreg.arrays import Array
from penreg.data.backticks import unquote
from penreg.data.columns import convert
from penreg.data.values import Block, Value, as_numbers, shape_of
from penreg.errors import DataError, FormulaError
from penreg.formula import functions, outside
from penreg.formula.adapter import built_in_name, is_stateful
from penreg.formula.functions import elementwise
from penreg.formula.logic import both, compare, either, is_in, negate
from penreg.formula.scope import resolve
from penreg.formula.smooth_basis import learn_basis
from penreg.formula.smooth_calls import as_state, bases_in, curved_columns, read_call, smoothed_values
from penreg.formula.syntax import parse
from penreg.formula.training_column import LEARNT, TRAINING_COLUMN, InMemoryColumn, State, TrainingColumn, state_key

#: Below this, a float64 holds every whole number exactly.
MAX_EXACT_INTEGER = 2**53


def _power(x: Array, exponent: Array) -> Array:
    # NumPy has NaN ** 0 and 1 ** NaN as 1, which would fill a gap.
    return np.where(np.isnan(x) | np.isnan(exponent), np.nan, x**exponent)


OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: elementwise(np.add),
    ast.Sub: elementwise(np.subtract),
    ast.Mult: elementwise(np.multiply),
    ast.Div: elementwise(np.divide),
    ast.FloorDiv: elementwise(np.floor_divide),
    ast.Mod: elementwise(np.mod),
    ast.Pow: elementwise(_power),
    ast.USub: elementwise(np.negative),
    ast.UAdd: as_numbers,
    ast.Not: negate,
    ast.Invert: negate,
    ast.And: both,
    ast.Or: either,
    ast.Eq: partial(compare, operator.eq),
    ast.NotEq: partial(compare, operator.ne),
    ast.Lt: partial(compare, operator.lt),
    ast.LtE: partial(compare, operator.le),
    ast.Gt: partial(compare, operator.gt),
    ast.GtE: partial(compare, operator.ge),
    ast.In: is_in,
    ast.NotIn: lambda value, choices: negate(is_in(value, choices)),
}


class EvaluatedCall(NamedTuple):
    """A call with the values of its arguments."""

    node: ast.Call
    args: list[Any]
    options: dict[str, Any]

    @property
    def key(self) -> str:
        """The text under which the call's state is kept."""
        return state_key(self.node)

    def with_data_first(self, transform: Callable[..., Any]) -> EvaluatedCall:
        """Return the call with its first argument by position, which is the only way that formulaic takes it."""
        if self.args:
            return self
        first = next(iter(inspect.signature(transform).parameters))
        options = dict(self.options)
        args = [options.pop(first)] if first in options else []
        return EvaluatedCall(self.node, args, options)


@dataclass
class Evaluator:
    """Evaluates expressions on some columns.

    Attributes
    ----------
    columns : mapping
        The raw columns, by name.
    n_rows : int
    constants : mapping
        The caller's values and functions.
    state : dict
        The ``_state`` of each call of a stateful transform, under the call's text.
    training : bool
        Whether a call that has no state may learn one from `columns`.
    """

    columns: Mapping[str, Value]
    n_rows: int
    constants: Mapping[str, Any]
    state: dict[str, State]
    training: bool

    def __call__(self, text: str) -> Value:
        """Return the value of a variable."""
        try:
            with np.errstate(all="ignore"):
                value = self.evaluate(parse(text))
        except Exception as error:  # The caller's functions may raise anything.
            kind = DataError if isinstance(error, DataError) else FormulaError
            raise kind(f"Cannot evaluate {text}: {error}") from error
        if shape_of(value)[:1] != (self.n_rows,):
            raise FormulaError(f"{text} must give one value for each row of the data.")
        if isinstance(value, np.ndarray) and value.ndim == 2:
            return Block.numbered(value)
        return value

    def evaluate(self, node: ast.expr) -> Any:
        """Return the value of a part of an expression: a column, a constant, a list, or an object of the caller's."""
        match node:
            case ast.Constant(value=constant):
                return constant
            case ast.Name(id=name):
                return self._look_up(name, called=False)
            case ast.List(elts=items) | ast.Tuple(elts=items):
                return [self.evaluate(item) for item in items]
            case ast.BinOp(left=left, op=op, right=right):
                return _plain_number(OPERATORS[type(op)](self.evaluate(left), self.evaluate(right)))
            case ast.UnaryOp(op=sign, operand=operand):
                return _plain_number(OPERATORS[type(sign)](self.evaluate(operand)))
            case ast.BoolOp(op=junction, values=operands):
                return reduce(OPERATORS[type(junction)], map(self.evaluate, operands))
            case ast.Compare(left=left, ops=ops, comparators=others):
                # a < b < c means a < b and b < c.
                sides = [self.evaluate(side) for side in (left, *others)]
                return reduce(both, (OPERATORS[type(op)](sides[i], sides[i + 1]) for i, op in enumerate(ops)))
            case ast.Attribute(value=owner, attr=attribute):
                return getattr(outside.export(self.evaluate(owner)), attribute)
            case ast.Subscript(value=owner, slice=key):
                item = self.evaluate(owner)[self.evaluate(key)]
                if self.training and outside.is_column(item, self.n_rows):
                    raise FormulaError("new data could not supply this. Make it a column of the data.")
                return item
        assert isinstance(node, ast.Call)  # `parse` allows nothing else
        return self._call(node)

    def _look_up(self, text: str, called: bool) -> Any:
        reference = resolve(text, called, self.columns, self.constants)
        if reference.source == "builtin":
            return functions.CONSTANTS[reference.name]
        if reference.source == "scope":
            return self.constants[reference.name]
        column = self.columns[reference.name]
        if not reference.attributes:
            return column
        return reduce(getattr, reference.attributes, outside.export(column))

    def _call(self, node: ast.Call) -> Any:
        name = getattr(node.func, "id", "")
        if name in functions.SMOOTHS and functions.is_builtin_function(name, self.constants):
            return self._call_smooth(node)
        args = [self.evaluate(argument) for argument in node.args]
        options = {str(keyword.arg): self.evaluate(keyword.value) for keyword in node.keywords}
        call = EvaluatedCall(node, args, options)
        if not isinstance(node.func, ast.Name):
            return self._call_outside(call, self.evaluate(node.func), getattr(node.func, "attr", ""))
        name = unquote(node.func.id)
        if functions.is_builtin_function(name, self.constants):
            return self._call_builtin(call, name)
        function = self._look_up(node.func.id, called=True)
        # The caller may have imported one of formulaic's functions, under any name.
        builtin = built_in_name(function)
        if builtin is not None:
            return self._call_builtin(call, builtin)
        return self._call_outside(call, function, name.rpartition(".")[2])

    def _call_smooth(self, node: ast.Call) -> Block:
        """Return a smooth's curves. Its straight parts and its ``by=`` are variables of their own."""
        call = read_call(node, self.evaluate)
        variables = [smoothed_values(self.evaluate(each), ast.unparse(each)) for each in call.arguments]
        key = state_key(node)
        if key not in self.state and self.training:
            bases = []
            for argument, x, margin in zip(call.arguments, variables, call.margins, strict=True):
                # Sorted values are quicker to take quantiles of, and to place among knots.
                column = self._training_column(ast.Call(node.func, [argument], []), np.sort(x))
                bases.append(learn_basis(column, margin))
            self.state[key] = as_state(bases)
        return Block.numbered(curved_columns(bases_in(self.state[key]), variables))

    def _call_builtin(self, call: EvaluatedCall, name: str) -> Any:
        if name == "cbind":
            return _bind_columns(call, self.n_rows)
        function = functions.FUNCTIONS.get(name) or functions.FORMULAIC_FUNCTIONS[name]
        call = call._replace(options=functions.call_options(name, call.options))
        if is_stateful(function):
            return self._call_builtin_transform(call, function)
        return _plain_number(function(*call.args, **call.options))

    def _call_builtin_transform(self, call: EvaluatedCall, transform: Callable[..., Any]) -> Any:
        call = call.with_data_first(transform)
        metadata = {TRAINING_COLUMN: partial(self._training_column, call.node)}
        key = call.key
        state = dict(self.state.get(key, {}))
        result = transform(*call.args, **call.options, _state=state, _metadata=metadata)
        self._keep_state(key, state)
        return result

    def _call_outside_transform(self, call: EvaluatedCall, transform: Callable[..., Any]) -> Any:
        call = call.with_data_first(transform)
        # The caller's code gets a copy of the state, so that no prediction can change the model.
        state = copy.deepcopy(self.state.get(call.key, {}))
        result = outside.call_transform(transform, call.args, call.options, state, self.n_rows)
        self._keep_state(call.key, state)
        return result

    def _keep_state(self, key: str, state: State) -> None:
        """Keep what a call has just learnt, if anything. On new data, learning is an error."""
        if state.keys() <= self.state.get(key, {}).keys():
            return
        if not self.training:
            raise FormulaError(f"the model holds no training state for {key}.")
        self.state[key] = state

    def _call_outside(self, call: EvaluatedCall, function: Callable[..., Any], name: str) -> Any:
        """Call a function of NumPy's or the caller's, or a column's method."""
        if is_stateful(function):
            return self._call_outside_transform(call, function)
        key = call.key
        if key in self.state:
            return self.state[key][LEARNT]
        if any(function is summary for summary in functions.NUMPY_SUMMARIES):
            return self._call_builtin_transform(call, functions.numpy_summary(function))
        result = outside.call_exported(function, call.args, call.options)
        if not outside.is_column(result, self.n_rows):
            # A summary of the rows, such as x.mean(), must not be taken again from new data.
            if self.training:
                result = self._training_summary(call, result)
                self.state[key] = {LEARNT: result}
            return result
        value = outside.read_column(result, self.n_rows)
        if name in outside.HANDLE_MISSING:
            return value
        arguments = [*call.args, *call.options.values()]
        owner = getattr(function, "__self__", None)
        if isinstance(owner, pd.Series):
            arguments.append(convert(owner, name))
        return outside.with_gaps_of(arguments, value, self.n_rows)

    # An evaluator whose `columns` are only some of the training rows overrides the next two.

    def _training_column(self, node: ast.Call, x: Value) -> TrainingColumn:
        """Return the training rows of a call's first argument, whose value on `columns` is x."""
        return InMemoryColumn(x)

    def _training_summary(self, call: EvaluatedCall, result: Any) -> Any:
        """Return, as plain numbers, the value on the training rows of an outside call that gave `result` here."""
        return np.asarray(result).tolist()


def _plain_number(value: Any) -> Any:
    """Return a single number as Python's, so that it can serve as a count or an index."""
    if not (isinstance(value, np.ndarray | np.generic) and value.ndim == 0):
        return value
    number = float(value)
    return int(number) if number.is_integer() and abs(number) < MAX_EXACT_INTEGER else number


def _bind_columns(call: EvaluatedCall, n_rows: int) -> Block:
    """R's ``cbind``. Columns are named as their arguments are written, if that gives each a name of its own."""
    labels = [unquote(node.id) if isinstance(node, ast.Name) else ast.unparse(node) for node in call.node.args]
    labels.extend(call.options)
    columns = []
    for label, part in zip(labels, [*call.args, *call.options.values()], strict=True):
        column = as_numbers(part, repr(label))
        columns.append(np.full(n_rows, column) if column.ndim == 0 else column)
    values = np.column_stack(columns)
    return Block(values, tuple(labels)) if len(set(labels)) == values.shape[1] else Block.numbered(values)
