"""From the right side of a formula to its terms.

formulaic's parser and operators expand the terms. They are given a placeholder for each variable, so that R's
spellings and unusual names never reach them. An expansion that would be too large is refused before it is made.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Iterator, Sequence
from typing import NamedTuple

from penreg.data.backticks import quote, unquote
from penreg.errors import FormulaError, SizeError
from penreg.formula.adapter import TermTree, expand_terms, exponent_of, operands_of, parse_terms, symbol_of
from penreg.formula.ancestry import check_links
from penreg.formula.syntax import CLOSERS, OPENERS, Token, spell, tokenize

MAX_TERMS = 2_000_000
#: Counts stop at this many variables and this order, since they are by then far beyond any limit.
MAX_COUNTED_VARIABLES = 200
MAX_COUNTED_ORDER = 30
#: How many tokens before a misplaced one its error quotes.
QUOTED_TOKENS = 3

SIGNS = ("+", "-")
POWERS = ("^", "**")
CROSSINGS = (*POWERS, "*", "/", ":", "%in%")
INFIXES = (*SIGNS, *CROSSINGS)
INTERCEPT_SWITCHES = ("0", "1")
#: The symbols of nodes that have no operands; a variable's is empty.
LEAVES = ("", ".", *INTERCEPT_SWITCHES)


class RightSide:
    """The right side of a formula, split into operators and variables.

    Attributes
    ----------
    words : list of Token
        The operators, and one token of the kind "variable" for each variable.
    variables : list of str
        The text of each variable, in the order of mention. A column's is always in backticks.
    """

    def __init__(self, tokens: Sequence[Token], columns: Container[str]) -> None:
        self.words = list(_words([*tokens, Token("end", "")], columns))
        self.variables = [word.text for word in self.words if word.kind == "variable"]

    def substitute(self, text: str, summands: Sequence[str]) -> None:
        """Put a sum of variables wherever one variable stands. An empty sum is written as the dot less itself."""
        added = [word for summand in summands for word in (Token("symbol", "+"), Token("variable", summand))]
        inner = added[1:] or tokenize(". - .")
        replacement = [Token("symbol", "("), *inner, Token("symbol", ")")]
        replaced = Token("variable", text)
        self.words = [new for word in self.words for new in (replacement if word == replaced else [word])]

    def expand(self, number: Callable[[str], int], dot: Sequence[str]) -> tuple[list[list[int]], bool]:
        """Return the terms, lowest order first, and whether there is an intercept.

        A term lists the `number` of each of its variables, which is asked for in the order of mention. `dot` has
        the variables that "." stands for.
        """
        numbers: dict[str, int] = {}

        def placeholder(text: str) -> str:
            position = number(text)
            numbers[f"v{position}"] = position
            return f"v{position}"

        masked: list[str] = []
        masked_dot: list[str] = []
        for word in self.words:
            masked.append(placeholder(word.text) if word.kind == "variable" else word.text)
            if word.text == "." and not masked_dot:
                masked_dot = [placeholder(text) for text in dot]
        tree = parse_terms(" ".join(masked))
        _check_size(tree, len(masked_dot), len(numbers))
        terms = expand_terms(tree, masked_dot, numbers)
        # As in R, the last 0 or 1 decides.
        switches = list(_intercept_switches(tree, added=True))
        intercept = switches[-1] if switches else True
        return sorted(terms, key=len), intercept


def _words(tokens: Sequence[Token], columns: Container[str]) -> Iterator[Token]:
    """Join the tokens of each variable, and refuse a misplaced token while its text is still the user's."""
    at = 0
    expects_operator = False
    while True:
        word = tokens[at]
        end = at + 1
        if not expects_operator:
            word, end = _operand(tokens, at, columns)
        elif word.kind == "end":
            return
        elif word.text not in (*INFIXES, ")"):
            raise _unexpected(tokens, at)
        yield word
        at = end
        expects_operator = word.text not in (*INFIXES, "(")


