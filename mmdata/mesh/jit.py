"""Decorators that compile kernels with numba, and the CPU intrinsics that numba lacks."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from llvmlite import ir
from numba.core import types
from numba.extending import intrinsic

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile on first call. Kernels are serial, because numba's thread pools do not survive a fork."""
    try:
        return cast(Function, numba.njit(function, nogil=True, cache=True))
    except RuntimeError:
        # Neither the install nor the user's cache folder is writable, so each process compiles for itself.
        return cast(Function, numba.njit(function, nogil=True))


def inlined(function: Function) -> Function:
    """Compile a helper into the kernels that call it, where constant arguments unroll its loops."""
    options: dict[str, Any] = {"forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(Function, numba.njit(function, **options))


def _count_ones(typing_context: Any, word: Any) -> Any:
    return types.uint64(types.uint64), lambda context, builder, signature, args: builder.ctpop(args[0])


def _trailing_zeros(typing_context: Any, word: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], ir.IntType(1)(0))

    return types.uint64(types.uint64), generate


def _prefetch(typing_context: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        data = context.make_array(array)(context, builder, args[0]).data
        pointer, int32 = ir.IntType(8).as_pointer(), ir.IntType(32)
        function_type = ir.FunctionType(ir.VoidType(), [pointer, int32, int32, int32])
        function = builder.module.declare_intrinsic("llvm.prefetch", [pointer], function_type)
        for_reading, keep_in_every_cache, data_cache = int32(0), int32(3), int32(1)
        address = builder.bitcast(builder.gep(data, [args[1]]), pointer)
        builder.call(function, [address, for_reading, keep_in_every_cache, data_cache])

    return types.void(array, types.uint64), generate


count_ones: Any = intrinsic(_count_ones)
trailing_zeros: Any = intrinsic(_trailing_zeros)
# prefetch(array, index) is only a hint: an index past the end does no harm.
prefetch: Any = intrinsic(_prefetch)
