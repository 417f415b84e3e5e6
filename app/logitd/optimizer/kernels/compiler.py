"""The decorators, argument types and intrinsics that all kernels share."""

import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, cast

import numba
from numba import types
from numba.extending import intrinsic

from logitd.arrays import Floats

SOURCE_CHECKSUM = zlib.crc32(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))))
FAST_MATH = {"reassoc", "contract"}  # sums may be vectorized, and infinity and NaN keep their meaning


def _build_array_type(element_type: Any, dimension_count: int = 1, *, is_output: bool = False) -> Any:
    return types.Array(element_type, dimension_count, "C", readonly=not is_output)


INDEX = types.intp
ADDRESSES = _build_array_type(types.intp)
ADDRESS_MATRIX = _build_array_type(types.intp, 2)
INDICES = _build_array_type(types.int64)
CSR_INDICES = _build_array_type(types.int32)
LABELS = _build_array_type(types.int16)
MASK = _build_array_type(types.boolean)
VECTOR = _build_array_type(types.float64)
MATRIX = _build_array_type(types.float64, 2)
OUTPUT_INDICES = _build_array_type(types.int64, is_output=True)
OUTPUT_VECTOR = _build_array_type(types.float64, is_output=True)
OUTPUT_MATRIX = _build_array_type(types.float64, 2, is_output=True)
OUTPUT_FLOAT32_MATRIX = _build_array_type(types.float32, 2, is_output=True)
CSR = (CSR_INDICES, CSR_INDICES, VECTOR)  # row offsets, column indices and values


def compile_kernel[F: Callable[..., Any]](*signatures: tuple[Any, ...]) -> Callable[[F], F]:
    """Compile a function now for each tuple of argument types. A call with other types fails instead of compiling."""
    compile_function = partial(numba.njit, list(signatures), nogil=True, fastmath=FAST_MATH, error_model="numpy")

    def decorate(function: F) -> F:
        # Numba's cache misses a change to a helper in another file. It names each entry after the function.
        function.__qualname__ += f"_{SOURCE_CHECKSUM:x}"
        try:
            return cast(F, compile_function(cache=True)(function))
        except RuntimeError, OSError:  # no cache directory is writable, or its disk is full
            return cast(F, compile_function(cache=False)(function))

    return decorate


def compile_helper[F: Callable[..., Any]](function: F) -> F:
    """Compile a function into the kernels that call it."""
    return cast(F, numba.njit(function, fastmath=FAST_MATH, error_model="numpy"))


def compile_scalar_helper[F: Callable[..., Any]](function: F) -> F:
    """Inline a function into the loops that call it, and keep its order of operations."""
    return cast(F, numba.njit(function, fastmath={"contract"}, error_model="numpy", forceinline=True))


def _type_pointer_cast(_: Any, address: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(signature.return_type))

    return types.CPointer(types.float64)(address), generate_code


_view_memory: Any = numba.carray  # type: ignore[attr-defined]
_cast_to_pointer: Any = intrinsic(_type_pointer_cast)


@compile_scalar_helper
def view_column(address: int, start: int, row_count: int) -> Floats:
    """Return `row_count` values from row `start` of the contiguous float64 column at `address`."""
    column: Floats = _view_memory(_cast_to_pointer(address + 8 * start), row_count)
    return column
