"""Tokens of a formula, and expressions in R's or Python's spelling as Python syntax trees."""

from __future__ import annotations

import ast
import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from penreg.errors import FormulaError

TOKEN = re.compile(
    r"""(?P<space>\s+|\#[^\n]*)
    |(?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?L?(?![\w.]))
    |(?P<name>(?:[\w.]|[^\s\x00-\x7f])+|`(?:[^`\\]|\\.)*`)
    |(?P<string>"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')
    |(?P<symbol>%in%|%/%|%%|\*\*|//|[<>=!]=|&&|\|\||[-+*/^:~|&!<>=%,()\[\]{}])
    |(?P<other>.)""",
    re.VERBOSE | re.DOTALL,
)
OPENERS, CLOSERS = ("(", "[", "{"), (")", "]", "}")
# `and`, `or` and `not` have the precedence of R's `&`, `|` and `!`, which Python's own `&` and `|` lack.
SPELLINGS = {"^": "**", "&": "and", "&&": "and", "|": "or", "||": "or", "!": "not"}
# R's operators that Python lacks, from the tightest. They bind less than a sign, and more than `*` and `/`.
SPECIAL_RANKS = ((":",), ("%in%", "%%", "%/%"))
SPECIALS = tuple(special for rank in SPECIAL_RANKS for special in rank)
PRODUCTS = (ast.Mult, ast.Div, ast.FloorDiv, ast.Mod, ast.MatMult)
# R's C() takes these bare words for contr.sum and so on.
SHORT_CONTRASTS = ("treatment", "sum", "helmert", "poly", "SAS")
NODES = (
    *(ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.Call, ast.keyword, ast.Name, ast.Constant),
    *(ast.List, ast.Tuple, ast.Attribute, ast.Subscript, ast.Load, ast.boolop, ast.unaryop),
    *(ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv, ast.Mod, ast.Pow),
    *(ast.Eq, ast.NotEq, ast.Lt, ast.LtE, ast.Gt, ast.GtE, ast.In, ast.NotIn),
)


#: An operator, Python's or the text of one of R's, and the operand on its right.
_Link = tuple[ast.operator | str, ast.expr]


class Token(NamedTuple):
    kind: str
    text: str


def tokenize(text: str) -> list[Token]:
    tokens = []
    for found in TOKEN.finditer(text):
        if found.lastgroup == "other":
            raise FormulaError(
                f"Unexpected {found.group()!r} at position {found.start() + 1} of the formula. "
                "Close every quote, and put unusual column names in `backticks`."
            )
        if found.lastgroup != "space":
            tokens.append(Token(str(found.lastgroup), found.group()))
    return tokens


def quote(name: str) -> str:
    return "`" + name.replace("\\", "\\\\").replace("`", "\\`") + "`"


def unquote(name: str) -> str:
    if not name.startswith("`"):
        return name
    return re.sub(r"\\([`\\])", r"\1", name[1:-1]) if "\\" in name else name[1:-1]


def split_sides(formula: str) -> tuple[list[Token], list[Token]]:
    """Return the tokens on each side of the tilde."""
    if not isinstance(formula, str):
        raise FormulaError(f"The formula must be text such as 'y ~ x'; got {type(formula).__name__}.")
    tokens, depth, tildes = tokenize(formula), 0, []
    for i, token in enumerate(tokens):
        depth += (token.text in OPENERS) - (token.text in CLOSERS)
        if depth < 0:
            break
        if token.text == "~" and depth == 0:
            tildes.append(i)
    if depth:
        raise FormulaError("The formula has unbalanced parentheses.")
    if len(tildes) != 1:
        raise FormulaError(f"A formula has exactly one '~', as in 'y ~ x'; this one has {len(tildes)}.")
    return tokens[: tildes[0]], tokens[tildes[0] + 1 :]


def split_at(tokens: Sequence[Token], separator: str) -> list[list[Token]]:
    """Return the runs of tokens between the separators that are outside all brackets."""
    parts: list[list[Token]] = [[]]
    depth = 0
    for token in tokens:
        depth += (token.text in OPENERS) - (token.text in CLOSERS)
        if token.text == separator and depth == 0:
            parts.append([])
        else:
            parts[-1].append(token)
    return parts


def _is_operator(token: Token, previous: Token | None, after_operand: bool) -> bool:
    """Tell Python's word operators from columns that have their names."""
    if token.kind != "name":
        return token.kind == "symbol"
    if token.text == "in" and previous is not None and previous.text == "not":
        return True
    return token.text == "not" or (after_operand and token.text in ("and", "or", "in"))


