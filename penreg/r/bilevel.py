"""grpreg's bi-level penalties away from least squares, where its fits minimize no objective."""

from __future__ import annotations

import numpy as np

from penreg.arrays import Array
from penreg.kernels.descent import EXPONENTIAL, LEVEL, RIDGE
from penreg.penalties.base import Form, Layout
from penreg.r.concave import Concave, Settings
from penreg.r.data import layout_of
from penreg.solvers.fits import Fits
from penreg.solvers.sample import Sample


class Reweighted(Concave):
    """A weighted elastic net whose weights are R's slopes at its own solution.

    R takes the outer slope at the group's sum over ``abs(t) / h``, and the inner one at ``abs(t)``.
    """

    def _penalty(self) -> tuple[Form, Layout]:
        settings = self.settings
        form = Form(strength=settings.form.strength, ridge=settings.form.ridge)
        return form, layout_of(settings.multipliers[settings.of_column])

    @property
    def _h_by_column(self) -> bool:
        return self.sample.family.name == "cox"

    @property
    def _moves(self) -> bool:
        return True

    def _adapt(self, fit: Fits) -> None:
        super()._adapt(fit)
        own, shape = slice(self.lead, None), self.settings.form.outer
        groups, sizes = self.settings.of_column[self.members], np.abs(self._theta(fit))[own]
        levels, scaled = (fit.lams[0] * self._table[own, LEVEL]).clip(1e-200), sizes / self._h[own]
        if shape.code == EXPONENTIAL:
            slopes = np.exp(-shape.parameter * np.bincount(groups, scaled)[groups] / levels)
        else:
            flat = shape.parameter * np.sqrt(levels)
            left = np.bincount(groups, (1 - scaled / flat).clip(0) ** 2)[groups] / np.bincount(groups)[groups]
            slopes = left * (1 - sizes / flat).clip(0)
        # The floor keeps each column among those that the solver counts as penalized.
        self.blocks.table[own, LEVEL] = self._table[own, LEVEL] * np.maximum(slopes, 1e-14)

    def _slopes(self, fit: Fits) -> Array:
        theta, table = self._theta(fit), self.blocks.table
        return fit.lams[0] * (np.copysign(table[:, LEVEL], theta) + table[:, RIDGE] * theta)


def concave_problem(sample: Sample, settings: Settings) -> Concave:
    """Return the problem in a solvable form. With one h for all columns, "gel" is only stretched."""
    form, name = settings.form, sample.family.name
    bilevel = form.unit == "group" and form.extent == "sum"
    stretched = name == "gaussian" or (form.outer.code == EXPONENTIAL and name != "cox")
    return (Reweighted if bilevel and not stretched else Concave)(sample, settings)
