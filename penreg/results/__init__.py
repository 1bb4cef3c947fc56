"""Paths, fitted models, and how they are shown and saved."""
