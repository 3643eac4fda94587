"""Validation of a precomputed distance matrix, and removal of its rounding errors."""

from typing import Any

import numpy as np

from numballe._runtime.arrays import Floats, sample_indices
from numballe._runtime.memory import split_into_batches

# Distances computed from norms in float32 are accurate to about 3e-4 of the norms, which may exceed
# the distances. A diagonal entry or an asymmetry up to this fraction of the largest entry counts as
# rounding error.
ROUNDING_TOLERANCE = 0.01
SIMILARITY_SAMPLE_SIZE = 64
# In standard deviations of ``_compute_similarity_score`` on a matrix of random entries.
MAX_SIMILARITY_SCORE = 6


def _compute_similarity_score(X: Floats) -> float:
    """Compute a z-score that is positive for similarities and negative for distances.

    Similarity is approximately transitive. After row effects are subtracted, the product of a
    triangle's entries tends to be positive for similarities and negative for any dissimilarity.
    """
    # Also sample the rows with the largest entries, because a narrow kernel is zero elsewhere.
    probe_indices = sample_indices(len(X), SIMILARITY_SAMPLE_SIZE)
    row_indices = np.union1d(probe_indices, np.argpartition(X[probe_indices], -3, axis=1)[:, -3:])
    # The fourth root prevents a few large entries from dominating the score.
    entries = X[np.ix_(row_indices, row_indices)] ** 0.25
    row_effects = entries.sum(axis=1) / (len(row_indices) - 2)
    entries -= row_effects + row_effects[:, None] - row_effects.sum() / (len(row_indices) - 1)
    np.fill_diagonal(entries, 0.0)
    squares = entries**2
    standard_deviation = np.sqrt(6 * np.vdot(squares @ squares, squares))
    # The small constant suppresses the rounding errors of a matrix whose entries are all equal.
    return float(np.vdot(entries @ entries, entries) / (standard_deviation + 1e-24))


def check_square(X: Any) -> None:
    if X.shape[0] != X.shape[1]:
        raise ValueError(
            f"metric='precomputed' needs a square matrix of distances, but X has shape {X.shape}."
        )


def clean_training_distances(X: Floats) -> None:
    """Validate ``X``, scaled to at most 1, as distances; symmetrise it and zero its diagonal."""
    check_square(X)
    max_entry = X.max()
    max_diagonal = X.diagonal().max()
    if max_diagonal > ROUNDING_TOLERANCE * max_entry:
        advice = (
            "Convert similarities to distances first."
            if max_diagonal > max_entry / 2
            else "If that is rounding error, compute the distances from centred float64 data."
        )
        raise ValueError(
            "metric='precomputed' needs distances, which are zero on the diagonal, but X's "
            f"diagonal reaches {max_diagonal / max_entry:.0%} of its largest entry "
            f"(tolerance {ROUNDING_TOLERANCE:.0%}). {advice}"
        )
    np.fill_diagonal(X, 0.0)
    for batch in split_into_batches(len(X), 128):
        lower, upper = X[batch, : batch.stop], X[: batch.stop, batch].T
        asymmetry = np.abs(lower - upper).max()
        if asymmetry > ROUNDING_TOLERANCE * max_entry:
            raise ValueError(
                "metric='precomputed' needs a symmetric matrix, but abs(X - X.T) reaches "
                f"{asymmetry / max_entry:.1%} of X's largest entry "
                f"(tolerance {ROUNDING_TOLERANCE:.0%}). Pass (X + X.T) / 2."
            )
        if asymmetry:
            lower[:] = upper[:] = (lower + upper) / 2
    if len(X) > 3 and (score := _compute_similarity_score(X)) > MAX_SIMILARITY_SCORE:
        raise ValueError(
            "metric='precomputed' needs distances, but X looks like a kernel or an affinity matrix "
            f"with a zero diagonal: its large entries connect similar rows (z-score {score:.1f}, "
            f"threshold {MAX_SIMILARITY_SCORE}). Convert similarities to distances first, or "
            "pass a graph as fit(X, neighbors=graph)."
        )
