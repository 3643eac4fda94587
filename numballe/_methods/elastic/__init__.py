"""Elastic embedding: neighbours attract, and all samples repel (Carreira-Perpiñán 2010)."""
