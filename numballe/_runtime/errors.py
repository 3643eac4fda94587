"""The exception that both kernels and solvers raise."""


class ConvergenceError(ValueError):
    """A solver did not converge to a verified solution."""
