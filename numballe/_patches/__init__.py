"""Computations on neighbourhoods in local coordinates, which all methods share."""
