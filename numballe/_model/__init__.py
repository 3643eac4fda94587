"""A fitted embedding: the out-of-sample extension, scoring, diagnostics and saving."""
