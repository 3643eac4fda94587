"""The method for each value of the ``method`` parameter."""

from numballe._methods.elastic.method import ELASTIC
from numballe._methods.protocol import Method
from numballe._methods.rigid.method import RIGID
from numballe._methods.spectral.method import SPECTRAL_METHODS

METHODS: dict[str, Method] = {**SPECTRAL_METHODS, RIGID.name: RIGID, ELASTIC.name: ELASTIC}
# The methods that each value may resolve to. The first sets the graph's size, and the input is
# checked against the last, which requires least.
CANDIDATE_METHODS: dict[str, tuple[Method, ...]] = {
    **{name: (method,) for name, method in METHODS.items()},
    "auto": (RIGID, ELASTIC),
}
