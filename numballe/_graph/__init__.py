"""Analysis of a neighbour graph before any embedding: its connectivity and its geometry."""
