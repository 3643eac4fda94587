"""C entry points for kernels: ``entry_point(worker, start, stop, argument_address)``.

All entry points have this signature, so any thread can run any kernel without the interpreter, and
the dispatch loops are compiled once instead of once per kernel.
"""

from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from numballe._runtime.arrays import Ints
from numballe._runtime.fingerprint import compute_fingerprint
from numballe._runtime.kernels import compile_c_function, serial_kernel

# An array argument occupies up to 11 words of 64 bits.
ARGUMENT_BUFFER_WORDS = 1024
_ENTRY_POINT_SIGNATURE = types.int64(*[types.int64] * 4)


def _hash_types(argument_types: Any) -> int:
    return int(compute_fingerprint(*map(str, argument_types))[:15], 16)


@intrinsic
def _store_arguments(typing_context: Any, argument_buffer: Any, arguments: Any) -> Any:
    """Copy the tuple ``arguments`` into ``argument_buffer``, and return its type hash."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        assert context.get_abi_sizeof(values[1].type) <= 8 * ARGUMENT_BUFFER_WORDS
        pointer = context.make_array(argument_buffer)(context, builder, values[0]).data
        builder.store(values[1], builder.bitcast(pointer, values[1].type.as_pointer()))
        return context.get_constant(types.int64, _hash_types(arguments))

    return types.int64(argument_buffer, arguments), generate_code


@intrinsic
def load_arguments(typing_context: Any, address: Any, tuple_type: Any) -> Any:
    """Load a tuple of type ``tuple_type`` from ``address``."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        llvm_type = context.get_value_type(tuple_type.instance_type)
        return builder.load(builder.inttoptr(values[0], llvm_type.as_pointer()))

    return tuple_type.instance_type(types.int64, tuple_type), generate_code


@intrinsic
def call_entry_point(
    typing_context: Any, address: Any, worker: Any, start: Any, stop: Any, arguments: Any
) -> Any:
    """Call the entry point at ``address``. Return 1 on success, or 0 if the kernel raised."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        prototype = ir.FunctionType(ir.IntType(64), [ir.IntType(64)] * 4)
        return builder.call(builder.inttoptr(values[0], prototype.as_pointer()), values[1:])

    return types.int64(types.int64, *_ENTRY_POINT_SIGNATURE.args), generate_code


@intrinsic
def call_with_integer(typing_context: Any, address: Any, value: Any) -> Any:
    """Call the C function ``void f(int)`` at ``address``."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        prototype = ir.FunctionType(ir.VoidType(), [values[1].type])
        builder.call(builder.inttoptr(values[0], prototype.as_pointer()), values[1:])
        return context.get_dummy_value()

    return types.none(types.int64, types.intc), generate_code


@serial_kernel
def pack_arguments(argument_buffer: Ints, *arguments: Any) -> int:
    return _store_arguments(argument_buffer, arguments)


class KernelEntryPoints:
    """The entry points of one kernel, one for each combination of argument types."""

    def __init__(self, kernel: Any) -> None:
        self._kernel = kernel
        self._entry_points_by_hash: dict[int, Any] = {}

    def prepare_call(self, argument_buffer: Ints, arguments: tuple[Any, ...]) -> int:
        """Copy ``arguments`` into ``argument_buffer``, and return the entry point's address.

        The buffer owns no references, so the caller must keep the arrays alive.
        """
        type_hash = pack_arguments(argument_buffer, *arguments)
        if type_hash not in self._entry_points_by_hash:
            kernel = self._kernel
            argument_types = numba.typeof(arguments)

            def run_kernel(worker: int, start: int, stop: int, address: int) -> int:
                kernel(worker, start, stop, *load_arguments(address, argument_types))
                return 1

            entry_point = compile_c_function(run_kernel, _ENTRY_POINT_SIGNATURE)
            self._entry_points_by_hash[_hash_types(argument_types)] = entry_point
        return self._entry_points_by_hash[type_hash].address
