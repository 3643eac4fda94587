"""The ways in which an embedding can fail, and the record of those that were found."""

from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Self

from numballe._graph.geometry import Geometry


class QualityFlag(StrEnum):
    """The values are the released strings of ``diagnostics_.trials[i]["faults"]``."""

    # Degeneracies leave a method without a usable solution. They are removed without a score.
    DISCONNECTED = "disconnected"
    MULTIPLE_SINKS = "closed groups"
    UNCONSTRAINED_SAMPLES = "free rows"
    EXCESS_NULL_SPACE = "null space"
    SEPARATE_CLUSTERS = "hidden group"
    REGULARIZATION_BIAS = "bent"
    NOT_CONVERGED = "stalled"
    PREDICTED_ILL_CONDITIONING = "noise ahead"

    # The others suggest that a solution is wrong. Only a better solution confirms it.
    OUTLIERS = "contaminated"
    HIGH_DIRICHLET_ENERGY = "rough"
    LOCALIZED = "localised"
    FALSE_NEIGHBORS = "collapsed"
    NOISE_DOMINATED = "buried"


# With these, the eigenvectors are an arbitrary basis of a larger null space.
UNDETERMINED_FLAGS = frozenset(
    {
        QualityFlag.DISCONNECTED,
        QualityFlag.MULTIPLE_SINKS,
        QualityFlag.UNCONSTRAINED_SAMPLES,
        QualityFlag.EXCESS_NULL_SPACE,
    }
)


@dataclass(frozen=True)
class QualityReport:
    """The result of the checks on one graph and its embedding.

    Attributes
    ----------
    findings : for each flag that is set, a clause that gives the measurement
    false_neighbor_fraction : samples whose nearest neighbour in the embedding is distant in X
    dependent_axes : components that are functions of earlier ones, although X has more dimensions
    geometry : that of the assessed samples, if the embedding was assessed
    """

    findings: dict[QualityFlag, str] = field(default_factory=dict)
    false_neighbor_fraction: float = 0.0
    dependent_axes: tuple[int, ...] = ()
    geometry: Geometry | None = None

    @property
    def flags(self) -> frozenset[QualityFlag]:
        return frozenset(self.findings)

    def add_findings(self, findings: dict[QualityFlag, str]) -> Self:
        return replace(self, findings=self.findings | findings)

    def remove_flag(self, flag: QualityFlag) -> Self:
        findings = {other: text for other, text in self.findings.items() if other != flag}
        return replace(self, findings=findings)

    def format_flags(self) -> str:
        return ", ".join(flag for flag in QualityFlag if flag in self.findings)
