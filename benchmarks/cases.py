"""The named cases of ``python -m benchmarks``."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import scipy.sparse as sp

from benchmarks import data

METHODS = ("standard", "hessian", "modified", "ltsa")


@dataclass(frozen=True)
class Case:
    """A data set, and the estimator's parameters.

    Only numballe gets ``numballe_parameters``. With ``n_queries``, ``transform`` of that many
    samples is timed instead of ``fit``.
    """

    load_data: Callable
    parameters: dict
    numballe_parameters: dict = field(default_factory=dict)
    n_queries: int = 0
    compare_libraries: bool = True
    compare_nndescent: bool = False


def _create_case(load_data, method="standard", n_neighbors=12, n_components=2, **options):
    return Case(
        load_data,
        {"method": method, "n_neighbors": n_neighbors, "n_components": n_components},
        **options,
    )


CASES = {}
for method in METHODS:
    CASES[f"roll-1k-{method}"] = _create_case(lambda: data.make_roll(1000), method, n_neighbors=10)
    CASES[f"roll-20k-{method}"] = _create_case(lambda: data.make_roll(20_000), method)
    CASES[f"roll-100k-{method}"] = _create_case(lambda: data.make_roll(100_000), method)
    CASES[f"roll-1m-{method}"] = _create_case(
        lambda: data.make_roll(1_000_000), method, compare_libraries=False
    )
    CASES[f"fashion-70k-{method}"] = _create_case(
        lambda: data.load_fashion_mnist(70_000),
        method,
        compare_libraries=False,
        compare_nndescent=method == "standard",
    )
CASES |= {
    "roll-50k-standard": _create_case(lambda: data.make_roll(50_000)),
    "roll-100k-one-thread": _create_case(
        lambda: data.make_roll(100_000), numballe_parameters={"n_jobs": 1}, compare_libraries=False
    ),
    "solid-30k-standard": _create_case(
        lambda: data.make_solid(30_000), n_neighbors=15, n_components=3
    ),
    "solid-30k-ltsa": _create_case(
        lambda: data.make_solid(30_000), "ltsa", n_neighbors=15, n_components=3
    ),
    "fashion-20k-standard": _create_case(lambda: data.load_fashion_mnist(20_000)),
    "fashion-20k-nndescent": _create_case(
        lambda: data.load_fashion_mnist(20_000),
        numballe_parameters={"neighbors_algorithm": "nndescent"},
    ),
    "wide-modified": _create_case(
        lambda: data.rotate_into_dimension(data.make_roll(3000), 50, 0.01),
        "modified",
        n_neighbors=150,
    ),
    "rotated-20k-d2": _create_case(
        lambda: data.rotate_into_dimension(data.make_roll(20_000), 50),
        n_neighbors=20,
        compare_libraries=False,
    ),
    "rotated-20k-d10": _create_case(
        lambda: data.rotate_into_dimension(data.make_roll(20_000), 50),
        n_neighbors=20,
        n_components=10,
        compare_libraries=False,
    ),
    "wide-clusters": _create_case(lambda: data.make_clusters(5000, 1000, 5, 1e-3)),
    "wide-near-duplicates": _create_case(
        lambda: (
            np.vstack(
                [data.make_gaussian(3000, 500)[0], data.make_clusters(3000, 500, 1, 1e-7, 1)[0]]
            ),
            None,
        )
    ),
    "wide-k200": _create_case(lambda: data.make_gaussian(400, 500), n_neighbors=200),
    "wide-k200-csr": _create_case(
        lambda: (sp.csr_array(data.make_gaussian(400, 500)[0]), None), n_neighbors=200
    ),
    "gaussian-4k": _create_case(
        lambda: data.make_gaussian(4000, 5),
        numballe_parameters={"repair": False},
        compare_libraries=False,
    ),
    "gaussian-40k": _create_case(
        lambda: data.make_gaussian(40_000, 5),
        numballe_parameters={"repair": False},
        compare_libraries=False,
    ),
    "transform-100k": _create_case(lambda: data.make_roll(120_000), n_queries=100_000),
    "transform-one": _create_case(lambda: data.make_roll(20_001), n_queries=1),
    "noisy-1m-auto": _create_case(
        lambda: data.make_roll(1_000_000, noise=0.2),
        "ltsa",
        "auto",
        numballe_parameters={"n_landmarks": "auto"},
        compare_libraries=False,
    ),
    "sparse-50k": _create_case(
        lambda: data.make_documents(50_000, 100_000),
        numballe_parameters={"metric": "cosine"},
        compare_libraries=False,
    ),
}
