"""The check of an embedding of noisy samples against that of their landmarks.

In mild noise the samples' own embedding may be right, and is then scikit-learn's. The score cannot
see its bias, so the two embeddings are compared directly.
"""

from collections.abc import Iterator
from dataclasses import replace

from numballe._methods.extension import extend_embedding
from numballe._methods.protocol import Method
from numballe._methods.result import EmbeddingResult
from numballe._preprocessing.scale import SUBSAMPLE_SIZE, DenoisedScales, Scale
from numballe._quality.report import QualityFlag
from numballe._runtime.arrays import sample_indices


def is_folded(result: EmbeddingResult) -> bool:
    return QualityFlag.FALSE_NEIGHBORS in result.quality.flags


def may_be_biased_by_noise(result: EmbeddingResult, scale: Scale) -> bool:
    if QualityFlag.NOISE_DOMINATED in result.quality.flags:
        return True
    # Landmarks remove noise and scattered outliers, and do nothing for a clean manifold.
    geometry, has_outliers = scale.analysis.geometry, bool(scale.analysis.is_outlier.any())
    return (
        is_folded(result)
        and geometry.is_low_dimensional
        and (geometry.is_noisy or has_outliers or geometry.flattens_with_scale)
    )


def iterate_reference_scales(
    result: EmbeddingResult, scale: Scale, denoised: DenoisedScales
) -> Iterator[Scale]:
    """Yield the selected scale unless ``result`` is at it, and then the fallbacks.

    The caller stops at the first whose embedding is not folded. The geometry has not confirmed
    the fallbacks, so they follow only a folded embedding.
    """
    if denoised.selected and denoised.selected is not scale:
        yield denoised.selected
        yield from denoised.iterate_fallbacks()
    elif is_folded(result):
        yield from denoised.iterate_fallbacks()


def _agrees_with_reference(
    method: Method,
    result: EmbeddingResult,
    scale: Scale,
    reference: EmbeddingResult,
    reference_scale: Scale,
) -> bool:
    rows = scale.analysis.graph.rows
    indices = sample_indices(len(rows), SUBSAMPLE_SIZE)
    extended = extend_embedding(
        method, reference, reference_scale.analysis.graph, rows.take(indices)
    )
    return method.is_equivalent(result.coordinates[indices], extended.coordinates)


def select_verified_result(
    method: Method,
    result: EmbeddingResult,
    scale: Scale,
    reference: EmbeddingResult,
    reference_scale: Scale,
) -> tuple[EmbeddingResult, Scale]:
    """Keep ``result`` if ``reference`` agrees with it or is folded, and otherwise take that."""
    is_kept = is_folded(reference) or _agrees_with_reference(
        method, result, scale, reference, reference_scale
    )
    for record in (reference if is_kept else result).trials:
        record.is_kept = False
    trials = result.trials + reference.trials
    if is_kept and not is_folded(reference):
        result = replace(result, quality=result.quality.remove_flag(QualityFlag.NOISE_DOMINATED))
    if is_kept:
        return replace(result, trials=trials), scale
    return replace(reference, trials=trials), reference_scale
