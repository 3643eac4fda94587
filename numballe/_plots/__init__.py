"""Plots, in scikit-learn's Display convention. matplotlib is imported on first use."""
