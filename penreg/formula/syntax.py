"""Tokens of a formula, and expressions in R's or Python's spelling as Python syntax trees.

An expression is the code of one variable, such as ``log(x.1^2)``. `parse` translates it to Python's syntax, lets
Python's parser build the tree, and then restores what Python could not read. Nothing is executed here.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from penreg.data.backticks import quote, unquote
from penreg.errors import FormulaError
from penreg.spellings import function_advice

#: The first alternative that matches gives the kind of a token. A comment counts as space, and a number may end in
#: R's L for an integer. A name may hold dots and any character beyond ASCII, or be anything in backticks.
TOKEN = re.compile(
    r"""(?P<space>\s+|\#[^\n]*)
    |(?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?L?(?![\w.]))
    |(?P<name>(?:[\w.]|[^\s\x00-\x7f])+|`(?:[^`\\]|\\.)*`)
    |(?P<string>"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')
    |(?P<symbol>%in%|%/%|%%|\*\*|//|[<>=!]=|&&|\|\||[-+*/^:~|&!<>=%,()\[\]{}])
    |(?P<other>.)""",
    re.VERBOSE | re.DOTALL,
)
OPENERS = ("(", "[", "{")
CLOSERS = (")", "]", "}")
#: The symbols that `spell` writes with no space around them.
_UNSPACED = (*OPENERS, *CLOSERS, "=", "^", ":")
#: Python's `and`, `or` and `not` have the precedence of R's `&`, `|` and `!`, which its own `&` and `|` lack.
_PYTHON_SPELLINGS = {"^": "**", "&": "and", "&&": "and", "|": "or", "||": "or", "!": "not"}
#: R's operators that Python lacks, from the tightest. They bind less than a sign, and more than `*` and `/`.
_R_OPERATORS_BY_PRECEDENCE = ((":",), ("%in%", "%%", "%/%"))
_R_OPERATORS = tuple(operator for rank in _R_OPERATORS_BY_PRECEDENCE for operator in rank)
#: Python's operators with the precedence of `*`.
_PRODUCT_OPERATORS = (ast.Mult, ast.Div, ast.FloorDiv, ast.Mod, ast.MatMult)
#: R's C() takes these bare words for contr.sum and so on.
_SHORT_CONTRASTS = ("treatment", "sum", "helmert", "poly", "SAS")

#: All that an expression may consist of. There are no lambdas, comprehensions or assignments.
_OPERAND_NODES = (ast.Name, ast.Constant, ast.List, ast.Tuple, ast.Attribute, ast.Subscript, ast.Load)
_OPERATION_NODES = (ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.Call, ast.keyword, ast.boolop, ast.unaryop)
_ARITHMETIC_NODES = (ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv, ast.Mod, ast.Pow)
_COMPARISON_NODES = (ast.Eq, ast.NotEq, ast.Lt, ast.LtE, ast.Gt, ast.GtE, ast.In, ast.NotIn)
_ALLOWED_NODES = _OPERAND_NODES + _OPERATION_NODES + _ARITHMETIC_NODES + _COMPARISON_NODES

#: An expression is parsed again for every prediction and partition, so this many trees are kept.
_CACHED_TREES = 4096
#: A message quotes this many characters of an expression that is too long to show.
_QUOTED_LENGTH = 40

#: An operator, Python's or the text of one of R's, and the operand on its right.
_Link = tuple[ast.operator | str, ast.expr]


class Token(NamedTuple):
    """A word of a formula. Its `kind` is "number", "name", "string" or "symbol"."""

    kind: str
    text: str


def tokenize(text: str) -> list[Token]:
    """Return the tokens of a formula or an expression, without spaces and comments."""
    tokens = []
    for match in TOKEN.finditer(text):
        kind = str(match.lastgroup)
        if kind == "other":
            raise FormulaError(
                f"Unexpected {match.group()!r} at position {match.start() + 1} of the formula. "
                "Close every quote, and put unusual column names in `backticks`."
            )
        if kind != "space":
            tokens.append(Token(kind, match.group()))
    return tokens


def bracket_depths(tokens: Sequence[Token]) -> list[int]:
    """Return how many brackets are open after each token."""
    depths = []
    depth = 0
    for token in tokens:
        if token.text in OPENERS:
            depth += 1
        elif token.text in CLOSERS:
            depth -= 1
        depths.append(depth)
    return depths


def split_sides(formula: str) -> tuple[list[Token], list[Token]]:
    """Return the tokens on each side of the tilde."""
    if not isinstance(formula, str):
        raise FormulaError(f"The formula must be text such as 'y ~ x'; got {type(formula).__name__}.")
    tokens = tokenize(formula)
    _refuse_package_names(tokens)
    depths = bracket_depths(tokens)
    if depths and (min(depths) < 0 or depths[-1] != 0):
        raise FormulaError("The formula has unbalanced parentheses.")
    tildes = [i for i, token in enumerate(tokens) if token.text == "~" and depths[i] == 0]
    if len(tildes) != 1:
        raise FormulaError(f"A formula has exactly one '~', as in 'y ~ x'; this one has {len(tildes)}.")
    tilde = tildes[0]
    return tokens[:tilde], tokens[tilde + 1 :]


def _refuse_package_names(tokens: Sequence[Token]) -> None:
    """Refuse R's ``package::function()``, with our spelling of the function if that differs."""
    for at in range(len(tokens) - 4):
        package, first, second, function, opener = tokens[at : at + 5]
        if package.kind == function.kind == "name" and (first.text, second.text, opener.text) == (":", ":", "("):
            advice = function_advice(function.text) or f" Leave out '{package.text}::'."
            raise FormulaError(f"The formula calls {package.text}::{function.text}, but cannot use R packages.{advice}")


def split_at(tokens: Sequence[Token], separator: str) -> list[list[Token]]:
    """Return the runs of tokens between the separators that are outside all brackets."""
    parts: list[list[Token]] = [[]]
    for token, depth in zip(tokens, bracket_depths(tokens), strict=True):
        if token.text == separator and depth == 0:
            parts.append([])
        else:
            parts[-1].append(token)
    return parts


def _in_context(tokens: Sequence[Token]) -> Iterator[tuple[Token, bool, bool]]:
    """Yield each token, whether it is an operator or punctuation, and whether it follows a complete operand."""
    previous = None
    follows_operand = False
    for token in tokens:
        is_operator = _is_operator(token, previous, follows_operand)
        yield token, is_operator, follows_operand
        previous = token
        follows_operand = not is_operator or token.text in CLOSERS


def _is_operator(token: Token, previous: Token | None, follows_operand: bool) -> bool:
    """Return whether a token is a symbol, or one of Python's word operators rather than a column of that name."""
    if token.kind != "name":
        return token.kind == "symbol"
    if token.text == "not":
        return True
    if token.text == "in" and previous is not None and previous.text == "not":
        return True
    return follows_operand and token.text in ("and", "or", "in")


def spell(tokens: Sequence[Token]) -> str:
    """Return an expression's text with standard spacing and quotes, so that one variable has one name."""
    return "".join(
        _spell_token(token, is_operator, follows_operand) for token, is_operator, follows_operand in _in_context(tokens)
    )


def _spell_token(token: Token, is_operator: bool, follows_operand: bool) -> str:
    """Return a token's text with the spaces that belong around it."""
    text = token.text
    if token.kind == "string":
        return repr(ast.literal_eval(_parse_python(text, shown=text)))
    if text == ",":
        return ", "
    if not is_operator:
        # A method, as in `(a + b).abs()`, stays with its operand.
        needs_space = follows_operand and not text.startswith(".")
        return f" {text}" if needs_space else text
    if text in _UNSPACED:
        return text
    if follows_operand:
        return f" {text} "
    # It is a prefix, such as a sign or `not`.
    return f"{text} " if text.isalpha() else text


@lru_cache(maxsize=_CACHED_TREES)
def parse(text: str) -> ast.expr:
    """Return the tree of an expression, which is shared and must not be modified.

    Each name keeps its dots and backticks, and need not be one of Python's. R's own operators become calls: ``a:b``
    of ``seq``, and ``a %in% b`` of ``%in%``.
    """
    source, originals = _to_python(tokenize(text))
    try:
        tree: ast.expr = _RestoreR(originals).visit(_parse_python(source, shown=text))
    except RecursionError:
        raise FormulaError(f"The expression that starts {text[:_QUOTED_LENGTH]!r} is nested too deeply.") from None
    for node in ast.walk(tree):
        unpacks_keywords = isinstance(node, ast.keyword) and node.arg is None  # as in f(**options)
        if unpacks_keywords or not isinstance(node, _ALLOWED_NODES):
            raise FormulaError(f"{text!r} uses syntax that formulas lack. Compute it as a column of the data.")
    return tree


def _to_python(tokens: Sequence[Token]) -> tuple[str, dict[str, str]]:
    """Return source that Python can parse, and the text that each placeholder in it stands for.

    Every name becomes a placeholder such as ``_0``. Each of R's own operators becomes ``@ _1 @``, which binds as
    ``*`` does; the symbol ``@`` cannot occur otherwise.
    """
    words = []
    originals: dict[str, str] = {}
    for token, is_operator, follows_operand in _in_context(tokens):
        is_attribute = follows_operand and token.text.startswith(".")
        is_name = token.kind == "name" and not is_operator and not is_attribute
        if is_name or token.text in _R_OPERATORS:
            placeholder = f"_{len(originals)}"
            originals[placeholder] = token.text
            words.append(placeholder if is_name else f"@ {placeholder} @")
        elif token.kind == "number":
            words.append(token.text.rstrip("L"))
        else:
            words.append(_PYTHON_SPELLINGS.get(token.text, token.text))
    return " ".join(words), originals


def _parse_python(source: str, shown: str) -> ast.expr:
    """Return the tree of a Python expression. An error quotes `shown`, the text as the user wrote it."""
    try:
        return ast.parse(source, mode="eval").body
    except (SyntaxError, ValueError, MemoryError) as error:
        raise FormulaError(f"{shown!r} is not a valid expression.") from error


class _RestoreR(ast.NodeTransformer):
    """Undoes `_to_python` in a tree: puts names back, and turns R's own operators into calls."""

    def __init__(self, originals: dict[str, str]) -> None:
        self.originals = originals

    def visit_Name(self, node: ast.Name) -> ast.AST:
        node.id = self.originals[node.id]
        return node

    def visit_keyword(self, node: ast.keyword) -> ast.AST:
        if node.arg is not None:
            node.arg = unquote(self.originals[node.arg])
        return self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        match node:
            case ast.Call(func=ast.Name(id="Q"), args=[ast.Constant(value=name)], keywords=[]):
                # Q("a name") is patsy's spelling of backticks.
                return ast.copy_location(ast.Name(quote(str(name)), ast.Load()), node)
            case ast.Call(func=ast.Name(id="C")):
                _expand_short_contrast(node)
        return node

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        """Regroup a run such as ``a * b %% c``, in which Python gave all operators one precedence, by R's rules."""
        if not isinstance(node.op, _PRODUCT_OPERATORS):
            return self.generic_visit(node)
        tree, links = self._flatten_products(node)
        for operators in _R_OPERATORS_BY_PRECEDENCE:
            tree, links = _apply_r_operators(tree, links, operators)
        for operator, operand in links:
            assert isinstance(operator, ast.operator)
            tree = ast.BinOp(tree, operator, operand)
        return tree

    def _flatten_products(self, node: ast.BinOp) -> tuple[ast.expr, list[_Link]]:
        """Return the first operand of a run, and each operator with the operand that follows it."""
        # Python nests a run to the left, so it is read from its end.
        links: list[_Link] = []
        rest: ast.expr = node
        while isinstance(rest, ast.BinOp) and isinstance(rest.op, _PRODUCT_OPERATORS):
            # A tree has no node for parentheses, but an operand in them starts later than the whole.
            if rest.col_offset != node.col_offset:
                break
            operand = self.visit(rest.right)
            match rest:
                case ast.BinOp(op=ast.MatMult(), left=ast.BinOp(left=earlier, right=ast.Name(id=placeholder))):
                    links.append((self.originals[placeholder], operand))
                    rest = earlier
                case _:
                    links.append((rest.op, operand))
                    rest = rest.left
        return self.visit(rest), links[::-1]


def _expand_short_contrast(call: ast.Call) -> None:
    """Rewrite ``C(a, sum)`` as ``C(a, contr.sum)``, in place. The contrast is the second argument, or ``contr=``."""
    by_keyword = [keyword.value for keyword in call.keywords if keyword.arg == "contr"]
    for contrast in call.args[1:2] + by_keyword:
        if isinstance(contrast, ast.Name) and contrast.id in _SHORT_CONTRASTS:
            contrast.id = f"contr.{contrast.id}"


def _apply_r_operators(first: ast.expr, links: list[_Link], to_apply: Sequence[str]) -> tuple[ast.expr, list[_Link]]:
    """Return a run of products in which some of R's operators have become calls, from left to right."""
    operands = [first]
    remaining_operators = []
    for operator, operand in links:
        if isinstance(operator, str) and operator in to_apply:
            function = ast.Name("seq" if operator == ":" else operator, ast.Load())
            operands[-1] = ast.Call(function, [operands[-1], operand], [])
        else:
            remaining_operators.append(operator)
            operands.append(operand)
    return operands[0], list(zip(remaining_operators, operands[1:], strict=True))
