"""Files of version 1, restated so that they predict and report as they did when they were saved.

`upgrade_model` works on the JSON data, before it is read. `upgrade_spec` works on a specification that has been read
and checked, since it must parse the expressions.
"""

from __future__ import annotations

import ast
from dataclasses import replace

import numpy as np

from penreg.data.table import Input
from penreg.formula.spec import FormulaSpec
from penreg.formula.syntax import CLOSERS, OPENERS, Token, parse, spell, tokenize
from penreg.formula.training_column import State
from penreg.formula.variables import Variable
from penreg.io.codec import JsonObject, read_numbers, store_plain

_NUMPY_ROUND = "np.round"


def upgrade_model(stored: JsonObject) -> JsonObject:
    """Return a stored model with the entries that version 2 added."""
    return stored | {
        "coefs": _upgrade_coefs(stored["coefs"]),
        "selection": _upgrade_selection(stored["selection"]),
        "status": stored["status"] | {"frequency": False},
        "statistics": stored["statistics"] | {"dispersion": None},
        "unpenalized": [],
        "relaxation": None,
    }


def _upgrade_coefs(stored: JsonObject) -> JsonObject:
    """Replace the columns' SDs, which version 1 calls "spreads", by the standardized slopes."""
    coefs = dict(stored)
    column_sds = read_numbers(coefs.pop("spreads"), len(coefs["columns"]))
    slopes = read_numbers(coefs["slopes"], len(coefs["intercepts"]), len(column_sds))
    # Hazards were relative to a linear predictor of zero.
    return coefs | {"standardized": store_plain(slopes * column_sds), "centre": 0.0}


def _upgrade_selection(stored: JsonObject | None) -> JsonObject | None:
    if stored is None:
        return None
    # If the last of several lams was chosen, a smaller one might have been better.
    lams = stored["lam"]
    cut_short = len(lams) > 1 and 0 < stored["chosen"] == lams[-1]
    return stored | {"gamma": None, "cut_short": cut_short}


def upgrade_spec(spec: FormulaSpec) -> FormulaSpec:
    """Return a specification whose expressions mean now what they meant in version 1.

    Labels, and so the names of columns, stay as they are.
    """
    constants = dict(spec.constants)
    state = dict(spec.state)

    def restate(variable: Variable) -> Variable:
        """Rewrite an expression, and add what it then needs to `constants` and `state`."""
        if variable.is_column:
            return variable
        original = tokenize(variable.text)
        with_ranges = _ranges_as_calls(original)
        restated = _round_as_numpy(with_ranges)
        if restated != with_ranges:
            constants[_NUMPY_ROUND] = np.round
            state.update(_renamed_state(spec.state, with_ranges, restated))
        if restated == original:
            return variable
        return variable._replace(text=spell(restated))

    return replace(
        spec,
        variables=[restate(variable) for variable in spec.variables],
        offsets=[restate(offset) for offset in spec.offsets],
        response=None if spec.response is None else restate(spec.response),
        strata=None if spec.strata is None else restate(spec.strata),
        inputs=_inputs_with_modes(spec),
        constants=constants,
        state=state,
    )


def _ranges_as_calls(tokens: list[Token]) -> list[Token]:
    """Write each ``1:3`` as ``seq(1, 3)``, since in version 1 it bound tighter than a sign or a power."""
    result: list[Token] = []
    for token in tokens:
        follows_range_start = len(result) > 1 and result[-2].kind == "number" and result[-1].text == ":"
        if token.kind == "number" and follows_range_start:
            start = result[-2]
            result[-2:] = tokenize(f"seq({start.text}, {token.text})")
        else:
            result.append(token)
    return result


def _round_as_numpy(tokens: list[Token]) -> list[Token]:
    """Write each ``round(x=, digits=)`` as ``np.round(a=, decimals=)``, since version 1 rounded as NumPy does."""
    result = list(tokens)
    # The text before each bracket that is still open; for a call, that is the function's name.
    open_calls = [""]
    for i, token in enumerate(tokens):
        previous = tokens[i - 1].text if i > 0 else ""
        if token.text in OPENERS:
            open_calls.append(previous)
            if previous == "round":
                result[i - 1] = Token("name", _NUMPY_ROUND)
        elif token.text in CLOSERS:
            open_calls.pop()
        elif token.text == "=" and open_calls[-1] == "round":
            keyword = "a" if previous == "x" else "decimals"
            result[i - 1] = Token("name", keyword)
    return result


def _renamed_state(state: dict[str, State], old: list[Token], new: list[Token]) -> dict[str, State]:
    """Return what the calls in an expression learnt, under their new texts. The two versions differ only in names."""
    old_nodes = ast.walk(parse(spell(old)))
    new_nodes = ast.walk(parse(spell(new)))
    renamed = {}
    for old_node, new_node in zip(old_nodes, new_nodes, strict=True):
        if isinstance(old_node, ast.Call) and ast.unparse(old_node) in state:
            renamed[ast.unparse(new_node)] = state[ast.unparse(old_node)]
    return renamed


def _inputs_with_modes(spec: FormulaSpec) -> dict[str, Input]:
    """Give each factor a typical level. Version 1 did not record the most frequent, and used the reference."""
    inputs = dict(spec.inputs)
    for name, column in spec.inputs.items():
        if column.levels:
            inputs[name] = column._replace(mode=column.levels[0])

    # The formula may have chosen another reference than the first level.
    for variable, coding in zip(spec.variables, spec.codings, strict=True):
        if not coding.levels:
            continue
        name = variable.inputs[0]
        reference = coding.levels[coding.reference]
        if reference in (inputs[name].levels or ()):
            inputs[name] = inputs[name]._replace(mode=reference)
    return inputs
