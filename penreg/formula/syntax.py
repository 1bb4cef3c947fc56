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
SPECIALS = ("%in%", "%%", "%/%")
NODES = (
    *(ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.Call, ast.keyword, ast.Name, ast.Constant),
    *(ast.List, ast.Tuple, ast.Attribute, ast.Subscript, ast.Load, ast.boolop, ast.unaryop),
    *(ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv, ast.Mod, ast.Pow),
    *(ast.Eq, ast.NotEq, ast.Lt, ast.LtE, ast.Gt, ast.GtE, ast.In, ast.NotIn),
)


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
            if previous is not None and previous.text == ":" and len(parts) > 1 and parts[-2].isdigit():
                names[placeholder := f"_{len(names)}"] = "seq"
                word = f"{placeholder}({parts[-2]}, {word})"
                del parts[-2:]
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
    """Put names back in place of their placeholders, and turn R's %operators% into calls."""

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
        return node

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        match node:
            case ast.BinOp(op=ast.MatMult(), left=ast.BinOp(op=ast.MatMult(), left=left, right=special)) if (
                isinstance(special, ast.Name) and special.id in SPECIALS
            ):
                # These bind tighter than * and /. An operand in parentheses starts later than the whole.
                bare = left.col_offset == node.col_offset
                if bare and isinstance(left, ast.BinOp) and isinstance(left.op, ast.Mult | ast.Div):
                    left.right = ast.Call(special, [left.right, node.right], [])
                    return left
                return ast.copy_location(ast.Call(special, [left, node.right], []), node)
        return node
