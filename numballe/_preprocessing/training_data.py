"""The part of X that a fit holds in memory: all samples, or a pool from which landmarks come."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from numballe._config import FitConfig
from numballe._input.out_of_core import is_dask_array, project_rows, take_rows
from numballe._neighbors.densified import DENSIFIED_BYTES_PER_ENTRY, should_densify
from numballe._preprocessing.quantization import SAMPLES_PER_LANDMARK, get_training_size
from numballe._rows.preprocessor import METRICS, Preprocessor, convert_to_dense
from numballe._rows.selection import fit_preprocessor
from numballe._runtime.arrays import Ints, sample_indices
from numballe._runtime.memory import fits_in_memory
from numballe._runtime.progress import time_stage
from numballe._runtime.threads import acquire_global_lock

# Landmarks come from a pool of this many samples, or of more if the caller's count needs more.
POOL_SIZE = 400_000
POOL_LANDMARKS = POOL_SIZE // SAMPLES_PER_LANDMARK
# A subsample has at most this many values or, if X is very wide, a few samples for each landmark.
MAX_VALUES, MIN_SAMPLES_PER_LANDMARK = 2**24, 4
# Up to this many samples, n_landmarks="auto" may also select the samples themselves.
MAX_AUTO_SAMPLES = 200_000


@dataclass(frozen=True, eq=False)
class TrainingData:
    """The samples that are in memory.

    Attributes
    ----------
    values, preprocessor : those samples, and the transformation that is fitted to them
    shape : that of all of X
    n_landmarks : the number of landmarks that replace the samples; None if those are embedded
    pool_order : if ``values`` is a pool, an order of it whose every prefix is a fair subsample
    can_denoise : whether the fit may select a count of landmarks itself
    """

    values: Any
    preprocessor: Preprocessor
    shape: tuple[int, int]
    n_landmarks: int | None
    pool_order: Ints | None
    can_denoise: bool


def get_subsample_size(shape: tuple[int, int], n_landmarks: int) -> int:
    max_size = max(MAX_VALUES // shape[1], MIN_SAMPLES_PER_LANDMARK * n_landmarks)
    return min(get_training_size(n_landmarks), max_size, shape[0])


def draw_pool(X: Any, size: int) -> Ints:
    """Return up to ``size`` indices, of which every prefix is a fair subsample of X.

    The samples are ranked along a fixed direction first, so their order in X has no effect.
    """
    (n_samples, n_features), rng = X.shape, np.random.default_rng(0)
    ranking = np.argsort(project_rows(X, rng.random(min(n_features, 2**20)) / n_features))
    return ranking[rng.permutation(sample_indices(n_samples, max(size, POOL_SIZE)))[:size]]


@time_stage("input")
def load_training_data(X: Any, config: FitConfig, has_neighbors: bool) -> TrainingData:
    """Call this without the global lock, which the tasks of a Dask array may need."""
    shape, is_automatic = X.shape, config.n_landmarks == "auto"
    n_landmarks = config.n_landmarks if isinstance(config.n_landmarks, int) else POOL_LANDMARKS
    pool_size, pool_order = get_subsample_size(shape, n_landmarks), None
    embeds_samples = config.n_landmarks is None or (is_automatic and shape[0] <= MAX_AUTO_SAMPLES)
    # Landmarks are dense means. "auto" does without them if not even their pool fits in memory.
    if sp.issparse(X) and is_automatic and embeds_samples:
        if fits_in_memory(DENSIFIED_BYTES_PER_ENTRY * shape[0] * shape[1]):
            X = convert_to_dense(X)
        else:
            embeds_samples = not fits_in_memory(DENSIFIED_BYTES_PER_ENTRY * pool_size * shape[1])
    if is_dask_array(X) or not embeds_samples:
        indices = draw_pool(X, pool_size)
        pool_order = np.argsort(np.argsort(indices))
        X = convert_to_dense(take_rows(X, np.sort(indices)))
        embeds_samples &= pool_size == shape[0]
    with acquire_global_lock(config.n_jobs):
        preprocessor = fit_preprocessor(X, config.metric, config.metric_params)
    has_means = config.metric != "precomputed" and (not sp.issparse(X) or should_densify(X))
    may_select = config.selects_landmarks or (config.n_landmarks is None and config.repair)
    if config.metric not in METRICS:  # Only on request, so that the default is as from distances.
        may_select = is_automatic
    return TrainingData(
        X,
        preprocessor,
        shape,
        None if embeds_samples else n_landmarks,
        pool_order,
        can_denoise=has_means and may_select and not (has_neighbors or config.supervision),
    )
