"""A fit's warning, attributed to the line of the caller's program that started the fit."""

import os
import warnings

import joblib
import sklearn

from numballe._model.diagnostics import EmbeddingWarning

# scikit-learn wraps fit_transform, and its pipelines call it through joblib.
_LIBRARY_DIRECTORIES = tuple(
    os.path.dirname(path) + os.sep
    for path in (os.path.dirname(__file__), sklearn.__file__, joblib.__file__)
)


def warn_at_call_site(text: str) -> None:
    warnings.warn(text, EmbeddingWarning, skip_file_prefixes=_LIBRARY_DIRECTORIES)
