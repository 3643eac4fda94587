"""What the pipeline and a fitted model require of an embedding method."""

from typing import Protocol

from numballe._config import FitConfig, Hyperparameters
from numballe._graph.analysis import GraphAnalysis
from numballe._graph.partition import ComponentPartition
from numballe._methods.result import EmbeddingResult
from numballe._patches.interpolation import ReferencePoints
from numballe._rows.base import Rows
from numballe._runtime.arrays import Floats, Ints


class Method(Protocol):
    """An embedding method.

    Attributes
    ----------
    name : the value of the ``method`` parameter
    has_isotropic_axes : the components share a unit, so that none may be scaled alone
    has_warm_start : ``embed`` starts from ``config.init``, and the result takes its scale
    needs_patch_distances : a fit uses the distances among a sample's neighbours
    max_noise_level : above this ``Geometry.noise_level``, landmarks are embedded instead
    """

    name: str
    has_isotropic_axes: bool
    has_warm_start: bool
    needs_patch_distances: bool
    max_noise_level: float

    def get_min_neighbors(self, n_components: int) -> int:
        """Return the least ``n_neighbors`` with which the method is defined."""

    def resolve_n_neighbors(self, config: FitConfig) -> int:
        """Return the number of neighbours for which ``config.n_neighbors`` stands."""

    def partition(
        self, analysis: GraphAnalysis, params: Hyperparameters, config: FitConfig
    ) -> ComponentPartition:
        """Divide the graph into the components that ``embed`` takes."""

    def embed(
        self, analysis: GraphAnalysis, params: Hyperparameters, config: FitConfig, is_minor: bool
    ) -> EmbeddingResult:
        """Embed one component. The quality of a minor one need not be assessed."""

    def is_equivalent(self, coordinates: Floats, reference: Floats) -> bool:
        """Test whether two embeddings agree in what the method determines."""

    def normalize_embedding(
        self, embedding: Floats, references: Floats, input_exponent: int
    ) -> int:
        """Bring ``embedding`` to its normal form in place, and transform ``references`` alike.

        The input was scaled by ``2**input_exponent``. Returns the exponent for the output.
        """

    def compute_interpolation_weights(
        self, references: ReferencePoints, queries: Rows
    ) -> tuple[Ints, Floats]:
        """Return each query's reference points, nearest first, and its weights on them."""

    def select_jacobian_neighbors(self, references: ReferencePoints, queries: Rows) -> Ints:
        """Return the reference points over which the embedding is smooth around each query."""
