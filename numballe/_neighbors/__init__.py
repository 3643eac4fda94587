"""Nearest-neighbour search. Every backend sorts by distance, then by row id."""
