"""Benchmarks of speed, memory and embedding quality. See docs/benchmarks.md."""
