"""The metrics that scikit-learn and pynndescent share, and the properties of each."""

from dataclasses import dataclass
from typing import Literal, NamedTuple


class OverlapBound(NamedTuple):
    """A lower bound on a distance, from the features that are nonzero in both samples.

    With s = Σ|x| + Σ|y| and L = s - 2 Σ min(|x|, |y|), the bound is
    L / (constant + per_feature * n_features + per_sum * s + per_difference * L).
    If ``uses_support``, every nonzero value counts as one.
    """

    constant: float = 0.0
    per_feature: float = 0.0
    per_sum: float = 0.0
    per_difference: float = 0.0
    uses_support: bool = True


@dataclass(frozen=True)
class MetricDefinition:
    """What the preprocessor, the search and the model need to know about a metric.

    Attributes
    ----------
    function_name : its float64 implementation in ``pynndescent.distances``
    parameters : the keys that ``metric_params`` may have
    power : the distance is the function's value to this power
    is_boolean : only whether a value is nonzero matters
    skips_zeros : features that are zero in both samples need not be passed to the function
    is_feature_mean : the function divides by the number of features that it is passed
    bit_metric : pynndescent's metric on packed bits, which ranks binary samples in the same order
    tree : the scikit-learn tree that searches it exactly
    averaging : how samples are averaged, or None if a mean of samples is not a valid sample
    is_locally_euclidean : the distances in a small patch are those of points in Euclidean space
    """

    function_name: str
    parameters: tuple[str, ...] = ()
    power: int = 1
    is_boolean: bool = False
    skips_zeros: bool = False
    is_feature_mean: bool = False
    overlap_bound: OverlapBound | None = None
    bit_metric: str | None = None
    tree: Literal["kd_tree", "ball_tree"] | None = None
    averaging: Literal["linear", "spherical", "observed"] | None = None
    is_locally_euclidean: bool = False


def _define_set_metric(function_name: str, bound: OverlapBound) -> MetricDefinition:
    """Define an increasing function of the Jaccard distance."""
    return MetricDefinition(
        function_name,
        is_boolean=True,
        skips_zeros=True,
        overlap_bound=bound,
        bit_metric="bit_jaccard",
    )


def _define_mismatch_rate(function_name: str, is_boolean: bool) -> MetricDefinition:
    return MetricDefinition(
        function_name,
        is_boolean=is_boolean,
        skips_zeros=True,
        is_feature_mean=True,
        overlap_bound=OverlapBound(per_feature=1.0),
        bit_metric="bit_hamming",
    )


METRIC_DEFINITIONS = {
    "manhattan": MetricDefinition(
        "manhattan",
        skips_zeros=True,
        overlap_bound=OverlapBound(constant=1.0, uses_support=False),
        tree="kd_tree",
        averaging="linear",
    ),
    "chebyshev": MetricDefinition(
        "chebyshev", skips_zeros=True, tree="kd_tree", averaging="linear"
    ),
    "minkowski": MetricDefinition(
        "minkowski", ("p",), skips_zeros=True, tree="kd_tree", averaging="linear"
    ),
    "wminkowski": MetricDefinition(
        "weighted_minkowski", ("w", "p"), tree="ball_tree", averaging="linear"
    ),
    # pynndescent's own "sqeuclidean" sums in float32.
    "sqeuclidean": MetricDefinition(
        "minkowski", power=2, skips_zeros=True, tree="kd_tree", averaging="linear"
    ),
    "seuclidean": MetricDefinition(
        "standardised_euclidean",
        ("V",),
        tree="ball_tree",
        averaging="linear",
        is_locally_euclidean=True,
    ),
    "mahalanobis": MetricDefinition(
        "mahalanobis", ("VI",), tree="ball_tree", averaging="linear", is_locally_euclidean=True
    ),
    "braycurtis": MetricDefinition(
        "bray_curtis",
        skips_zeros=True,
        overlap_bound=OverlapBound(per_sum=1.0, uses_support=False),
        averaging="linear",
    ),
    "canberra": MetricDefinition(
        "canberra", skips_zeros=True, overlap_bound=OverlapBound(constant=1.0), averaging="linear"
    ),
    "haversine": MetricDefinition(
        "haversine", tree="ball_tree", averaging="spherical", is_locally_euclidean=True
    ),
    "nan_euclidean": MetricDefinition(
        "nan_euclidean", averaging="observed", is_locally_euclidean=True
    ),
    "hamming": _define_mismatch_rate("hamming", is_boolean=False),
    "matching": _define_mismatch_rate("matching", is_boolean=True),
    "jaccard": _define_set_metric("jaccard", OverlapBound(per_sum=0.5, per_difference=0.5)),
    "dice": _define_set_metric("dice", OverlapBound(per_sum=1.0)),
    "sokalsneath": _define_set_metric(
        "sokal_sneath", OverlapBound(per_sum=0.25, per_difference=0.75)
    ),
    "rogerstanimoto": MetricDefinition(
        "rogers_tanimoto", is_boolean=True, bit_metric="bit_hamming"
    ),
    "russellrao": MetricDefinition("russellrao", is_boolean=True),
    "yule": MetricDefinition("yule", is_boolean=True),
}
# Like precomputed distances, those of the caller's own function are taken as they are.
CALLABLE_DEFINITION = MetricDefinition("", is_locally_euclidean=True)

METRIC_ALIASES = {
    "l2": "euclidean",
    **dict.fromkeys(("l1", "cityblock", "taxicab"), "manhattan"),
    **dict.fromkeys(("infinity", "linf", "linfty", "linfinity"), "chebyshev"),
    "p": "minkowski",
    "weighted_minkowski": "wminkowski",
    "standardised_euclidean": "seuclidean",
    "sokalmichener": "rogerstanimoto",
}
