"""How smooths become terms, before any value is computed.

The variable ``s(x)`` holds only the curves, so a term that has it is joined by one with plain ``x``. In full:

=================  ===========================================================
``s(x)``           ``x + s(x)``
``s(x, by=g)``     ``g + x:g + s(x):g``
``ti(x, z)``       ``x + z + x:z + ti(x, z)``
``te(x, z)``       the same, and a curve for each of ``x`` and ``z``
=================  ===========================================================

A cyclic variable has no straight part.
"""

from __future__ import annotations

import ast
import itertools
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from penreg.data.backticks import quote, unquote
from penreg.errors import FormulaError, PenregError
from penreg.formula.algebra import CROSSINGS, SIGNS, RightSide
from penreg.formula.evaluate import Evaluator
from penreg.formula.functions import SMOOTHS, is_builtin_function
from penreg.formula.scope import Binder, names_in
from penreg.formula.smooth_basis import Margin
from penreg.formula.smooth_calls import BASES, SINGLE_DEFAULTS, read_call
from penreg.formula.syntax import Token, parse, spell, split_at, tokenize
from penreg.formula.variables import Variable, canonical_text

#: ``s(.)`` smooths a column with at least this many distinct values, which mgcv needs for its default basis.
MIN_DISTINCT = 10
_OPENINGS = tuple(f"{function}(" for function in SMOOTHS)


class WrittenSmooth(NamedTuple):
    """A smooth in the formula's own words.

    Attributes
    ----------
    function : str
    arguments : list of str
        Its variables, each as the text that it has as a term.
    margins : list of Margin
    by : str or None
        Likewise as a term.
    label : str
        The call without its ``by=``.
    """

    function: str
    arguments: list[str]
    margins: list[Margin]
    by: str | None
    label: str

    @property
    def straight(self) -> list[str]:
        """The variables that have a straight part."""
        return [text for text, margin in zip(self.arguments, self.margins, strict=True) if not margin.is_cyclic]

    @property
    def is_cyclic(self) -> bool:
        return any(margin.is_cyclic for margin in self.margins)

    @property
    def subject(self) -> tuple[str, ...]:
        """What it is a smooth of, and by, whatever the spelling."""
        return (*map(canonical_text, self.arguments), canonical_text(self.by) if self.by else "")


def _is_smooth(text: str, constants: Mapping[str, Any]) -> bool:
    """Tell whether a variable is a call of a smooth, and not of a function of the caller's with the same name."""
    if not text.startswith(_OPENINGS):
        return False
    tree = parse(text)
    function = ast.unparse(tree.func) if isinstance(tree, ast.Call) else ""
    return function in SMOOTHS and is_builtin_function(function, constants)


def read_smooth(text: str, constants: Mapping[str, Any]) -> WrittenSmooth | None:
    """Return the smooth that a variable is, if it is one. `constants` are the caller's values that it uses."""
    if not _is_smooth(text, constants):
        return None
    node = parse(text)
    assert isinstance(node, ast.Call)
    try:
        call = read_call(node, Evaluator({}, 0, constants, {}, training=False).evaluate)
    except (PenregError, TypeError, ValueError) as error:
        raise FormulaError(f"In {text}, {error}") from error
    parts = _arguments_of(text)
    by = [part for part in parts if [token.text for token in part[:2]] == ["by", "="]]
    others = ", ".join(spell(part) for part in parts if part not in by)
    return WrittenSmooth(
        function=call.function,
        arguments=[_as_term(part) for part in parts[: len(call.arguments)]],
        margins=call.margins,
        by=_as_term(by[0][2:]) if call.by else None,
        label=f"{call.function}({others})",
    )


def find_smooths(variables: Sequence[Variable], constants: Mapping[str, Any]) -> dict[int, WrittenSmooth]:
    """Return the variables that are smooths, by position."""
    smooths = (read_smooth(variable.text, constants) for variable in variables)
    return {v: smooth for v, smooth in enumerate(smooths) if smooth}


def _arguments_of(call: str) -> list[list[Token]]:
    return [part for part in split_at(tokenize(call)[2:-1], ",") if part]


