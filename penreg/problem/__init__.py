"""Joins data, a layout and a penalty into something to solve, and holds the solved path."""
