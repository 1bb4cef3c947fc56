"""Design matrices behind one small interface, so that no solver knows how X is stored.

`Design` is the interface, and four classes implement it:

- `Dense`, an array;
- `Sparse`, a compressed sparse matrix, as for the indicators of a factor with many levels;
- `Products`, interactions that are computed on demand from their factors;
- `Stacked`, several of the others side by side.

`Terms` says which columns belong together, and which terms are interactions of which. `VarianceComponent` marks the
columns of a random effect or a smooth.
"""

from penreg.design.base import Design
from penreg.design.components import VarianceComponent
from penreg.design.dense import Dense
from penreg.design.products import Products
from penreg.design.sparse import Sparse
from penreg.design.stacked import Stacked
from penreg.design.terms import Terms

__all__ = ["Dense", "Design", "Products", "Sparse", "Stacked", "Terms", "VarianceComponent"]
