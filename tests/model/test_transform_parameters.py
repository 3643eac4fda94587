"""Parameters that affect ``transform`` when they are set after the fit."""

import numpy as np
import pytest
import reference
from rows.rbf_data import QUERIES, X
from support import (
    fit_lle,
)

# On so few rows "standard" is often repaired. These tests only compare code paths with each other.
pytestmark = pytest.mark.filterwarnings("ignore::numballe.EmbeddingWarning")


def test_transform_uses_reg_set_after_fit():
    fitted = fit_lle(X, repair=False).set_params(reg=0.01)
    neighbor_indices = reference.find_neighbors(X, 12, QUERIES)
    expected = [
        reference.compute_barycentric_weights(row, X[indices], 0.01) @ fitted.embedding_[indices]
        for row, indices in zip(QUERIES, neighbor_indices, strict=True)
    ]
    np.testing.assert_allclose(fitted.transform(QUERIES), expected, atol=1e-12)