def _as_term(tokens: Sequence[Token]) -> str:
    """Return an argument as it would be written as a term of its own."""
    if len(tokens) == 1:
        return quote(unquote(tokens[0].text))
    text = spell(tokens)
    is_call = isinstance(parse(text), ast.Call | ast.Name) and tokens[0].kind == "name"
    return text if is_call else f"I({text})"


def refuse_inner_smooths(calls: Iterable[str], scope: Mapping[str, Any]) -> None:
    """Refuse a smooth inside an expression, which would get its curves with no line and no penalty."""
    for text in calls:
        called = [name for name, is_called in names_in(parse(text)) if is_called and name in SMOOTHS]
        n_smooths = sum(is_builtin_function(name, scope) for name in called)
        if n_smooths > int(_is_smooth(text, scope)):
            raise FormulaError(f"In {text}, a smooth is part of an expression. It must be a term, as in s(log(x)).")


def refuse_subtracted_parts(side: RightSide, constants: Mapping[str, Any]) -> None:
    """Refuse ``s(x) - x``, since the smooth would bring x back. In ``. - x + s(x)`` the minus has another purpose."""
    if any(word.text == "." for word in side.words):
        return
    subtracted = _subtracted_variables(side.words)
    never_added = {canonical_text(text) for text in subtracted if side.variables.count(text) == 1}
    if not never_added:
        return
    for text in side.variables:
        smooth = None if text in subtracted else read_smooth(text, constants)
        if smooth is None:
            continue
        for part in [smooth.by] if smooth.by else smooth.straight:
            if canonical_text(part) in never_added:
                raise FormulaError(
                    f"{unquote(part)} cannot be subtracted, because it is a part of {text}, whose curves cannot "
                    "stand without it. Remove the subtraction."
                )


# ---- s(.) ----


def dot_smooths(side: RightSide, scope: Mapping[str, Any]) -> list[str]:
    """Return the variables of a right side that are ``s(.)``, with or without options."""
    texts = [text for text in side.variables if _is_smooth(text, scope)]
    with_dot = [text for text in texts if Token("name", ".") in tokenize(text)]
    for text in with_dot:
        if not text.startswith(("s(.)", "s(., ")):
            raise FormulaError(f"In {text}, the dot has no meaning. s(.) is a smooth of each numeric column.")
    return list(dict.fromkeys(with_dot))


def expand_dot_smooths(side: RightSide, texts: Sequence[str], dot: Sequence[str], binder: Binder) -> None:
    """Replace each ``s(.)`` of a right side by the sum that it stands for, given the names of the dot's columns."""
    removed = _subtracted_variables(side.words)
    # A column that is taken out stays plain, so that the subtraction finds it.
    smoothed = binder.table.with_many_values([name for name in dot if quote(name) not in removed], MIN_DISTINCT)
    # A column's own smooth, with its own options, takes the place of the dot's.
    own: dict[str, str] = {}
    for text in side.variables:
        smooth = None if text in texts else read_smooth(text, binder.constants)
        if smooth and smooth.function == "s" and smooth.by is None:
            own.setdefault(canonical_text(smooth.arguments[0]), text)

    for text in texts:
        options = text.removeprefix("s(.")
        in_options = {unquote(token.text) for part in _arguments_of(text)[1:] for token in part[2:]}
        summands = []
        for name in dot:
            is_smoothed = name in smoothed and name not in in_options
            summands.append(own.get(quote(name), f"s({_as_argument(name)}{options}") if is_smoothed else quote(name))
        side.substitute(text, summands)


def _as_argument(name: str) -> str:
    """Return a column's name as a user would write it in a call: bare if it can be, as Sepal.Length can."""
    return name if re.fullmatch(r"[^\W\d][\w.]*", name) and name != "not" else quote(name)


def _subtracted_variables(words: Sequence[Token]) -> set[str]:
    """Return the variables that are subtracted as main effects, as x and z are in ``- x - (z + a:b)``."""
    subtracted = set()
    # For each open parenthesis, whether what it holds is subtracted.
    is_negated = [False]
    texts = ["", *(word.text for word in words), ""]
    for previous, word, following in zip(texts, words, texts[2:], strict=False):
        has_minus = is_negated[-1] != (previous == "-")
        if word.text == "(":
            is_negated.append(has_minus)
        elif word.text == ")":
            is_negated.pop()
        elif has_minus and previous in (*SIGNS, "(") and following not in CROSSINGS:
            subtracted.add(word.text)
    return subtracted


