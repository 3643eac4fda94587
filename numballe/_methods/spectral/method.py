"""The fit of a spectral method: a well-posed solution, and fallbacks if that is suspect."""

from dataclasses import dataclass, replace

from numballe._config import FitConfig, Hyperparameters, get_neighbor_grid
from numballe._graph.analysis import GraphAnalysis
from numballe._graph.partition import ComponentPartition, partition_graph
from numballe._methods.normalization import scale_to_unit_norm
from numballe._methods.result import EmbeddingResult
from numballe._methods.spectral.fallbacks import propose_fallbacks
from numballe._methods.spectral.hessian import HESSIAN
from numballe._methods.spectral.local_model import LocalModel
from numballe._methods.spectral.ltsa import LTSA
from numballe._methods.spectral.modified import MODIFIED
from numballe._methods.spectral.standard import STANDARD
from numballe._methods.spectral.trials import Trial, TrialRunner
from numballe._patches.interpolation import ReferencePoints, compute_reference_weights
from numballe._quality.equivalence import is_affine_image, is_continuous_image
from numballe._quality.report import UNDETERMINED_FLAGS, QualityFlag
from numballe._rows.base import Rows
from numballe._runtime.arrays import Floats, Ints
from numballe._runtime.errors import ConvergenceError
from numballe._runtime.progress import logger

# A trial replaces the best one if it gains SCORE_NOISE + MIN_RELATIVE_GAIN * (1 - best score).
SCORE_NOISE, MIN_RELATIVE_GAIN = 0.01, 0.04
# Even an exact embedding scores no more than this, so no trial runs that would have to.
MAX_SCORE = 0.985


def _is_admissible(trial: Trial, best: Trial) -> bool:
    """Reject a trial that loses a direction, because the score hardly depends on a short one."""
    n_lost, n_lost_before = (len(each.record.quality.dependent_axes) for each in (trial, best))
    has_no_directions = best.flags & {QualityFlag.HIGH_DIRICHLET_ENERGY, QualityFlag.LOCALIZED}
    keeps_directions = n_lost <= n_lost_before or bool(has_no_directions)
    return keeps_directions and not trial.flags & UNDETERMINED_FLAGS


@dataclass(eq=False)
class SpectralMethod:
    model: LocalModel
    name: str
    has_isotropic_axes: bool = False
    has_warm_start: bool = False
    needs_patch_distances: bool = True
    # Up to here the method's own solution, which is scikit-learn's, may still be right.
    max_noise_level: float = 80.0

    def get_min_neighbors(self, n_components: int) -> int:
        return self.model.get_min_neighbors(n_components)

    def resolve_n_neighbors(self, config: FitConfig) -> int:
        if isinstance(config.n_neighbors, str):
            return get_neighbor_grid(config.min_neighbors, config.n_components)[1]
        return config.n_neighbors

    def partition(
        self, analysis: GraphAnalysis, params: Hyperparameters, config: FitConfig
    ) -> ComponentPartition:
        return partition_graph(analysis, params, config)

    def embed(
        self, analysis: GraphAnalysis, params: Hyperparameters, config: FitConfig, is_minor: bool
    ) -> EmbeddingResult:
        runner = TrialRunner(self, self.model, analysis, config, is_minor)
        runner.best = runner.run_until_well_posed(params)
        for proposal in () if is_minor else propose_fallbacks(runner):
            score = runner.score_trial(runner.best)
            required_score = score + SCORE_NOISE + MIN_RELATIVE_GAIN * (1 - score)
            if required_score > MAX_SCORE:
                break
            try:
                trial = runner.run_until_well_posed(proposal)
            except (ConvergenceError, MemoryError) as error:  # The best trial remains valid.
                logger.info("The repair '%s' failed: %s", proposal.repair, error)
                continue
            if runner.score_trial(trial) > required_score and _is_admissible(trial, runner.best):
                runner.best = trial
        runner.best.record.is_kept = True
        return replace(runner.best.result, trials=tuple(runner.records))

    def is_equivalent(self, coordinates: Floats, reference: Floats) -> bool:
        if self.model.recovers_affine_image:
            return is_affine_image(coordinates, reference)
        return is_continuous_image(coordinates, reference)

    def normalize_embedding(
        self, embedding: Floats, references: Floats, input_exponent: int
    ) -> int:
        scale_to_unit_norm(embedding, references)
        return 0

    def compute_interpolation_weights(
        self, references: ReferencePoints, queries: Rows
    ) -> tuple[Ints, Floats]:
        return compute_reference_weights(references, queries)

    def select_jacobian_neighbors(self, references: ReferencePoints, queries: Rows) -> Ints:
        return compute_reference_weights(references, queries)[0]


SPECTRAL_METHODS = {
    model.name: SpectralMethod(model, model.name) for model in (STANDARD, HESSIAN, MODIFIED, LTSA)
}
