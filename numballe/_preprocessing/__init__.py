"""From validated input to the neighbour graph of the distinct samples, or of landmarks."""
