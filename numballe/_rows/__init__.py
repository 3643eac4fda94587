"""Input rows in the representations that kernels read: dense, sparse or precomputed distances."""
