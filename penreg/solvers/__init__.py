"""One path loop, and the inner solvers that it calls on small quadratic models."""
