"""What distinguishes one spectral method from another: its model of a neighbourhood."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from numballe._rows.base import Rows
from numballe._runtime.arrays import Ints


@dataclass(frozen=True)
class LocalModelOptions:
    """``constrain_all_rows`` departs from the definition, by adding each sample to its patch."""

    n_components: int
    reg: float
    modified_tol: float
    constrain_all_rows: bool = False


class FittedPatches(Protocol):
    """The local models of all samples' neighbourhoods."""

    def assemble_matrix(self) -> Any:
        """Return the alignment matrix M, or its factor A, as a CSR array."""


@dataclass(frozen=True)
class LocalModel:
    """A kind of local model, and the properties of its alignment matrix M.

    Attributes
    ----------
    name : the value of the ``method`` parameter
    fit_patches : takes the samples, their (n, k) neighbours and the options
    get_min_neighbors : takes ``n_components``; with fewer neighbours, M is zero
    is_factored : the models assemble into A, and M is AᵀA
    uses_reg : the models depend on ``reg``
    constrains_center : a sample's model constrains that sample, and not only its neighbours
    min_components : with fewer components, M has spurious null vectors
    recovers_affine_image : a flat manifold is embedded as an affine image of its coordinates
    harmless_noise_level : above this ``Geometry.noise_level``, it may lose the shortest axis
    """

    name: str
    fit_patches: Callable[[Rows, Ints, LocalModelOptions], FittedPatches]
    get_min_neighbors: Callable[[int], int]
    is_factored: bool = False
    uses_reg: bool = False
    constrains_center: bool = False
    min_components: int = 1
    recovers_affine_image: bool = True
    harmless_noise_level: float = 1.0
