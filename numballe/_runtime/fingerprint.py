"""A digest of everything that determines a kernel's machine code.

It is computed from the bytecode in memory. Timestamps, paths, comments and line numbers therefore
do not affect it, sources need not be on disk, and an edit after the import cannot corrupt the key.
"""

import hashlib
import sys
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

import llvmlite
import numba
import numpy as np

# Functions from these libraries are identified by name and version, not by bytecode.
_VERSIONED_LIBRARIES = {*sys.stdlib_module_names, "llvmlite", "numba", "numpy", "scipy"}
_VERSIONS = (sys.implementation.cache_tag, llvmlite.__version__, numba.__version__, np.__version__)


def compute_fingerprint(*values: Any) -> str:
    """Hash constants, Numba types and functions, including their transitive dependencies."""
    tokens = _serialize_value((_VERSIONS, values), set())
    return hashlib.sha256("\0".join(tokens).encode()).hexdigest()[:32]


def _is_versioned_library(module_name: str | None) -> bool:
    return (module_name or "").partition(".")[0] in _VERSIONED_LIBRARIES


def _collect_names(code: CodeType) -> list[str]:
    nested_names = [
        name
        for constant in code.co_consts
        if isinstance(constant, CodeType)
        for name in _collect_names(constant)
    ]
    return [*code.co_names, *nested_names]


def _resolve_names(namespace: dict[str, Any], names: list[str]) -> Iterator[tuple[str, Any]]:
    """Yield each global that ``names`` may refer to, including attributes of global modules."""
    for name in filter(namespace.__contains__, names):
        value = namespace[name]
        yield name, value
        if isinstance(value, ModuleType) and not _is_versioned_library(value.__name__):
            attribute_names = [candidate for candidate in names if candidate != name]
            yield from _resolve_names(vars(value), attribute_names)


def _serialize_value(value: Any, visited: set[FunctionType]) -> Iterator[str]:
    yield type(value).__name__
    for part in _decompose_value(value, visited):
        yield from (part,) if type(part) is str else _serialize_value(part, visited)
    yield ")"


def _decompose_value(value: Any, visited: set[FunctionType]) -> list[Any]:
    if isinstance(value, tuple | list):
        return [*getattr(value, "_fields", ()), *value]
    if isinstance(value, dict):
        return sorted(value.items(), key=lambda item: repr(item[0]))
    if isinstance(value, set | frozenset):
        return sorted(map(repr, value))
    if isinstance(value, np.ndarray):
        return [value.dtype, value.shape, value.tobytes().hex()]
    if isinstance(value, numba.types.BaseTuple):  # its name omits a named tuple's fields
        return [getattr(value, "instance_class", None), *value]
    if isinstance(value, type):
        fields = getattr(value, "_fields", ()), getattr(value, "_field_defaults", {})
        return [value.__module__, value.__qualname__, *fields]
    if isinstance(value, CodeType):
        argument_names = value.co_varnames[: value.co_argcount]
        return [value.co_code.hex(), value.co_consts, value.co_names, argument_names]
    if isinstance(value, ModuleType):
        return [value.__name__]
    if (
        callable(value)
        and hasattr(value, "__name__")
        and _is_versioned_library(_get_module_name(value))
    ):
        return [value.__name__]
    if hasattr(value, "__wrapped__"):  # compiled functions and intrinsics
        return [value.__wrapped__, getattr(value, "targetoptions", None)]
    if isinstance(value, FunctionType):
        if value in visited:
            return [value.__name__]
        visited.add(value)
        closure_values = [cell.cell_contents for cell in value.__closure__ or ()]
        referenced_globals = _resolve_names(value.__globals__, _collect_names(value.__code__))
        return [
            value.__name__,
            value.__code__,
            value.__defaults__,
            closure_values,
            *referenced_globals,
        ]
    return [repr(value) if isinstance(value, str) else str(value)]


def _get_module_name(function: Any) -> str | None:
    return getattr(function, "__module__", type(function).__module__)
