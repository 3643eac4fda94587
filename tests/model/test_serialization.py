"""Pickles and joblib files. Running this file saves models of the current format."""

import functools
import io
import pickle
from pathlib import Path

import joblib
import numpy as np
import pytest
import scipy.sparse as sp
from numba.core import event
from scipy.spatial.distance import cdist
from sklearn.neighbors import kneighbors_graph
from support import fit_without_warnings, make_roll, make_s_surface

from benchmarks.surfaces import make_surface
from numballe import LinearLocalEmbedding, LocallyLinearEmbedding
from numballe._model.serialization import FORMAT_VERSION
from numballe._runtime import threads

MODEL_DIRECTORY = Path(__file__).parents[1] / "models"


def mark_nearest(queries, X):
    return cdist(queries, X).argsort().argsort() < 6


@functools.cache
def fit_example_models(n_samples=60):
    """Fit one model of each kind, and return each with queries to transform."""
    X, queries = make_s_surface(n_samples)[0], make_s_surface(5, seed=1)[0]
    return {
        "disconnected": (fit_without_warnings(np.vstack([X, X + 50, X[:3]]), "ltsa"), queries),
        "sparse": (
            fit_without_warnings(sp.csr_array(np.c_[X, X**2]), metric="correlation"),
            np.c_[queries, queries**2],
        ),
        "precomputed": (
            fit_without_warnings(cdist(X[:30], X[:30]), metric="precomputed"),
            cdist(queries, X[:30]),
        ),
        "graph": (
            fit_without_warnings(
                kneighbors_graph(X, 12, mode="distance"), "elastic", metric="precomputed"
            ),
            cdist(queries, X),
        ),
        "metric": (fit_without_warnings(X, "ltsa", metric="mahalanobis"), queries),
        "boolean": (
            fit_without_warnings(mark_nearest(X, X), "elastic", metric="jaccard"),
            mark_nearest(queries, X),
        ),
        "missing values": (
            fit_without_warnings(np.where(np.eye(*X.shape), np.nan, X), metric="nan_euclidean"),
            queries,
        ),
        "landmarks": (fit_without_warnings(X, "modified", n_landmarks=30), queries),
        "repaired": (fit_without_warnings(make_roll(1500, noise=0.3)[0], "ltsa"), queries),
        "rigid": (fit_without_warnings(1000 * X, "rigid"), 1000 * queries),
        "cut": (
            fit_without_warnings(make_surface("cylinder", 200), "rigid"),
            make_surface("cylinder", 200, seed=1),
        ),
        "updated": (
            LocallyLinearEmbedding(method="elastic", supervision=0.5)
            .fit(X[:-9], np.where(X[:-9, 0] > 0, "a", "b"))
            .partial_fit(X[-9:]),
            queries,
        ),
        "linear": (LinearLocalEmbedding(n_neighbors=10).fit(X), queries),
    }


def compute_outputs(model, queries):
    outputs = {"transform": model.transform(queries), "embedding": model.embedding_}
    if hasattr(model, "nbrs_"):
        outputs["distances"], outputs["neighbors"] = model.nbrs_.kneighbors(queries)
        outputs["landmarks"] = model.landmarks_ if model.n_landmarks_ else 0
        outputs["piece_labels"] = model.diagnostics_.piece_labels
    if hasattr(model, "seam_"):
        outputs["seam"], outputs["stress"] = model.seam_, model.stress_
        outputs["inverse"] = model.inverse_transform(outputs["transform"])
    return outputs


class RestrictedUnpickler(pickle.Unpickler):
    def find_class(self, module, name):
        assert module.startswith("numpy") or (module, name) == ("numballe", "_blank")
        return super().find_class(module, name)


def test_pickle_has_no_private_classes_and_loads_in_new_process(run_script, tmp_path):
    models = fit_example_models(500)
    RestrictedUnpickler(io.BytesIO(pickle.dumps(models))).load()
    (tmp_path / "models").write_bytes(pickle.dumps(models))
    run_script("""
        import pickle
        models = pickle.load(open("models", "rb"))
        pickle.dump([model.transform(new) for model, new in models.values()], open("out", "wb"))
        """)
    expected = [model.transform(queries) for model, queries in models.values()]
    np.testing.assert_equal(pickle.loads((tmp_path / "out").read_bytes()), expected)


def test_memory_mapped_model_compiles_nothing(tmp_path):
    for name, (model, queries) in fit_example_models().items():
        expected = compute_outputs(model, queries)
        joblib.dump(model, tmp_path / name)
        with event.install_recorder("numba:compile") as compilations:
            np.testing.assert_equal(
                compute_outputs(joblib.load(tmp_path / name, mmap_mode="r"), queries), expected
            )
        assert not compilations.buffer


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_every_released_format_loads(version):
    for model, queries, expected in pickle.loads(
        (MODEL_DIRECTORY / f"format-{version}.pickle").read_bytes()
    ):
        outputs = compute_outputs(model, queries)
        for name, value in expected.items():
            np.testing.assert_allclose(outputs[name], value, atol=1e-10)
        assert repr(model)
        assert model.get_params()["repair"] is True
        if hasattr(model, "nbrs_"):
            assert model.reg_ == 1e-3
            assert model.get_params()["metric_params"] is None
            assert (model.landmarks_ is None) == (model.n_landmarks_ is None)
            assert model.n_landmarks in (None, model.n_landmarks_)
            assert repr(model.diagnostics_)
            assert all(
                0 < trial["score"] < 1 for trial in model.diagnostics_.trials if trial["kept"]
            )


def test_diagnostics_repr_respects_n_jobs(monkeypatch):
    fitted, thread_counts = fit_without_warnings(make_s_surface(300)[0], "ltsa", n_jobs=1), []
    monkeypatch.setattr(
        "numballe._model.model.estimate_intrinsic_dimension",
        lambda _: thread_counts.append(threads.get_thread_count()) or 2,
    )
    for model in (fitted, pickle.loads(pickle.dumps(fitted))):
        assert "about 2.0" in repr(model.diagnostics_)
    assert thread_counts == [1, 1]


@pytest.mark.parametrize("name", ["disconnected", "linear"])
def test_future_format_is_rejected(name):
    model = fit_example_models()[name][0]
    with pytest.raises(ValueError, match="Upgrade numballe"):
        type(model)().__setstate__({**model.__getstate__(), "_format": FORMAT_VERSION + 1})


if __name__ == "__main__":
    with open(MODEL_DIRECTORY / f"format-{FORMAT_VERSION}.pickle", "xb") as file:
        pickle.dump(
            [
                (model, queries, compute_outputs(model, queries))
                for model, queries in fit_example_models().values()
            ],
            file,
        )
