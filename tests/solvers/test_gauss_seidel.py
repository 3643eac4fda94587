from solvers.problems import DATASETS, build_eigenproblem

from numballe._solvers.iterative import gauss_seidel
from numballe._solvers.iterative.gauss_seidel import compute_chunk_bounds


def test_unordered_rows_form_single_chunk(monkeypatch):
    monkeypatch.setattr(gauss_seidel, "MIN_CHUNK_ROWS", 100)
    assert (
        len(
            compute_chunk_bounds(
                build_eigenproblem(*DATASETS["high_dimensional"], "standard").matrix
            )
        )
        == 2
    )
