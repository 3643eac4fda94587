"""Validation of parameters and input data."""