# ---- The parts of each smooth ----


def with_parts_of_smooths(
    terms: list[list[int]], variables: list[Variable], number: Callable[[str], int], binder: Binder
) -> list[list[int]]:
    """Return the terms, lowest order first, with each smooth replaced by its parts.

    `number` gives the position in `variables` of any text, and appends it if it is new. Smooths get their labels.
    """
    smooths = find_smooths(variables, binder.constants)
    if not smooths:
        return terms
    used = set(itertools.chain(*terms))
    smooths = {v: smooth for v, smooth in smooths.items() if v in used}
    # A smooth of one variable that the formula already has serves te() as a margin.
    singles = {smooth.subject: v for v, smooth in smooths.items() if len(smooth.arguments) == 1}
    parts = {}
    for v, smooth in smooths.items():
        variables[v] = variables[v]._replace(label=smooth.label)
        parts[v] = _parts(v, smooth, number, _margins_of(smooth, variables, singles, number, binder.constants))

    expanded: dict[frozenset[int], list[int]] = {}
    for term in terms:
        for choice in itertools.product(*(parts.get(v, [[v]]) for v in term)):
            members = list(dict.fromkeys(itertools.chain(*choice)))
            expanded.setdefault(frozenset(members), members)

    # After a term such as x:w, R's rules would code x:g by contrasts, and so leave one level without a slope.
    by_texts = (smooth.by for smooth in smooths.values() if smooth.by)
    by_factors = {number(text) for text in by_texts if not binder.table.holds_numbers(unquote(text))}

    def order(term: list[int]) -> tuple[int, bool]:
        n_variables = sum(len(smooths[v].arguments) if v in smooths else 1 for v in term)
        return n_variables, n_variables == 1 or by_factors.isdisjoint(term)

    return sorted(expanded.values(), key=order)


def _parts(curves: int, smooth: WrittenSmooth, number: Callable[[str], int], margins: list[int]) -> list[list[int]]:
    """Return the terms of one smooth, given the positions of its own variable and of any margins' curves."""
    straight = [number(text) for text in smooth.straight]
    orders = range(1, len(straight) + 1)
    terms = [list(subset) for order in orders for subset in itertools.combinations(straight, order)]
    terms += [[v] for v in (*margins, curves)]
    if smooth.by is None:
        return terms
    by = number(smooth.by)
    return [[by], *([*term, by] for term in terms)]


def _margins_of(
    smooth: WrittenSmooth,
    variables: list[Variable],
    singles: dict[tuple[str, ...], int],
    number: Callable[[str], int],
    constants: Mapping[str, Any],
) -> list[int]:
    """Return the curves that te() has beside its own: one for each variable, and a ti() for each smaller set."""
    if smooth.function != "te":
        return []
    positions = []
    n_variables = len(smooth.arguments)
    for size in range(1, n_variables):
        for subset in itertools.combinations(range(n_variables), size):
            text = _margin_text(smooth, subset)
            margin = read_smooth(text, constants)
            assert margin is not None
            if margin.subject not in singles:
                v = singles[margin.subject] = number(text)
                names = ", ".join(variables[number(argument)].label for argument in margin.arguments)
                variables[v] = variables[v]._replace(label=f"s({names})" if size == 1 else f"ti({names})")
            positions.append(singles[margin.subject])
    return positions


def _margin_text(smooth: WrittenSmooth, subset: Sequence[int]) -> str:
    """Return the call of te() on some of a smooth's variables. One alone has at least the dimension of s()."""
    margins = [smooth.margins[i] for i in subset]
    sizes = [max(margins[0].k, SINGLE_DEFAULTS[1])] if len(subset) == 1 else [margin.k for margin in margins]
    names = [next(name for name, kind in BASES.items() if kind == margin.kind) for margin in margins]
    arguments = ", ".join(smooth.arguments[i] for i in subset)
    by = f", by={smooth.by}" if smooth.by else ""
    return f"te({arguments}, k={sizes}, bs={names}{by})"
