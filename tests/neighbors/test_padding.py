"""Padding of incomplete precomputed neighbour lists by graph traversal."""

import numpy as np
import pytest
import reference
from sklearn.neighbors import radius_neighbors_graph
from support import compute_min_r2, make_s_surface

from numballe import LocallyLinearEmbedding
from numballe._neighbors.neighbor_graph import NeighborIndex
from numballe._neighbors.precomputed_neighbors import build_precomputed_graph, parse_neighbors
from numballe._rows.dense import DenseRows

X, TRUTH = make_s_surface(500)


def build_graph(points, neighbors):
    rows = DenseRows.from_points(np.array(points, float))
    return build_precomputed_graph(
        NeighborIndex(rows, 6), parse_neighbors(neighbors, rows), np.arange(len(rows))
    )


def make_cut_cylinder(n_angles=30, n_heights=12):
    """Return a grid rolled into a cylinder, its mesh with the seam left open, and its chart."""
    chart = np.indices((n_angles, n_heights)).reshape(2, -1).T
    angle = 2 * np.pi * chart[:, 0] / n_angles
    points = np.c_[np.cos(angle), np.sin(angle), 2 * np.pi * chart[:, 1] / n_angles]
    return points, radius_neighbors_graph(chart, 1.5), chart


@pytest.mark.parametrize(
    "modify_graph",
    [
        lambda graph: graph,
        lambda graph: graph.extend_neighbors(20, 0),
        lambda graph: graph.select_rows(np.flatnonzero(np.arange(len(graph)) % 7)),
    ],
    ids=["unchanged", "extended", "subgraph"],
)
def test_padding_does_not_cross_a_cut(modify_graph):
    points, mesh, chart = make_cut_cylinder()
    graph = modify_graph(build_graph(points, mesh))
    row_ids = graph.rows.ids[:, None]
    neighbor_indices = graph.rows.ids[graph.knn.indices]
    assert np.abs(chart[neighbor_indices] - chart[row_ids]).max() <= 4
    assert (np.diff(np.sort(np.c_[row_ids, neighbor_indices])) > 0).all()
    squared_distances = np.square(points[neighbor_indices] - points[row_ids]).sum(axis=2)
    np.testing.assert_allclose(graph.knn.squared_distances, np.sort(squared_distances))
    assert graph.n_padded == 0


def test_cut_mesh_is_unrolled():
    points, mesh, chart = make_cut_cylinder()
    Z = LocallyLinearEmbedding(method="ltsa", repair=False).fit_transform(points, neighbors=mesh)
    assert compute_min_r2(Z, chart) > 0.99


def test_only_components_of_at_most_k_rows_are_padded_by_search():
    neighbor_indices = reference.find_neighbors(X, 6)
    neighbor_indices[np.isin(neighbor_indices, [0, 1, 2])] = neighbor_indices[:3] = -1
    neighbor_indices[0, 0] = 1
    graph = build_graph(X, neighbor_indices)
    assert sorted(graph.padded_ids) == [0, 1, 2]
    assert set(graph.knn.indices[1]) == {0, *reference.find_neighbors(X, 5)[1]}
    assert not np.isin(graph.knn.indices[3:], [0, 1, 2]).any()
    assert graph.truncate_neighbors(4).n_padded == 3
    assert graph.extend_neighbors(9, 0).n_padded == 3
    assert graph.select_rows(np.arange(1, 500)).n_padded == 2
    searched_graph = graph.search_index.build_graph(6, 0)
    assert searched_graph.select_rows(np.arange(0, 500, 9)).n_padded == 0


def test_padding_a_star_graph_computes_linearly_many_distances(monkeypatch):
    star = np.r_[1, np.zeros(499, int)][:, None]
    graph = build_graph(X, star)
    compute_squared_distances, pair_counts = DenseRows.compute_squared_distances, []

    def compute_and_count(rows, queries, neighbor_indices):
        pair_counts.append(neighbor_indices.size)
        return compute_squared_distances(rows, queries, neighbor_indices)

    monkeypatch.setattr(DenseRows, "compute_squared_distances", compute_and_count)
    assert graph.extend_neighbors(4, 0).n_padded == 0
    assert sum(pair_counts) < 50 * len(X)
