"""Stochastic gradient descent on the elastic energy.

With q = 1 / (1 + |z_i - z_j|²), the energy is the weighted sum of -log q over the edges, plus the
repulsion times the sum of q over all pairs. These are the forces of t-SNE, unnormalised (Böhm,
Berens & Kobak 2022). A weak proximal term keeps the global arrangement of the initialisation.

Coordinates are (d, n) float32, so that the inner loops vectorise over a block of samples.
"""

from typing import Any, NamedTuple

import numpy as np

from numballe._methods.elastic.affinities import JaggedAffinities
from numballe._runtime.arrays import Bools, Floats, Ints
from numballe._runtime.kernels import inlined_subroutine
from numballe._runtime.parallel import parallel_kernel
from numballe._runtime.progress import track_progress
from numballe._runtime.threads import allocate_per_worker, choose_worker_count

# This many samples are updated together. Their forces stay in the L1 cache.
ROW_BLOCK_SIZE = 256
# Each step estimates the repulsion on a sample from this many random samples, which it
# draws from a pool of up to MAX_POOL_SIZE. The pool fits in the L2 cache, and changes in each step.
N_NEGATIVE_SAMPLES, MAX_POOL_SIZE = 32, 16_384
# Small data takes more steps, up to about MAX_TOTAL_UPDATES updates over all samples.
MIN_STEPS, MAX_STEPS, MAX_TOTAL_UPDATES = 250, 600, 4_500_000
# The total repulsion is n_samples to this power. More fills the gaps between clusters, and less
# contracts clusters to filaments.
REPULSION_EXPONENT = 0.35
# The repulsion grows from this during the first half of the steps. While it is weak, the parts of
# a cluster that start apart can pass other clusters and join.
INITIAL_REPULSION = 0.5
# The proximal force on a sample that is one embedding radius from its initial position, where the
# attraction is about one. Less loses the global arrangement, and more keeps neighbours apart.
PROXIMAL_WEIGHT = 0.02
# A flat manifold's initialisation is accurate, and it bends under a lower weight.
FLAT_PROXIMAL_WEIGHT = 0.05
# The learning rate decays linearly to zero. Both values are in the length unit of q.
INITIAL_LEARNING_RATE, INITIAL_RADIUS = 0.5, 5.0
# Without jitter, no force would separate coincident samples or expand a constant component.
JITTER = 0.01
# The decay factor per step of both the velocity and the second moment of the force.
MOMENTUM = np.float32(0.8)
# A squared force well below this is not normalised to a full step.
SECOND_MOMENT_EPSILON = np.float32(1e-4)
ONE = np.float32(1)


class StepParameters(NamedTuple):
    """The parameters of one step.

    Sample ``i`` is repelled by the columns ``(i + shifts) % m`` of ``negative_samples``, and is
    attracted with ``proximal_weight`` to ``initial_scale`` times its initial position.
    """

    # (d, m + ROW_BLOCK_SIZE): m random samples, extended cyclically
    negative_samples: Floats
    shifts: Ints
    repulsion: np.float32
    proximal_weight: np.float32
    initial_scale: np.float32
    learning_rate: np.float32


class WarmStart(NamedTuple):
    """A start from an existing layout. The samples ``is_free`` have no proximal force."""

    radius: float
    repulsion: float
    is_free: Bools


class OptimizerState(NamedTuple):
    """The per-sample state that persists between steps."""

    initial_positions: Floats  # (d, n)
    velocities: Floats  # (d, n)
    second_moments: Floats  # (n,): the running mean of the squared force


@inlined_subroutine
def _add_attraction(
    z: Floats, block_start: int, block_size: int, affinities: JaggedAffinities, work: Floats
) -> None:
    d, factors = len(z), work[-1]
    for s in range(len(affinities.diagonal_offsets) - 1):
        entry = affinities.diagonal_offsets[s] + block_start
        n_entries = min(block_size, affinities.diagonal_offsets[s + 1] - entry)
        if n_entries <= 0:
            break
        neighbors, weights = affinities.indices[entry:], affinities.weights[entry:]
        for i in range(n_entries):
            factors[i] = ONE
        for axis in range(d):
            positions, all_positions, differences = z[axis, block_start:], z[axis], work[d + axis]
            for i in range(n_entries):
                differences[i] = all_positions[neighbors[i]]
            for i in range(n_entries):
                differences[i] -= positions[i]
                factors[i] += differences[i] * differences[i]
        for i in range(n_entries):
            factors[i] = weights[i] / factors[i]
        for axis in range(d):
            forces, differences = work[axis], work[d + axis]
            for i in range(n_entries):
                forces[i] += factors[i] * differences[i]


@inlined_subroutine
def _add_repulsion(
    z: Floats, block_start: int, block_size: int, step: StepParameters, work: Floats
) -> None:
    d, factors = len(z), work[-1]
    pool_size = step.negative_samples.shape[1] - ROW_BLOCK_SIZE
    for s in range(len(step.shifts)):
        negative_start = (block_start + step.shifts[s]) % pool_size
        for i in range(block_size):
            factors[i] = ONE
        for axis in range(d):
            positions = z[axis, block_start:]
            negatives = step.negative_samples[axis, negative_start:]
            for i in range(block_size):
                factors[i] += (positions[i] - negatives[i]) * (positions[i] - negatives[i])
        for i in range(block_size):
            factors[i] = step.repulsion / (factors[i] * factors[i])
        for axis in range(d):
            positions, forces = z[axis, block_start:], work[axis]
            negatives = step.negative_samples[axis, negative_start:]
            for i in range(block_size):
                forces[i] += factors[i] * (positions[i] - negatives[i])


