"""Measures of the quality of an embedding."""