def spell(tokens: Sequence[Token]) -> str:
    """Return an expression's text with standard spacing and quotes."""
    parts, previous, after_operand = [], None, False
    for token in tokens:
        text, operator = token.text, _is_operator(token, previous, after_operand)
        if token.kind == "string":
            text = repr(_python(text).value)  # type: ignore[attr-defined]
        elif text == ",":
            text = ", "
        elif operator and text not in (*OPENERS, *CLOSERS, "=", "^", ":"):
            text = " " * after_operand + text + " " * (after_operand or text.isalpha())
        elif not operator and after_operand and not text.startswith("."):
            text = " " + text
        parts.append(text)
        previous, after_operand = token, not operator or token.text in CLOSERS
    return "".join(parts)


def _python(source: str, shown: str | None = None) -> ast.expr:
    try:
        return ast.parse(source, mode="eval").body
    except (SyntaxError, ValueError, MemoryError) as error:
        raise FormulaError(f"{shown or source!r} is not a valid expression.") from error


@lru_cache(maxsize=4096)
def parse(text: str) -> ast.expr:
    """Return the tree of an expression. Each name keeps its dots and backticks, and need not be Python's."""
    tokens = tokenize(text)
    parts: list[str] = []
    names: dict[str, str] = {}
    previous, after_operand = None, False
    for token in tokens:
        word, operator = token.text, _is_operator(token, previous, after_operand)
        if word in SPECIALS or (token.kind == "name" and not operator and not (after_operand and word[0] == ".")):
            names[placeholder := f"_{len(names)}"] = word
            word = f"@ {placeholder} @" if operator else placeholder
        elif token.kind == "number":
            word = word.rstrip("L")
        parts.append(SPELLINGS.get(word, word))
        previous, after_operand = token, not operator or token.text in CLOSERS
    try:
        tree: ast.expr = _Restore(names).visit(_python(" ".join(parts), text))
    except RecursionError:
        raise FormulaError(f"The expression that starts {text[:40]!r} is nested too deeply.") from None
    for node in ast.walk(tree):
        if not isinstance(node, NODES) or (isinstance(node, ast.keyword) and node.arg is None):
            raise FormulaError(f"{text!r} uses syntax that formulas lack. Compute it as a column of the data.")
    return tree


class _Restore(ast.NodeTransformer):
    """Put names back in place of their placeholders, and turn R's own operators into calls."""

    def __init__(self, names: dict[str, str]) -> None:
        self.names = names

    def visit_Name(self, node: ast.Name) -> ast.AST:
        node.id = self.names[node.id]
        return node

    def visit_keyword(self, node: ast.keyword) -> ast.AST:
        node.arg = node.arg and unquote(self.names[node.arg])
        return self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        match node:
            case ast.Call(func=ast.Name(id="Q"), args=[ast.Constant(value=name)], keywords=[]):
                return ast.copy_location(ast.Name(quote(str(name)), ast.Load()), node)
            case ast.Call(func=ast.Name(id="C"), args=arguments, keywords=keywords):
                for given in (*arguments[1:2], *(keyword.value for keyword in keywords if keyword.arg == "contr")):
                    if isinstance(given, ast.Name) and given.id in SHORT_CONTRASTS:
                        given.id = f"contr.{given.id}"
        return node

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        """Regroup a run of products. `parse` wrote each of R's operators as ``@ name @``, which binds as ``*`` does."""
        if not isinstance(node.op, PRODUCTS):
            return self.generic_visit(node)
        first, links = self._run_of_products(node)
        for rank in SPECIAL_RANKS:
            first, links = _apply_specials(first, links, rank)
        for operator, operand in links:
            assert isinstance(operator, ast.operator)
            first = ast.BinOp(first, operator, operand)
        return first

    def _run_of_products(self, node: ast.BinOp) -> tuple[ast.expr, list[_Link]]:
        """Return the first operand of a run, and each operator with the operand that follows it."""
        links: list[_Link] = []
        left: ast.expr = node
        # An operand in parentheses starts later than the whole.
        while isinstance(left, ast.BinOp) and isinstance(left.op, PRODUCTS) and left.col_offset == node.col_offset:
            operand = self.visit(left.right)
            match left:
                case ast.BinOp(op=ast.MatMult(), left=ast.BinOp(left=earlier, right=ast.Name(id=placeholder))):
                    links.append((self.names[placeholder], operand))
                    left = earlier
                case _:
                    links.append((left.op, operand))
                    left = left.left
        return self.visit(left), links[::-1]


def _apply_specials(first: ast.expr, links: list[_Link], specials: Sequence[str]) -> tuple[ast.expr, list[_Link]]:
    """Return a run of products in which some of R's operators have become calls, from left to right."""
    operands = [first]
    operators = []
    for operator, operand in links:
        if isinstance(operator, str) and operator in specials:
            function = ast.Name("seq" if operator == ":" else operator, ast.Load())
            operands[-1] = ast.Call(function, [operands[-1], operand], [])
        else:
            operators.append(operator)
            operands.append(operand)
    return operands[0], list(zip(operators, operands[1:], strict=True))
