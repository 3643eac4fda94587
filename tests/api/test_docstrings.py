"""Every public call documents its parameters."""

import inspect
import re

import pytest

import numballe
from numballe import LinearLocalEmbedding, LocallyLinearEmbedding
from numballe._model.nbrs import Neighbors

PUBLIC_METHODS = [
    member
    for owner in (LocallyLinearEmbedding, LinearLocalEmbedding, Neighbors, numballe.FeatureDisplay)
    for name, member in inspect.getmembers(owner, inspect.isroutine)
    if name in vars(owner) and not name.startswith(("_", "set_"))
]


@pytest.mark.parametrize(
    "call",
    [LocallyLinearEmbedding, LinearLocalEmbedding, numballe.embedding_score, *PUBLIC_METHODS],
    ids=lambda call: call.__qualname__,
)
def test_docstring_names_every_parameter(call):
    text = inspect.getdoc(call)
    if "\n" not in text:  # a single line may refer to another call's parameters
        assert re.search(r":meth:`[\w.]*fit`", text)
        return
    described = re.findall(r"^\w[\w, ]*", text.partition("Parameters\n")[2], re.M)
    names = set(inspect.signature(call).parameters) - {"self", "options"}
    assert names <= set(re.findall(r"\w+", " ".join(described)))
