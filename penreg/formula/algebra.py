"""R's term algebra: from the right side of a formula to an ordered set of terms."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Container, Iterable, Sequence
from typing import Any, NamedTuple

from penreg.errors import FormulaError, SizeError
from penreg.formula.ancestry import check_links
from penreg.formula.syntax import CLOSERS, OPENERS, Token, quote, spell, unquote

MAX_TERMS = 2_000_000

Term = tuple[int, ...]
# A term's variables in ascending order, which identifies it, and in the order written, which names it.
TermSet = dict[Term, Term]


class Node(NamedTuple):
    """An operator and its operands. The leaves are "variable" (its text), "." and "constant" (0 or 1)."""

    operator: str
    operands: Any = None


class Parser:
    """Reads a right side into a tree. A column's text is always in backticks; `variables` lists all texts."""

    def __init__(self, tokens: Sequence[Token], columns: Container[str]) -> None:
        self.tokens = [*tokens, Token("end", "")]
        self.columns = columns
        self.at = 0
        self.variables: list[str] = []
        self.tree = self._sum()
        if self._next:
            raise self._unexpected()

    @property
    def _next(self) -> str:
        return self.tokens[self.at].text

    def _pop(self) -> str:
        self.at += 1
        return self.tokens[self.at - 1].text

    def _unexpected(self) -> FormulaError:
        if not self._next:
            return FormulaError(
                "The formula ends where a term should follow. 'y ~ 1' is the intercept alone."
            )
        hint = (
            "Put arithmetic and comparisons in I(), and column names with spaces or symbols in `backticks`."
        )
        if self._next == "|":
            hint = "Random effects and conditioning are not supported; for a logical 'or' write I(a | b)."
        before = " ".join(token.text for token in self.tokens[max(0, self.at - 3) : self.at]) or "~"
        return FormulaError(f"Unexpected {self._next!r} after {before!r} in the formula. {hint}")

    def _sum(self) -> Node:
        signed: list[tuple[bool, Node]] = []
        while not signed or self._next in ("+", "-"):
            added = True
            while self._next in ("+", "-"):
                added ^= self._pop() == "-"
            signed.append((added, self._chain(0)))
        return Node("+", signed)

    def _chain(self, level: int) -> Node:
        """Read left-associative operators, loosest first."""
        if level == 3:
            return self._power()
        node = self._chain(level + 1)
        while self._next in (("*", "/"), ("%in%",), (":",))[level]:
            node = Node(self._pop(), (node, self._chain(level + 1)))
        return node

    def _power(self) -> Node:
        node = self._operand()
        while self._next in ("^", "**"):
            self._pop()
            if not self._next.isdecimal() or int(self._next) < 1:
                raise FormulaError(
                    "'^' crosses terms and takes a positive whole number. For a power write I(x^p)."
                )
            node = Node("^", (node, int(self._pop())))
        return node

    def _operand(self) -> Node:
        kind, text = self.tokens[self.at]
        if text == "(":
            self._pop()
            node = self._sum()
            if self._next != ")":
                raise self._unexpected()
            self._pop()
            return node
        if text in (".", "0", "1"):
            return Node(".") if self._pop() == "." else Node("constant", int(text))
        if text == "{":
            variable = f"I({spell(self._bracketed()[1:-1])})"
        elif kind == "name" and self.tokens[self.at + 1].text in ("(", "["):
            tokens: list[Token] = []
            while not tokens or self._next in ("(", "[") or (self._next[:1] == "." and len(self._next) > 1):
                tokens += self._bracketed()
            variable = spell(tokens)
        elif kind == "name" or (kind == "number" and text in self.columns):
            variable = quote(unquote(self._pop()))
        else:
            raise self._unexpected()
        self.variables.append(variable)
        return Node("variable", variable)

    def _bracketed(self) -> list[Token]:
        """Take one token, or if it opens a bracket, all up to the closing one."""
        start, depth = self.at, 0
        while self.at == start or depth:
            text = self._pop()
            depth += (text in OPENERS) - (text in CLOSERS)
        return self.tokens[start : self.at]


