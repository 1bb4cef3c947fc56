"""From the right side of a formula to its terms: formulaic's parser and operators, run on placeholders."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Container, Iterator, Sequence
from functools import partial

from formulaic.errors import FormulaSyntaxError
from formulaic.parser import DefaultOperatorResolver
from formulaic.parser.algos import tokenize, tokens_to_ast
from formulaic.parser.algos.sanitize_tokens import sanitize_tokens
from formulaic.parser.types import ASTNode, Operator, OrderedSet, Term

from penreg.errors import FormulaError, SizeError
from penreg.formula.ancestry import check_links
from penreg.formula.syntax import CLOSERS, OPENERS, Token, quote, spell, unquote

MAX_TERMS = 2_000_000
SIGNS, POWERS = ("+", "-"), ("^", "**")
INFIXES = (*SIGNS, *POWERS, "*", "/", ":", "%in%")


class Resolver(DefaultOperatorResolver):  # type: ignore[misc]
    """formulaic's operators, with replacements for those that differ from R's or do not scale."""

    @property
    def operators(self) -> list[Operator]:
        table = {(operator.symbol, operator.arity): operator for operator in super().operators}
        cross, nest = table[":", 2].to_terms, table["/", 2].to_terms
        infix = partial(Operator, arity=2, associativity="left")
        constant = partial(Operator, arity=0, precedence=1000, fixity="postfix", to_terms=OrderedSet)
        replacements = [
            # formulaic's + and - copy the left side, which is quadratic in a long sum.
            infix("+", precedence=100, to_terms=_add),
            infix("-", precedence=100, to_terms=_remove),
            # formulaic's / fails when no term is left on its left.
            infix("/", precedence=200, to_terms=lambda outer, inner: nest(outer, inner) if outer else inner),
            # formulaic's b %in% a is a + a:b. R's is b:a, and binds tighter than *.
            infix("in", precedence=250, to_terms=lambda inner, outer: cross(inner, [_product(outer)])),
            # formulaic's power visits all n^k tuples of terms.
            *(infix(symbol, precedence=500, to_terms=partial(_power, cross)) for symbol in POWERS),
            # formulaic's 1 is a term, so that (1 + a):b has b. In R, 0 and 1 only switch the intercept.
            *map(constant, "01"),
        ]
        table.update({(operator.symbol, operator.arity): operator for operator in replacements})
        return list(table.values())


def _add(terms: OrderedSet, more: OrderedSet) -> OrderedSet:
    terms.values.update(more.values)
    return terms


def _remove(terms: OrderedSet, unwanted: OrderedSet) -> OrderedSet:
    for term in unwanted:
        terms.values.pop(term, None)
    return terms


def _product(terms: OrderedSet) -> Term:
    return Term(factor for term in terms for factor in term.factors)


def _power(cross: Callable[..., OrderedSet], base: OrderedSet, exponent: OrderedSet) -> OrderedSet:
    order, factors = min(int(str(*exponent)), len(base)), _product(base).factors
    if all(len(term.factors) == 1 for term in base):
        return OrderedSet(
            Term((first, *rest))
            for i, first in enumerate(factors)
            for size in range(order)
            for rest in itertools.combinations(factors[i + 1 :] if size else (), size)
        )
    terms = base
    for _ in range(order - 1):
        terms, earlier = cross(base, terms), terms
        if list(terms) == list(earlier):
            break
    return terms


class RightSide:
    """A right side as `words`: operators, and variables, whose texts `variables` lists.

    A column's text is always in backticks.
    """

    def __init__(self, tokens: Sequence[Token], columns: Container[str]) -> None:
        self.words = list(_words([*tokens, Token("end", "")], columns))
        self.variables = [text for kind, text in self.words if kind == "variable"]

    def expand(self, number: Callable[[str], int], dot: Sequence[str]) -> tuple[list[list[int]], bool]:
        """Return the terms, lowest order first, and whether there is an intercept.

        A term lists the `number` of each variable, which is asked for in the order of mention.
        """
        numbers: dict[str, int] = {}

        def placeholder(text: str) -> str:
            position = number(text)
            numbers[f"v{position}"] = position
            return f"v{position}"

        masked: list[str] = []
        dotted: list[str] = []
        for kind, text in self.words:
            masked.append(placeholder(text) if kind == "variable" else text)
            if text == "." and not dotted:
                dotted = list(map(placeholder, dot))
        try:
            tree = tokens_to_ast(sanitize_tokens(tokenize(" ".join(masked))), Resolver())
        except FormulaSyntaxError:
            raise FormulaError("The formula has unbalanced parentheses.") from None
        _check_size(tree, len(dotted), len(numbers))
        context = {"__formulaic_variables_available__": dotted, "__formulaic_variables_used_lhs__": ()}
        terms = [[numbers[factor.expr] for factor in term.factors] for term in tree.to_terms(context=context)]
        return sorted(terms, key=len), [True, *_intercepts(tree, True)][-1]


def _words(tokens: Sequence[Token], columns: Container[str]) -> Iterator[Token]:
    """Join the tokens of each variable, and refuse a misplaced token while its text is still the user's."""
    at, after_operand = 0, False
    while True:
        (kind, text), previous, end = tokens[at], tokens[at - 1].text, at + 1
        starts_summand = previous in ("", "(", *SIGNS)
        if after_operand:
            if not text:
                return
            if text not in (*INFIXES, ")"):
                raise _unexpected(tokens, at)
        elif previous in POWERS:
            if not text.isdecimal() or int(text) < 1:
                raise FormulaError("'^' crosses terms and takes a positive whole number. For a power write I(x^p).")
            text = str(int(text))
        elif text in ("0", "1"):
            if not starts_summand or tokens[end].text in INFIXES[len(SIGNS) :]:
                raise FormulaError("0 and 1 can only be added or subtracted. A column of that name needs `backticks`.")
            text = f"%{text}%"
        elif text not in (".", "(") and not (text in SIGNS and starts_summand):
            kind, (text, end) = "variable", _variable(tokens, at, columns)
        yield Token(kind, text)
        at, after_operand = end, text not in (*INFIXES, "(")


