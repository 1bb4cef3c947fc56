"""Design matrices behind one small interface, so that no solver knows how X is stored."""

from penreg.design.base import Design
from penreg.design.dense import Dense
from penreg.design.products import Products
from penreg.design.sparse import Sparse
from penreg.design.stacked import Stacked
from penreg.design.terms import Terms

__all__ = ["Dense", "Design", "Products", "Sparse", "Stacked", "Terms"]
