"""Type aliases for the public signatures."""

from collections.abc import Callable, Mapping
from typing import Any, Literal

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike

MatrixLike = ArrayLike | sp.sparray | sp.spmatrix
SpectralMethodName = Literal["standard", "hessian", "modified", "ltsa"]
NeighborsAlgorithm = Literal["auto", "brute", "kd_tree", "ball_tree", "nndescent"]
Metric = str | Callable[..., float]
MetricParams = Mapping[str, Any] | None
RandomStateLike = int | np.random.RandomState | None
