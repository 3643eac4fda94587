"""Assignment of the assembly tree to threads, and of update matrices to buffer slots."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from numballe._runtime import threads
from numballe._runtime.arrays import Floats, Ints, compute_offsets
from numballe._solvers.direct.fronts import FrontTree

# The base-2 logarithm of the subtrees per thread: enough to balance the load.
SUBTREES_PER_WORKER_LOG2 = 4
# The split depth may be reduced to save memory, but not below this value.
MIN_SPLIT_DEPTH = 2
# Single-thread throughput, and the fixed overhead per front.
FLOPS_PER_NANOSECOND, NANOSECONDS_PER_FRONT = 30, 3000
# A front with this many flops can use BLAS threads, at about this parallel efficiency.
MIN_THREADED_FLOPS, THREADED_EFFICIENCY = 5e8, 0.8
# Kernel calls are kept short, so that Ctrl-C is handled promptly. A large front is therefore split
# into tasks of about TASK_FLOPS, each with enough pivots to keep BLAS efficient.
MAX_CALL_NANOSECONDS = 6e8
TASK_FLOPS = 5e9
MIN_TASK_PIVOTS = 192


@dataclass(frozen=True, eq=False)
class Phase:
    """Worker ``w`` processes ``fronts[bounds[w]:bounds[w + 1]]``; children precede parents.

    If ``uses_blas_threads``, there is one worker, and BLAS parallelizes each large front.
    """

    fronts: Ints
    bounds: Ints
    uses_blas_threads: bool


@dataclass(frozen=True, eq=False)
class Schedule:
    """The phases of a factorization: first whole subtrees, then each tree level above them.

    Subtrees are traversed depth first, so that update matrices stay in cache. Fronts whose update
    matrices have disjoint lifetimes share an index in ``slots``.
    """

    phases: list[Phase]
    slots: Ints

    def compute_update_offsets(self, update_sizes: Ints) -> tuple[Ints, int]:
        """Return the buffer offset of each front's update matrix, and the buffer's total size."""
        slot_sizes = np.zeros(self.slots.max() + 1, np.int64)
        np.maximum.at(slot_sizes, self.slots, update_sizes)
        starts = compute_offsets(slot_sizes)
        return starts[self.slots], int(starts[-1])


def _estimate_front_nanoseconds(tree: FrontTree) -> Floats:
    assembly_nanoseconds = (tree.pivot_counts + tree.border_sizes) ** 2 + NANOSECONDS_PER_FRONT
    return tree.flops / FLOPS_PER_NANOSECOND + assembly_nanoseconds


def generate_kernel_calls(tree: FrontTree, schedule: Schedule) -> Iterator[tuple[Ints, Ints, bool]]:
    """Yield, for each kernel call, the worker bounds, the tasks and ``uses_blas_threads``.

    A task is a front, and the start and the end of the range of pivots to eliminate.
    """
    task_counts = (
        np.minimum(tree.flops // TASK_FLOPS, tree.pivot_counts // MIN_TASK_PIVOTS)
        .astype(int)
        .clip(1)
    )
    costs = _estimate_front_nanoseconds(tree)
    for phase in schedule.phases:
        task_starts = compute_offsets(task_counts[phase.fronts])
        fronts = np.repeat(phase.fronts, task_counts[phase.fronts])
        task_indices = np.arange(task_starts[-1]) - np.repeat(
            task_starts[:-1], task_counts[phase.fronts]
        )
        pivot_counts = tree.pivot_counts[fronts]
        n_front_tasks = task_counts[fronts]
        tasks = np.column_stack(
            [
                fronts,
                task_indices * pivot_counts // n_front_tasks,
                (task_indices + 1) * pivot_counts // n_front_tasks,
            ]
        )
        # A task's cost is proportional to the squared order of the front's trailing submatrix.
        cost_fractions = (pivot_counts + tree.border_sizes[fronts] - tasks[:, 1] + 1.0) ** 2
        cost_fractions /= np.repeat(
            np.add.reduceat(cost_fractions, task_starts[:-1]), task_counts[phase.fronts]
        )
        start_times = np.append(0, np.cumsum(costs[fronts] * cost_fractions))
        bounds = task_starts[phase.bounds]
        task_workers = np.repeat(np.arange(len(bounds) - 1), np.diff(bounds))
        call_indices = (
            start_times[:-1] - start_times[bounds[task_workers]]
        ) // MAX_CALL_NANOSECONDS
        for call_index in np.unique(call_indices):
            selected = np.flatnonzero(call_indices == call_index)
            yield np.searchsorted(selected, bounds), tasks[selected], phase.uses_blas_threads


def build_schedule(tree: FrontTree) -> Schedule:
    """Partition the fronts into phases, and each phase among workers by estimated cost."""
    flops, n_fronts = tree.flops, len(tree.pivot_starts)
    costs = _estimate_front_nanoseconds(tree)
    n_workers = threads.choose_worker_count(float(costs.sum()))
    max_depth = int(tree.depth[-1])
    split_depth = (
        min((n_workers - 1).bit_length() + SUBTREES_PER_WORKER_LOG2, max_depth)
        if n_workers > 1
        else 0
    )

    # Each front above the split needs its own update slot. Keep their total below a factor's size.
    cumulative_update_sizes = np.cumsum(np.bincount(tree.depth, tree.border_sizes**2))
    while (
        split_depth > MIN_SPLIT_DEPTH
        and cumulative_update_sizes[split_depth] > tree.panel_sizes.sum()
    ):
        split_depth -= 1

    saving_per_flop = THREADED_EFFICIENCY * (1 - 1 / n_workers) / FLOPS_PER_NANOSECOND
    blas_savings = np.where(flops > MIN_THREADED_FLOPS, saving_per_flop * flops, 0.0)

    def build_phase(fronts: Ints, allowed_ends: Ints) -> Phase:
        cumulative_costs = np.cumsum(costs[fronts])[allowed_ends]
        ideal_splits = np.arange(1, min(n_workers, len(allowed_ends))) * (
            cumulative_costs[-1] / n_workers
        )
        ends = allowed_ends[np.abs(cumulative_costs[:, None] - ideal_splits).argmin(axis=0)] + 1
        bounds = np.array([0, *ends, len(fronts)])
        if blas_saving := blas_savings[fronts].sum():
            max_worker_cost = np.diff(np.append(0, np.cumsum(costs[fronts]))[bounds]).max()
            if cumulative_costs[-1] - blas_saving < max_worker_cost:
                return Phase(fronts, bounds[[0, -1]], uses_blas_threads=True)
        return Phase(fronts, bounds, uses_blas_threads=False)

    postorder = np.lexsort((-tree.depth, tree.pivot_starts + tree.pivot_counts))
    subtree_fronts = postorder[tree.depth[postorder] >= split_depth]
    phases = [
        build_phase(subtree_fronts, np.flatnonzero(tree.depth[subtree_fronts] == split_depth))
    ]
    for depth in reversed(range(split_depth)):
        level_fronts = np.flatnonzero(tree.depth == depth)
        phases.append(build_phase(level_fronts, np.arange(len(level_fronts))))

    slots = np.arange(n_fronts)
    front_workers = np.repeat(np.arange(len(phases[0].bounds) - 1), np.diff(phases[0].bounds))
    shared_slots = (
        n_fronts
        + 2 * (front_workers * (max_depth + 1) + tree.depth[subtree_fronts])
        + subtree_fronts % 2
    )
    slots[subtree_fronts] = np.where(
        tree.depth[subtree_fronts] > split_depth, shared_slots, subtree_fronts
    )
    return Schedule(phases, slots)
