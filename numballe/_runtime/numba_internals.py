"""Access to Numba's private API: its cache, compiler options, compiler lock and target.

setup.cfg caps Numba's version for these, and for the helpers of its code generator
(``numba.core.cgutils`` and the target context) that the intrinsics in this package call.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from numba import config, types
from numba.core import codegen, dispatcher
from numba.core.ccallback import CFunc
from numba.core.compiler import CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.core.serialize import dumps
from numba.misc.appdirs import user_cache_dir
from numba.np.ufunc import ufuncbuilder

# Options of njit.
NO_REFERENCE_COUNTS = {"_nrt": False}
NO_PYTHON_WRAPPER = {"no_cpython_wrapper": True}
NO_C_WRAPPER = {"no_cfunc_wrapper": True}

# Declares a C function of the running process by its name, which leaves the caller cacheable.
declare_external_function = types.ExternalFunction

compiler_lock = global_compiler_lock


def get_user_cache_directory() -> str:
    return user_cache_dir("numba", appauthor=False)


def set_cache(compiled_function: Any, cache: Any) -> None:
    compiled_function._cache = cache


@contextlib.contextmanager
def override_cache_factory(create_cache: Callable[[Any], Any]) -> Iterator[None]:
    """Use ``create_cache(function)`` as the cache of each function that has ``cache=True``."""
    with contextlib.ExitStack() as stack:
        for namespace in (vars(dispatcher), vars(ufuncbuilder)):
            stack.callback(namespace.update, FunctionCache=namespace["FunctionCache"])
            namespace.update(FunctionCache=create_cache)
        yield


def compile_cached_cfunc(function: Any, signature: Any, options: dict[str, Any], cache: Any) -> Any:
    """Compile ``function`` as ``numba.cfunc`` does, but with ``cache``."""
    c_function = CFunc(function, (signature.args, signature.return_type), {}, options)
    set_cache(c_function, cache)
    c_function.compile()
    return c_function


def get_target_description(context: Any) -> tuple[str, ...]:
    """Return the target triple, CPU name and CPU features that code is compiled for."""
    return context.codegen().magic_tuple()


def get_target_features() -> list[str]:
    """Return the CPU features that Numba compiles for, such as "+avx2"."""
    configured_features = config.CPU_FEATURES
    return (
        codegen.get_host_cpu_features() if configured_features is None else configured_features
    ).split(",")


def serialize_compile_result(compile_result: Any) -> bytes | None:
    """Pickle ``compile_result``, or return None if it embeds process-specific addresses."""
    return None if compile_result.library.has_dynamic_globals else dumps(compile_result._reduce())


def rebuild_compile_result(context: Any, state: tuple[Any, ...]) -> Any:
    context.refresh()
    return CompileResult._rebuild(context, *state)
