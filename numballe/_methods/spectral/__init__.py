"""The methods whose embedding is the bottom eigenvectors of a sparse alignment matrix."""