def _operand(tokens: Sequence[Token], at: int, columns: Container[str]) -> tuple[Token, int]:
    """Return the word that starts where an operand is due, and the position after it."""
    token = tokens[at]
    previous = tokens[at - 1].text if at else ""
    starts_summand = previous in ("", "(", *SIGNS)
    if previous in POWERS:
        if not token.text.isdecimal() or int(token.text) < 1:
            raise FormulaError("'^' crosses terms and takes a positive whole number. For a power write I(x^p).")
        return Token(token.kind, str(int(token.text))), at + 1
    if token.text in INTERCEPT_SWITCHES:
        if not starts_summand or tokens[at + 1].text in CROSSINGS:
            raise FormulaError("0 and 1 can only be added or subtracted. A column of that name needs `backticks`.")
        return Token(token.kind, f"%{token.text}%"), at + 1
    if token.text in (".", "(") or (token.text in SIGNS and starts_summand):
        return token, at + 1
    text, end = _variable(tokens, at, columns)
    return Token("variable", text), end


def _variable(tokens: Sequence[Token], at: int, columns: Container[str]) -> tuple[str, int]:
    """Return the text of the variable that starts at a token, and the position after it."""
    # formulaic's tokenizer would end a call at a bracket in a string, and split names such as आयु.
    token = tokens[at]
    end = _skip(tokens, at)
    if token.text == "{":
        return f"I({spell(tokens[at + 1 : end - 1])})", end
    if token.kind == "name" and tokens[end].text in ("(", "["):
        while _continues_call(tokens[end].text):
            end = _skip(tokens, end)
        return spell(tokens[at:end]), end
    if token.kind == "name" or (token.kind == "number" and token.text in columns):
        return quote(unquote(token.text)), end
    raise _unexpected(tokens, at)


def _continues_call(text: str) -> bool:
    """Return whether a token opens arguments or a subscript, or names a method."""
    return text in ("(", "[") or (text.startswith(".") and text != ".")


def _skip(tokens: Sequence[Token], at: int) -> int:
    """Return the position after a token, or if it opens a bracket, after the closing one."""
    depth = 0
    for end in range(at, len(tokens) - 1):
        if tokens[end].text in OPENERS:
            depth += 1
        elif tokens[end].text in CLOSERS:
            depth -= 1
        if depth <= 0:
            return end + 1
    raise _unexpected(tokens, len(tokens) - 1)


def _unexpected(tokens: Sequence[Token], at: int) -> FormulaError:
    text = tokens[at].text
    if not text:
        return FormulaError("The formula ends where a term should follow. 'y ~ 1' is the intercept alone.")
    if text in ("|", "||"):
        hint = (
            "A random effect is a term of its own in parentheses, as in x + (1 | g). For 'or' write I(a | b). "
            "For fixed effects write x + C(g), and keep them in with penalty_factor={'C(g)': 0}."
        )
    else:
        hint = "Put arithmetic and comparisons in I(), and column names with spaces or symbols in `backticks`."
    before = " ".join(token.text for token in tokens[max(0, at - QUOTED_TOKENS) : at]) or "~"
    return FormulaError(f"Unexpected {text!r} after {before!r} in the formula. {hint}")


def _summands(node: TermTree) -> list[tuple[bool, TermTree]]:
    """Return whether each operand of a sum is added, with the operand. A sum may be too long to recurse into."""
    from_right = []
    while symbol_of(node) in SIGNS:
        operands = operands_of(node)
        from_right.append((symbol_of(node) == "+", operands[-1]))
        if len(operands) == 1:  # a leading sign
            return from_right[::-1]
        node = operands[0]
    return [(True, node), *from_right[::-1]]


