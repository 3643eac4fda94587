"""Kernel compilation, caching, threading and progress reporting, independent of LLE."""