@parallel_kernel
def _update_positions(
    worker: int,
    start: int,
    stop: int,
    z: Floats,
    affinities: JaggedAffinities,
    step: StepParameters,
    state: OptimizerState,
    out: Floats,
    scratch: Floats,
) -> None:
    """Take one step for blocks of samples, with each force divided by its running RMS norm.

    A worker's scratch holds d rows of forces, d of differences and, last, one of factors.
    """
    (d, n_samples), work = z.shape, scratch[worker]
    for block_start in range(start * ROW_BLOCK_SIZE, stop * ROW_BLOCK_SIZE, ROW_BLOCK_SIZE):
        block_size = min(ROW_BLOCK_SIZE, n_samples - block_start)
        second_moments, factors = state.second_moments[block_start:], work[-1]
        for axis in range(d):
            positions, forces = z[axis, block_start:], work[axis]
            initial = state.initial_positions[axis, block_start:]
            for i in range(block_size):
                forces[i] = step.proximal_weight * (step.initial_scale * initial[i] - positions[i])
        _add_attraction(z, block_start, block_size, affinities, work)
        _add_repulsion(z, block_start, block_size, step, work)
        for axis in range(d):
            forces, decay = work[axis], ONE if axis else MOMENTUM
            for i in range(block_size):
                increment = (ONE - MOMENTUM) * forces[i] * forces[i]
                second_moments[i] = decay * second_moments[i] + increment
        for i in range(block_size):
            factors[i] = step.learning_rate / np.sqrt(second_moments[i] + SECOND_MOMENT_EPSILON)
        for axis in range(d):
            positions, updated = z[axis, block_start:], out[axis, block_start:]
            forces, velocities = work[axis], state.velocities[axis, block_start:]
            for i in range(block_size):
                velocities[i] = MOMENTUM * velocities[i] + factors[i] * forces[i]
                updated[i] = positions[i] + velocities[i]


def _update_proximal_targets(z: Floats, known: Floats, free_indices: Ints, out: Floats) -> None:
    """Scale ``known``, which is zero for free samples, to ``z``. Those are their own targets."""
    np.multiply(known, np.vdot(z, known) / (np.vdot(known, known) or ONE), out=out)
    out[:, free_indices] = z[:, free_indices]


def choose_step_count(n_samples: int) -> int:
    return int(np.clip(MAX_TOTAL_UPDATES // n_samples, MIN_STEPS, MAX_STEPS))


def optimize_embedding(
    matrix: Any,
    initial: Floats,
    proximal_weight: float,
    max_steps: int = MAX_STEPS,
    warm_start: WarmStart | None = None,
) -> Floats:
    """Embed a symmetric affinity matrix, from (n, d) ``initial`` coordinates at any scale."""
    affinities, row_indices = JaggedAffinities.from_matrix(matrix)
    n_samples, d = initial.shape
    rng = np.random.default_rng(0)
    start = warm_start or WarmStart(INITIAL_RADIUS, INITIAL_REPULSION, np.zeros(n_samples, bool))
    free_indices = row_indices[start.is_free]
    centered = initial - initial.mean(axis=0)
    centered *= start.radius * np.sqrt(n_samples) / (np.linalg.norm(centered) or 1.0)
    initial_positions = np.empty((d, n_samples), np.float32)
    initial_positions[:, row_indices] = centered.T + JITTER * rng.normal(size=(d, n_samples))
    velocities, second_moments = np.zeros_like(initial_positions), np.zeros(n_samples, np.float32)
    state = OptimizerState(initial_positions, velocities, second_moments)
    z, updated = initial_positions.copy(), initial_positions.copy()
    known_positions = initial_positions.copy()
    known_positions[:, free_indices] = 0
    scratch = allocate_per_worker(2 * d + 1, ROW_BLOCK_SIZE, dtype=np.float32)
    permutation, pool_size = rng.permutation(n_samples), min(n_samples, MAX_POOL_SIZE)
    pool_offsets = np.arange(pool_size + ROW_BLOCK_SIZE) % pool_size
    n_steps = min(choose_step_count(n_samples), max_steps)
    repulsions = np.full(n_steps, n_samples**REPULSION_EXPONENT)
    repulsions[: n_steps // 2] = np.geomspace(start.repulsion, repulsions[-1], n_steps // 2)
    block_starts = np.arange(0, n_samples, ROW_BLOCK_SIZE)
    degrees = np.searchsorted(-np.diff(affinities.diagonal_offsets), -block_starts)
    nanoseconds = ROW_BLOCK_SIZE * d * (degrees + N_NEGATIVE_SAMPLES / 3) / 2
    # Activate the thread pool for the total cost, because no single step is long enough to.
    choose_worker_count(n_steps * nanoseconds.sum())
    for step_index in track_progress(range(n_steps), "step"):
        radius = np.sqrt(np.vdot(z, z) / n_samples)
        initial_scale = np.vdot(z, initial_positions) / (n_samples * start.radius**2)
        if len(free_indices):
            initial_scale = 1.0
            _update_proximal_targets(z, known_positions, free_indices, out=initial_positions)
        pool = permutation[(step_index * pool_size + pool_offsets) % n_samples]
        step = StepParameters(
            z.take(pool, axis=1),
            rng.integers(pool_size, size=N_NEGATIVE_SAMPLES),
            repulsion=np.float32(repulsions[step_index] / N_NEGATIVE_SAMPLES),
            proximal_weight=np.float32(proximal_weight / radius),
            initial_scale=np.float32(initial_scale),
            learning_rate=np.float32(INITIAL_LEARNING_RATE * (1 - step_index / n_steps)),
        )
        _update_positions.run_with_costs(nanoseconds, z, affinities, step, state, updated, scratch)
        z, updated = updated, z
    return z.T[row_indices].astype(np.float64)