def _intercept_switches(node: TermTree, added: bool) -> Iterator[bool]:
    """Yield for each 0 and 1, from the left, whether it asks for an intercept, as ``+ 1`` and ``- 0`` do."""
    for has_plus, operand in _summands(node):
        symbol = symbol_of(operand)
        is_added = has_plus == added
        if symbol in INTERCEPT_SWITCHES:
            yield is_added == (symbol == "1")
        elif symbol in SIGNS:
            yield from _intercept_switches(operand, is_added)
        elif symbol:
            for part in operands_of(operand):
                yield from _intercept_switches(part, is_added)


def _check_size(tree: TermTree, n_dot: int, n_variables: int) -> None:
    """Refuse an expansion that may exceed a limit, without making it."""
    n_counted = min(n_variables, MAX_COUNTED_VARIABLES)
    # k variables have 2^k - 1 subsets, and fewer than 3^k pairs of a subset and one within it.
    _bound_terms(tree, n_dot, n_subsets=2**n_counted - 1)
    check_links(min(_estimate_size(tree, n_dot).n_links, 3**n_counted))


def _bound_terms(node: TermTree, n_dot: int, n_subsets: int) -> int:
    """Return an upper bound on the terms of a tree, and refuse it if that of any part is over the limit."""
    symbol = symbol_of(node)
    if symbol in LEAVES:
        return n_dot if symbol == "." else 1
    if symbol in SIGNS:
        # What is subtracted is expanded too, so it is checked although it adds nothing.
        bounds = [(added, _bound_terms(operand, n_dot, n_subsets)) for added, operand in _summands(node)]
        n_terms = sum(bound for added, bound in bounds if added)
    elif symbol in POWERS:
        n_base = _bound_terms(operands_of(node)[0], n_dot, n_subsets)
        n_terms = sum(_counts_by_order(node, n_base).values())
    else:
        left, right = (_bound_terms(operand, n_dot, n_subsets) for operand in operands_of(node))
        n_terms = {"*": left + right + left * right, ":": left * right, "/": left + right, "in": left}[symbol]
    n_terms = min(n_terms, n_subsets)
    if n_terms > MAX_TERMS:
        raise SizeError(
            f"The formula expands to as many as {n_terms:,} terms; the limit is {MAX_TERMS:,}. "
            "Lower the order of the interactions, or cross fewer variables."
        )
    return n_terms


def _counts_by_order(power: TermTree, n_base: int) -> dict[int, int]:
    """Return how many terms of each order a power of `n_base` terms has."""
    highest = min(exponent_of(power), n_base, MAX_COUNTED_ORDER)
    return {order: math.comb(n_base, order) for order in range(1, highest + 1)}


class _ExpansionSize(NamedTuple):
    """A number of terms, and of links, which pair a term with one of its ancestors or with itself."""

    n_terms: int
    n_links: int


def _estimate_size(node: TermTree, n_dot: int) -> _ExpansionSize:
    """Estimate the terms of a tree, and the links that crossing makes among them."""
    symbol = symbol_of(node)
    if symbol in LEAVES:
        n_terms = n_dot if symbol == "." else 1
        return _ExpansionSize(n_terms, n_terms)
    if symbol in SIGNS:
        parts = [_estimate_size(operand, n_dot) for added, operand in _summands(node) if added]
        return _ExpansionSize(sum(part.n_terms for part in parts), sum(part.n_links for part in parts))
    left = _estimate_size(operands_of(node)[0], n_dot)
    if symbol in POWERS:
        counts = _counts_by_order(node, left.n_terms)
        n_links = sum(count * (2**order - 1) for order, count in counts.items())
        return _ExpansionSize(sum(counts.values()), n_links)
    right = _estimate_size(operands_of(node)[1], n_dot)
    if symbol != "*":
        return _ExpansionSize(max(left.n_terms, right.n_terms), max(left.n_links, right.n_links))
    # An ancestor of a product takes an ancestor or nothing from each side, but not nothing from both.
    n_products = left.n_terms * right.n_terms
    product_links = (left.n_links + left.n_terms) * (right.n_links + right.n_terms) - n_products
    return _ExpansionSize(left.n_terms + right.n_terms + n_products, left.n_links + right.n_links + product_links)