def _variable(tokens: Sequence[Token], at: int, columns: Container[str]) -> tuple[str, int]:
    """Return the text of the variable that starts at a token, and where it ends."""
    # formulaic's tokenizer would end a call at a bracket in a string, and split names such as आयु.
    (kind, text), end = tokens[at], _skip(tokens, at)
    if text == "{":
        return f"I({spell(tokens[at + 1 : end - 1])})", end
    if kind == "name" and tokens[end].text in ("(", "["):
        while (following := tokens[end].text) in ("(", "[") or (following[:1] == "." and following != "."):
            end = _skip(tokens, end)
        return spell(tokens[at:end]), end
    if kind == "name" or (kind == "number" and text in columns):
        return quote(unquote(text)), end
    raise _unexpected(tokens, at)


def _skip(tokens: Sequence[Token], at: int) -> int:
    """Return the position after a token, or if it opens a bracket, after the closing one."""
    depth = 0
    for end in range(at, len(tokens) - 1):
        if (depth := depth + (tokens[end].text in OPENERS) - (tokens[end].text in CLOSERS)) <= 0:
            return end + 1
    raise _unexpected(tokens, len(tokens) - 1)


def _unexpected(tokens: Sequence[Token], at: int) -> FormulaError:
    if not (text := tokens[at].text):
        return FormulaError("The formula ends where a term should follow. 'y ~ 1' is the intercept alone.")
    hint = "Put arithmetic and comparisons in I(), and column names with spaces or symbols in `backticks`."
    if text == "|":
        hint = "Random effects and conditioning are not supported; for a logical 'or' write I(a | b)."
    before = " ".join(token.text for token in tokens[max(0, at - 3) : at]) or "~"
    return FormulaError(f"Unexpected {text!r} after {before!r} in the formula. {hint}")


def _symbol(node: ASTNode) -> str:
    """Return a node's operator, or "" for a leaf."""
    return node.operator.symbol if isinstance(node, ASTNode) else ""


def _summands(node: ASTNode) -> list[tuple[bool, ASTNode]]:
    """Return the operands of a sum, which may be too long to recurse into, and whether each is added."""
    signed = []
    while (symbol := _symbol(node)) in SIGNS:
        signed.append((symbol == "+", node.args[-1]))
        if len(node.args) == 1:
            return signed[::-1]
        node = node.args[0]
    return [(True, node), *signed[::-1]]


def _intercepts(node: ASTNode, added: bool) -> Iterator[bool]:
    """Yield for each 0 and 1, from the left, whether it asks for an intercept."""
    for plus, operand in _summands(node):
        if (symbol := _symbol(operand)) in ("0", "1"):
            yield (plus == added) == (symbol == "1")
        elif symbol:
            for part in [operand] if symbol in SIGNS else operand.args:
                yield from _intercepts(part, plus == added)


def _check_size(tree: ASTNode, n_dot: int, n_variables: int) -> None:
    """Refuse an expansion that may exceed a limit, without making it."""
    subsets = 2 ** min(n_variables, 200) - 1

    def bound(node: ASTNode) -> int:
        if (symbol := _symbol(node)) in SIGNS:
            sizes = [(added, bound(operand)) for added, operand in _summands(node)]
            size = sum(size for added, size in sizes if added)
        elif symbol in POWERS:
            size = sum(_counts_by_order(node, bound(node.args[0])))
        elif symbol in ("", "0", "1", "."):
            return n_dot if symbol == "." else 1
        else:
            left, right = map(bound, node.args)
            size = {"*": left + right + left * right, ":": left * right, "/": left + right, "in": left}[symbol]
        if (size := min(size, subsets)) > MAX_TERMS:
            raise SizeError(
                f"The formula expands to as many as {size:,} terms; the limit is {MAX_TERMS:,}. "
                "Lower the order of the interactions, or cross fewer variables."
            )
        return size

    bound(tree)
    check_links(min(_links(tree, n_dot)[1], 3 ** min(n_variables, 200)))


def _counts_by_order(power: ASTNode, n_terms: int) -> list[int]:
    return [math.comb(n_terms, k + 1) for k in range(min(int(power.args[1].token), n_terms, 30))]


def _links(node: ASTNode, n_dot: int) -> tuple[int, int]:
    """Estimate the terms of a tree, and the pairs of a term and an ancestor that crossing makes."""
    if (symbol := _symbol(node)) in ("", "0", "1", "."):
        return (n_dot, n_dot) if symbol == "." else (1, 1)
    if symbol in SIGNS:
        parts = [_links(operand, n_dot) for added, operand in _summands(node) if added]
        return sum(size for size, _ in parts), sum(links for _, links in parts)
    size, links = _links(node.args[0], n_dot)
    if symbol in POWERS:
        counts = _counts_by_order(node, size)
        return sum(counts), sum(count * (2 ** (k + 1) - 1) for k, count in enumerate(counts))
    other, more = _links(node.args[1], n_dot)
    if symbol != "*":
        return max(size, other), max(links, more)
    return size + other + size * other, links + more + (links + size) * (more + other) - size * other
