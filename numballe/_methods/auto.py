"""The selection of a method under ``method="auto"``, from the geometry alone."""

from dataclasses import replace

from numballe._graph.analysis import GraphAnalysis
from numballe._graph.connectivity import group_by_label
from numballe._graph.geodesics import MINOR_FRACTION, has_flat_geodesics
from numballe._graph.geometry import MAX_FLAT_RESIDUAL, Geometry
from numballe._graph.patch_coverage import has_patch_distances
from numballe._methods.elastic.method import ELASTIC
from numballe._methods.protocol import Method
from numballe._methods.rigid.method import RIGID
from numballe._runtime.progress import time_stage

# Data with a lower dimension consists of curves.
MAX_CURVE_DIMENSION = 1.5
# The paths along one clean curve fit a line to this stress. Even short branches exceed it.
MAX_CURVE_STRESS = 0.01


def _has_isometric_embedding(geometry: Geometry) -> bool:
    # Patches do not fix the angles between curves, so the branches of a tree would cross.
    if geometry.local_dimension < MAX_CURVE_DIMENSION and geometry.n_components > 1:
        return has_flat_geodesics(replace(geometry, n_components=1), MAX_CURVE_STRESS)
    has_noisy_curves = (
        geometry.coarse_dimension < MAX_CURVE_DIMENSION
        and geometry.residual_ratio > MAX_FLAT_RESIDUAL
    )
    # A clean manifold can be cut if it is closed. Where noise hides the dimension, paths show it.
    is_clean = geometry.is_coarse_manifold and not (geometry.is_noisy or has_noisy_curves)
    return is_clean or has_flat_geodesics(geometry)


@time_stage("choice")
def select_automatic_method(analysis: GraphAnalysis, repair: bool) -> Method:
    """Select "rigid" for a manifold with up to ``n_components`` dimensions, else "elastic"."""
    graph, d = analysis.graph, analysis.n_components
    if graph.n_neighbors < RIGID.get_min_neighbors(d) or not has_patch_distances(graph):
        return ELASTIC
    # Without repairs the graph stays whole, and "rigid" is not determined on a disconnected one.
    if not repair and analysis.connectivity.n_connected > 1:
        return ELASTIC
    if analysis.geometry.is_affine:
        return RIGID
    # Statistics of the whole would average over components that differ in dimension.
    geometries = [
        Geometry(graph.select_rows(indices), d)
        for indices in group_by_label(analysis.connectivity.labels)
        if MINOR_FRACTION < len(indices) / len(graph) < 1 - MINOR_FRACTION
    ]
    is_isometric = all(map(_has_isometric_embedding, geometries or [analysis.geometry]))
    return RIGID if is_isometric else ELASTIC