def check_size(tree: Node, n_dot: int, n_variables: int) -> None:
    """Refuse an expansion that may exceed the limit, without making it."""
    subsets = 2 ** min(n_variables, 200) - 1

    def bound(node: Node) -> int:
        if node.operator in ("variable", "constant", "."):
            return n_dot if node.operator == "." else 1
        if node.operator == "+":
            sizes = [(added, bound(operand)) for added, operand in node.operands]
            size = sum(size for added, size in sizes if added)
        elif node.operator == "^":
            base = bound(node.operands[0])
            size = sum(math.comb(base, k + 1) for k in range(min(node.operands[1], base, 30)))
        else:
            left, right = map(bound, node.operands)
            size = {"*": left + right + left * right, ":": left * right, "/": left + right}.get(
                node.operator, left
            )
        if (size := min(size, subsets)) > MAX_TERMS:
            raise SizeError(
                f"The formula expands to as many as {size:,} terms; the limit is {MAX_TERMS:,}. "
                "Lower the order of the interactions, or cross fewer variables."
            )
        return size

    bound(tree)
    check_links(min(_links(tree, n_dot)[1], 3 ** min(n_variables, 200)))


def _links(node: Node, n_dot: int) -> tuple[int, int]:
    """Estimate the terms of a tree, and the pairs of a term and an ancestor that crossing makes."""
    if node.operator in ("variable", "constant", "."):
        return (n_dot, n_dot) if node.operator == "." else (1, 1)
    if node.operator == "+":
        parts = [_links(operand, n_dot) for added, operand in node.operands if added]
        return sum(size for size, _ in parts), sum(links for _, links in parts)
    size, links = _links(node.operands[0], n_dot)
    if node.operator == "^":
        counts = [math.comb(size, k + 1) for k in range(min(node.operands[1], size, 30))]
        return sum(counts), sum(count * (2 ** (k + 1) - 1) for k, count in enumerate(counts))
    other, more = _links(node.operands[1], n_dot)
    if node.operator != "*":
        return max(size, other), max(links, more)
    return size + other + size * other, links + more + (links + size) * (more + other) - size * other


class Expansion:
    """The `terms` of a tree, lowest order first, and whether there is an `intercept`."""

    def __init__(self, tree: Node, number: Callable[[str], int], dot: Sequence[str]) -> None:
        self.number, self.dot = number, dot
        self.intercept = True
        self.terms: list[Term] = sorted(self._expand(tree, True).values(), key=len)

    def _expand(self, node: Node, added: bool) -> TermSet:
        if node.operator == "variable":
            term = (self.number(node.operands),)
            return {term: term}
        if node.operator == ".":
            return _identical((self.number(text),) for text in self.dot)
        if node.operator == "constant":
            raise FormulaError(
                "0 and 1 can only be added or subtracted. A column of that name needs `backticks`."
            )
        if node.operator == "+":
            return self._sum(node.operands, added)
        if node.operator == "^":
            return _power(self._expand(node.operands[0], added), node.operands[1])
        left, right = (self._expand(operand, added) for operand in node.operands)
        if node.operator == ":":
            return _cross(left.values(), right.values())
        if node.operator == "%in%":
            return _cross(left.values(), [_all_variables(right)])
        outer = left.values() if node.operator == "*" else [_all_variables(left)]
        crossed = _cross(outer, right.values())
        return _extend(_extend(left, right) if node.operator == "*" else left, crossed)

    def _sum(self, signed: list[tuple[bool, Node]], added: bool) -> TermSet:
        terms: TermSet = {}
        for plus, operand in signed:
            if operand.operator == "constant":
                self.intercept = (plus == added) == bool(operand.operands)
            elif plus:
                terms = _extend(terms, self._expand(operand, added))
            else:
                for key in self._expand(operand, not added):
                    terms.pop(key, None)
        return terms


def _identical(terms: Iterable[Term]) -> TermSet:
    return {term: term for term in terms}


def _extend(terms: TermSet, more: TermSet) -> TermSet:
    if not terms:
        return more
    for key, term in more.items():
        terms.setdefault(key, term)
    return terms


def _all_variables(terms: TermSet) -> Term:
    return tuple(dict.fromkeys(itertools.chain.from_iterable(terms.values())))


def _cross(left: Iterable[Term], right: Iterable[Term]) -> TermSet:
    terms: TermSet = {}
    for first, second in itertools.product(left, right):
        term = tuple(dict.fromkeys(first + second))
        terms.setdefault(tuple(sorted(term)), term)
    return terms


def _power(base: TermSet, order: int) -> TermSet:
    order = min(order, len(base))
    variables = _all_variables(base)
    if all(len(term) == 1 for term in base) and list(variables) == sorted(variables):
        subsets = (itertools.combinations(variables, k + 1) for k in range(order))
        return _identical(itertools.chain.from_iterable(subsets))
    terms = base
    for _ in range(order - 1):
        terms, earlier = _cross(base.values(), terms.values()), terms
        if list(terms) == list(earlier):
            break
    return terms
