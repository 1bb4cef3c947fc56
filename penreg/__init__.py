"""Penalized regression from R formulas and pandas."""

from penreg.errors import PenregError, PenregWarning

__all__ = ["PenregError", "PenregWarning"]
