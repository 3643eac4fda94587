"""Eigensolvers for the smallest eigenpairs of an alignment matrix, and sparse linear solvers."""
