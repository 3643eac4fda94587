"""Rigid alignment: an isometric embedding, in the units of X."""
