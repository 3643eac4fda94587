"""The assembly tree of dense frontal matrices (fronts) for an elimination order."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from numballe._runtime.arrays import Floats, Ints, compute_offsets
from numballe._runtime.kernels import inlined_subroutine

NO_CHILD = -1


def count_cholesky_flops(pivot_counts: Ints, border_sizes: Ints) -> Floats:
    return pivot_counts * (
        pivot_counts * (pivot_counts / 3 + border_sizes) + border_sizes * (border_sizes * 1.0)
    )


class FrontArrays(NamedTuple):
    """A ``FrontTree`` in the form that kernels accept, with each panel's offset in a factor."""

    order: Ints
    positions: Ints
    pivot_starts: Ints
    pivot_counts: Ints
    first_child: Ints
    border_starts: Ints
    border: Ints
    parent_indices: Ints
    panel_starts: Ints


@inlined_subroutine
def get_children(fronts: FrontArrays, front: int) -> range:
    child = fronts.first_child[front]
    if child == NO_CHILD:
        return range(child, child)
    return range(child, child + 2)


@inlined_subroutine
def get_border_slice(fronts: FrontArrays, front: int) -> slice:
    """Return the slice of ``border`` and ``parent_indices`` that belongs to ``front``."""
    return slice(fronts.border_starts[front], fronts.border_starts[front + 1])


@dataclass(frozen=True, eq=False)
class FrontTree:
    """A binary tree of fronts, numbered in order of depth from the root.

    Front f eliminates ``pivot_counts[f]`` vertices of ``order``, from ``pivot_starts[f]`` on. Its
    border consists of the later vertices that this elimination updates. From ``border_starts[f]``
    on, ``border`` holds their positions in ``order``, ascending, and ``parent_indices`` their
    indices in the parent front. Its children are ``first_child[f]`` and ``first_child[f] + 1``.
    """

    order: Ints
    positions: Ints
    pivot_starts: Ints
    pivot_counts: Ints
    first_child: Ints
    depth: Ints
    border_starts: Ints
    border: Ints
    parent_indices: Ints

    @property
    def border_sizes(self) -> Ints:
        return np.diff(self.border_starts)

    @property
    def panel_sizes(self) -> Ints:
        """The number of entries in each front's panel of one triangular factor."""
        return self.pivot_counts * (self.pivot_counts + self.border_sizes)

    @property
    def flops(self) -> Floats:
        return count_cholesky_flops(self.pivot_counts, self.border_sizes)

    @cached_property
    def arrays(self) -> FrontArrays:
        tree_arrays = (
            np.ascontiguousarray(getattr(self, name)) for name in FrontArrays._fields[:-1]
        )
        return FrontArrays._make((*tree_arrays, compute_offsets(self.panel_sizes)))
