"""Compiled inner loops. Only this package imports Numba."""
