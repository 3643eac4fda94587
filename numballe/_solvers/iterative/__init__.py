"""The iterative solvers, which need no factorization, and their preconditioners."""
