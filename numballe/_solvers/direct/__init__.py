"""The sparse direct solver: ordering, factorization and triangular solves."""
