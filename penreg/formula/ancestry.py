"""Which terms are ancestors of which."""

from __future__ import annotations

import ast
import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from penreg.arrays import Array, Ragged, runs, starts_of
from penreg.errors import SizeError
from penreg.formula.syntax import parse, quote, unquote

MAX_LINKS = 50_000_000
MAX_POWER = 30
RECODINGS = {"I", "C", "factor", "as.factor", "ordered", "as.ordered", "relevel"}


def root_of(text: str) -> tuple[str, int]:
    """Return what a variable is a recoding or a power of, and the power: (`x`, 2) for ``I(x^2)``."""
    if text.startswith("`") and text.endswith("`"):
        return text, 1
    node, power = parse(text), 1
    while True:
        match node:
            case ast.Call(func=ast.Name(id=name), args=[inner, *_]) if name in RECODINGS:
                node = inner
            case ast.BinOp(left=inner, op=ast.Pow(), right=ast.Constant(value=int(k) | float(k))) if (
                1 <= k * power <= MAX_POWER and k == int(k)
            ):
                node, power = inner, power * int(k)
            case _:
                return quote(unquote(node.id)) if isinstance(node, ast.Name) else ast.unparse(node), power


def check_links(count: int) -> None:
    if count > MAX_LINKS:
        raise SizeError(
            f"The formula's terms have up to {count:,} ancestors in all; the limit is {MAX_LINKS:,}. "
            "Lower the order of the interactions."
        )


def find_ancestors(members: Array, texts: Sequence[str]) -> Ragged:
    """Return, for each term, those whose factors are a proper subset of its own.

    A term is taken as a multiset of roots, in which a power repeats its root.
    """
    numbers: dict[str, int] = {}
    found = [(numbers.setdefault(root, len(numbers)), power) for root, power in map(root_of, texts)]
    roots, powers = np.array([*found, (0, 0)]).T
    degrees = powers[members].sum(axis=1)
    factors = Ragged(starts_of(degrees), np.repeat(roots[members].ravel(), powers[members].ravel()))
    groups = []
    for degree in np.unique(degrees):
        terms = np.flatnonzero(degrees == degree)
        groups.append((terms, np.sort(factors.take(terms).values.reshape(-1, degree), axis=1)))
    pairs = list(itertools.combinations(groups, 2))
    count = sum(len(high) * min(len(low), math.comb(high.shape[1], low.shape[1])) for (_, low), (_, high) in pairs)
    check_links(count)
    n_terms, links = len(members), [np.zeros(0, np.int64)]
    for (elders, low), (terms, high) in pairs:
        links += [terms[child] * n_terms + elders[elder] for child, elder in _containments(low, high)]
    ranked = np.sort(np.concatenate(links))
    children, ancestors = np.divmod(ranked[np.diff(ranked, prepend=-1) > 0], max(n_terms, 1))
    return Ragged(starts_of(np.bincount(children, minlength=n_terms)), ancestors)


def _containments(low: Array, high: Array) -> Iterator[tuple[Array, Array]]:
    """Yield rows of `high` with the rows of `low` that they contain, by whichever search is shorter."""
    if math.comb(high.shape[1], low.shape[1]) > len(low):
        for elder, row in enumerate(low.tolist()):
            holds = [(high == root).sum(axis=1) >= power for root, power in Counter(row).items()]
            children = np.flatnonzero(np.all(holds, axis=0))
            yield children, np.full(len(children), elder)
        return
    order = np.argsort(_keys(low))
    keys = _keys(low)[order]
    for places in itertools.combinations(range(high.shape[1]), low.shape[1]):
        wanted = _keys(high[:, places])
        first = np.searchsorted(keys, wanted)
        counts = np.searchsorted(keys, wanted, side="right") - first
        yield np.repeat(np.arange(len(high)), counts), order[runs(first, counts)]


def _keys(rows: Array) -> Array:
    """Return each row as one item that can be sorted and searched."""
    packed = np.ascontiguousarray(rows, dtype=np.int32)
    width = rows.shape[1]
    return packed.view(f"i{4 * width}" if width <= 2 else f"S{4 * width}").ravel()
