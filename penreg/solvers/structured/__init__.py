"""Solvers for penalties of the form ``lam * norm1(D b)``."""
