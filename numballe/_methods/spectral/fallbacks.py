"""The fallbacks for a solution that is well posed but suspect, from the least change to the most.

Each proposes hyperparameters, and changes one of the caller's only if it is at its default.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

from numballe._config import (
    DEFAULT_N_NEIGHBORS,
    REG_GRID,
    Hyperparameters,
    Repair,
    get_neighbor_grid,
)
from numballe._graph.geometry import MAX_AFFINE_RESIDUAL
from numballe._methods.spectral.trials import Trial, TrialRunner, enable_laplacian_term
from numballe._neighbors.neighbor_graph import PRECOMPUTED_NEIGHBORS
from numballe._quality.report import QualityFlag


class Fallback(NamedTuple):
    """The proposals are tried in order, for as long as the best trial has one of ``flags``."""

    flags: set[QualityFlag]
    propose: Callable[[TrialRunner, Trial], list[Hyperparameters]]


def _propose_exclusion(runner: TrialRunner, trial: Trial) -> list[Hyperparameters]:
    return [replace(trial.params, exclude_outliers=True, repair=Repair.OUTLIERS)]


def _propose_higher_reg(runner: TrialRunner, trial: Trial) -> list[Hyperparameters]:
    """Propose a ``reg`` that keeps the weights from fitting what lies off the tangent planes."""
    params = trial.params
    if not runner.can_change_reg or params.add_laplacian:
        return []
    return [
        replace(params, reg=reg, repair=Repair.REG_RAISED) for reg in REG_GRID if reg > params.reg
    ]


def _propose_reg_near_curvature(runner: TrialRunner, trial: Trial) -> list[Hyperparameters]:
    """Propose a ``reg`` of the order of a clean manifold's residual variance ratio.

    The bias of a fixed ``reg`` outgrows the curvature as the patches shrink (Wu & Wu 2018).
    """
    geometry, params = trial.analysis.geometry, trial.params
    if not runner.can_change_reg or geometry.is_noisy:
        return []
    ratio = max(geometry.residual_ratio, MAX_AFFINE_RESIDUAL)
    reg = float(f"1e{math.floor(math.log10(ratio))}")
    if reg < params.reg / 10 and not geometry.is_trajectory_sampled:
        return [replace(params, reg=reg, repair=Repair.REG_LOWERED)]
    return [higher for higher in _propose_higher_reg(runner, trial) if higher.reg < ratio]


def _propose_normalization(runner: TrialRunner, trial: Trial) -> list[Hyperparameters]:
    """Propose diagonal normalisation, which removes eigenvectors localised on one sample.

    It does not remove those localised on pairs, which occur at a high intrinsic dimension.
    """
    params, geometry = trial.params, trial.analysis.geometry
    if params.normalize_diagonal or runner.model.is_factored or geometry.is_high_dimensional:
        return []
    return [replace(params, normalize_diagonal=True, repair=Repair.DIAGONAL_NORMALIZATION)]


def _propose_more_neighbors(runner: TrialRunner, trial: Trial) -> list[Hyperparameters]:
    config, geometry, graph = runner.config, trial.analysis.geometry, trial.analysis.graph
    is_default = (
        config.n_neighbors == DEFAULT_N_NEIGHBORS and graph.algorithm != PRECOMPUTED_NEIGHBORS
    )
    # Noise needs far wider patches than these, and the Laplacian term follows their failure.
    if not is_default or geometry.is_noisy or trial.params.add_laplacian:
        return []
    _, typical, _, largest = get_neighbor_grid(config.min_neighbors, config.n_components)
    params = replace(trial.params, normalize_diagonal=False, repair=Repair.NEIGHBORS_RAISED)
    return [
        replace(params, n_neighbors=k)
        for k in ([largest, typical] if geometry.is_trajectory_sampled else [typical])
        if params.n_neighbors < k < len(graph)
    ]


def _propose_laplacian_term(runner: TrialRunner, trial: Trial) -> list[Hyperparameters]:
    return [] if trial.params.add_laplacian else [enable_laplacian_term(trial.params)]


FALLBACKS = (
    Fallback({QualityFlag.OUTLIERS}, _propose_exclusion),
    Fallback({QualityFlag.HIGH_DIRICHLET_ENERGY}, _propose_higher_reg),
    Fallback({QualityFlag.FALSE_NEIGHBORS}, _propose_reg_near_curvature),
    Fallback({QualityFlag.LOCALIZED}, _propose_normalization),
    Fallback({QualityFlag.LOCALIZED, QualityFlag.FALSE_NEIGHBORS}, _propose_more_neighbors),
    Fallback({QualityFlag.LOCALIZED, QualityFlag.HIGH_DIRICHLET_ENERGY}, _propose_laplacian_term),
)


def _needs_fallback(runner: TrialRunner, trial: Trial, fallback: Fallback) -> bool:
    flags = trial.flags & fallback.flags
    # Every embedding of data with heavy tails has the other flags, so they call for no fallback.
    return QualityFlag.HIGH_DIRICHLET_ENERGY in flags or (
        bool(flags) and not runner.has_heavy_tails()
    )


def _propose_neighbor_counts(runner: TrialRunner) -> Iterator[Hyperparameters]:
    """Propose the grid for ``n_neighbors="auto"``, going up for as long as that gains."""
    config, initial = runner.config, runner.best.params
    if config.n_neighbors != "auto" or runner.analysis.graph.algorithm == PRECOMPUTED_NEIGHBORS:
        return
    params = replace(
        initial, normalize_diagonal=False, add_laplacian=False, repair=Repair.NEIGHBORS_SELECTED
    )
    for k in get_neighbor_grid(config.min_neighbors, config.n_components):
        previous = runner.best
        if k != initial.n_neighbors:
            yield replace(params, n_neighbors=min(k, len(runner.analysis.graph) - 1))
        if k > initial.n_neighbors and runner.best is previous:
            return


def propose_fallbacks(runner: TrialRunner) -> Iterator[Hyperparameters]:
    """Make one pass through the fallbacks. Each proposal starts from the best trial so far."""
    yield from _propose_neighbor_counts(runner)
    for fallback in FALLBACKS if runner.config.repair else ():
        if _needs_fallback(runner, runner.best, fallback):
            for params in fallback.propose(runner, runner.best):
                yield params
                if not runner.best.flags & fallback.flags:
                    break
