"""Tests, intervals and selection frequencies that stay valid after selection, as plain arrays."""
