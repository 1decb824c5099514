"""A vector of float64 or float32 values as a Numba type.

Numba vectorises a loop with a start-up cost that dominates the short loops of EM, and never keeps
a vector in registers from one loop to the next. With these operations a kernel is written like the
scalar algorithm, with each variable holding `LANES` rows. LLVM maps a vector to the registers that
the processor has. No operation checks bounds: callers must pad their arrays.
"""

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from softcount.runtime.intrinsics import get_element_pointer


def get_register_layout(triple: str, features: str) -> tuple[int, int]:
    """Return the float64 width and the number of the vector registers of an LLVM target."""
    if triple.startswith(("aarch64", "arm64")):
        return 2, 32
    enabled = features.split(",")
    return (8, 32) if "+avx512f" in enabled else (4 if "+avx" in enabled else 2, 16)


# Numba keys its disk cache on the same tuple, so kernels can use these values as constants.
_TRIPLE, _, _FEATURES = cpu_target.target_context.codegen().magic_tuple()
REGISTER_WIDTH, REGISTER_COUNT = get_register_layout(_TRIPLE, _FEATURES)

LANES = 32
"""Rows or sequences handled together: enough independent registers to hide their latency."""

BLOCK = 8
"""Components handled together, where one row is handled at a time."""

GROUP = 4
"""Rows of a matrix product whose sums stay in registers together."""

STRIP = REGISTER_WIDTH * REGISTER_COUNT // (2 * GROUP)
"""Lanes of which `GROUP` vectors fill half of the registers. It divides `LANES`."""


class Vector(types.Type):
    """The Numba type of `width` values of `dtype`. The operands of an operation have one type."""

    def __init__(self, width: int, dtype: Any = types.float64) -> None:
        self.width, self.dtype = width, dtype
        super().__init__(name=f"Vector{width}x{dtype}")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.width))


def _get_vector_pointer(
    context: Any, builder: Any, signature: Any, args: Any, vector: Vector
) -> Any:
    pointer = get_element_pointer(context, builder, signature, args)
    return builder.bitcast(pointer, context.get_value_type(vector).as_pointer())


def _broadcast_scalar(
    context: Any, builder: Any, value: Any, value_type: Any, vector: Vector
) -> Any:
    if isinstance(value_type, Vector):
        return value
    empty = ir.Constant(context.get_value_type(vector), ir.Undefined)
    scalar = context.cast(builder, value, value_type, vector.dtype)
    seed = builder.insert_element(empty, scalar, ir.IntType(32)(0))
    zero_indices = ir.Constant(ir.VectorType(ir.IntType(32), vector.width), None)
    return builder.shuffle_vector(seed, empty, zero_indices)


def _is_contiguous_float64(array: Any) -> bool:
    return array.layout == "C" and array.dtype == types.float64


def _get_bit_layout(vector_type: Any) -> tuple[Any, int, int]:
    """Return the integer type of an LLVM vector's bits, its mantissa length and exponent bias."""
    size, length, bias = (64, 52, 1023) if vector_type.element == ir.DoubleType() else (32, 23, 127)
    return ir.VectorType(ir.IntType(size), vector_type.count), length, bias


@intrinsic(prefer_literal=True)
def get_width(_: Any, array: Any, float64_width: Any) -> Any:
    """The constant number of values of `array` that have the size of `float64_width` float64."""
    width = float64_width.literal_value * 64 // array.dtype.bitwidth
    signature = types.IntegerLiteral(width)(array, float64_width)
    return signature, lambda context, *_: context.get_constant(types.intp, width)


@intrinsic
def is_float32(_: Any, vector: Any) -> Any:
    """A constant, so the compiler removes the other branch."""
    value = vector.dtype == types.float32
    return types.boolean(vector), lambda context, *_: context.get_constant(types.boolean, value)


@intrinsic
def convert_dtype(_: Any, vector: Any, example: Any) -> Any:
    """`vector` with the element type of `example`, which is an array or a vector."""
    result = Vector(vector.width, example.dtype)

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        cast = builder.fpext if result.dtype == types.float64 else builder.fptrunc
        return cast(args[0], context.get_value_type(result))

    return result(vector, example), generate_code


@intrinsic(prefer_literal=True)
def load(_: Any, array: Any, index: Any, width: Any) -> Any:
    """`width` consecutive values of a C-contiguous array, starting at the tuple `index`."""
    vector = Vector(width.literal_value, array.dtype)

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _get_vector_pointer(context, builder, signature, args, vector)
        return builder.load(address, align=4, typ=context.get_value_type(vector))

    is_supported = array.layout == "C" and array.dtype in types.real_domain
    return (vector(array, index, width), generate_code) if is_supported else None


def _emit_gather(
    context: Any, builder: Any, matrix_type: Any, matrix: Any, rows: list[Any], column: Any
) -> Any:
    array = context.make_array(matrix_type)(context, builder, matrix)
    last = builder.sub(builder.extract_value(array.shape, 0), column.type(1))
    values = ir.Constant(ir.VectorType(ir.DoubleType(), len(rows)), ir.Undefined)
    for offset, row in enumerate(rows):
        index = [builder.select(builder.icmp_unsigned("<", row, last), row, last), column]
        cell = cgutils.get_item_pointer(context, builder, matrix_type, array, index)
        values = builder.insert_element(values, builder.load(cell), ir.IntType(32)(offset))
    return values


@intrinsic
def load_short_column(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    """`BLOCK` values down a matrix from `row`; past the end, the last row is repeated."""
    vector = Vector(BLOCK)

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        rows = [builder.add(args[1], args[1].type(offset)) for offset in range(BLOCK)]
        return _emit_gather(context, builder, matrix, args[0], rows, args[2])

    signature = vector(matrix, types.intp, types.intp)
    return (signature, generate_code) if _is_contiguous_float64(matrix) else None


@intrinsic
def gather_column(_: Any, matrix: Any, row_indices: Any, first: Any, column: Any) -> Any:
    """The values `matrix[row_indices[first:first + BLOCK], column]`.

    A row index that is negative or too large selects the last row.
    """
    vector = Vector(BLOCK)

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(row_indices)(context, builder, args[1]).data
        positions = (builder.add(args[2], args[2].type(offset)) for offset in range(BLOCK))
        rows = [builder.load(builder.gep(data, [position])) for position in positions]
        return _emit_gather(context, builder, matrix, args[0], rows, args[3])

    is_supported = row_indices.layout == "C" and row_indices.dtype == types.intp
    signature = vector(matrix, row_indices, types.intp, types.intp)
    return (signature, generate_code) if is_supported and _is_contiguous_float64(matrix) else None


@intrinsic
def transpose_group(_: Any, vectors: Any) -> Any:
    """The transpose of a tuple of `GROUP` vectors of width `GROUP`."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def shuffle_pair(left: Any, right: Any, *indices: int) -> Any:
            return builder.shuffle_vector(left, right, ir.VectorType(ir.IntType(32), 4)(indices))

        a, b, c, d = cgutils.unpack_tuple(builder, args[0])
        low = shuffle_pair(a, c, 0, 1, 4, 5), shuffle_pair(b, d, 0, 1, 4, 5)
        high = shuffle_pair(a, c, 2, 3, 6, 7), shuffle_pair(b, d, 2, 3, 6, 7)
        rows = [shuffle_pair(*pair, i, i + 4, i + 2, i + 6) for pair in (low, high) for i in (0, 1)]
        return context.make_tuple(builder, vectors, rows)

    return vectors(vectors), generate_code


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """Write a vector into a C-contiguous array, starting at the tuple `index`."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(
            args[2], _get_vector_pointer(context, builder, signature, args, vector), align=4
        )

    is_supported = array.layout == "C" and array.dtype == vector.dtype
    return (types.void(array, index, vector), generate_code) if is_supported else None


@intrinsic(prefer_literal=True)
def prefetch_lines(_: Any, array: Any, index: Any, width: Any) -> Any:
    """Request the cache lines that `load` would read. The index may be outside the array."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address, int32 = get_element_pointer(context, builder, signature, args), ir.IntType(32)
        function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, int32, int32, int32])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        for offset in range(0, 8 * width.literal_value, 64):
            line = cgutils.pointer_add(builder, address, offset, cgutils.voidptr_t)
            builder.call(function, [line, int32(0), int32(2), int32(1)])  # Read; L2; data.

    return types.void(array, index, width), generate_code


@intrinsic(prefer_literal=True)
def splat(_: Any, value: Any, width: Any) -> Any:
    """A vector of `width` copies of a number, which are float64 unless it is a float32."""
    vector = Vector(width.literal_value, value if value == types.float32 else types.float64)

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _broadcast_scalar(context, builder, args[0], signature.args[0], vector)

    return vector(value, width), generate_code


@intrinsic
def sum_of(_: Any, vector: Any) -> Any:
    """The sum of a float64 vector's values."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        function_type = ir.FunctionType(ir.DoubleType(), [ir.DoubleType(), args[0].type])
        name = f"llvm.vector.reduce.fadd.v{vector.width}f64"
        function = cgutils.get_or_insert_function(builder.module, function_type, name)
        return builder.call(function, [ir.DoubleType()(0.0), args[0]], fastmath=("reassoc",))

    return types.float64(vector), generate_code


@intrinsic
def rint(_: Any, vector: Any) -> Any:
    """Each value rounded to the nearest integer."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        function_type = ir.FunctionType(args[0].type, [args[0].type])
        name = f"llvm.rint.v{vector.width}f{vector.dtype.bitwidth}"
        return builder.call(
            cgutils.get_or_insert_function(builder.module, function_type, name), args
        )

    return vector(vector), generate_code


@intrinsic
def get_exponent(_: Any, vector: Any) -> Any:
    """The floor of the base-2 logarithm of each value, which must be positive and normal."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        integers, length, bias = _get_bit_layout(args[0].type)
        biased = builder.lshr(builder.bitcast(args[0], integers), ir.Constant(integers, length))
        # These bits are the float 2**length + biased, which avoids a slow integer conversion.
        shifted = builder.or_(biased, ir.Constant(integers, (bias + length) << length))
        offset = ir.Constant(args[0].type, 2.0**length + bias)
        return builder.fsub(builder.bitcast(shifted, args[0].type), offset)

    return vector(vector), generate_code


@intrinsic
def evaluate_polynomial(_: Any, coefficients: Any, vector: Any) -> Any:
    """The polynomial with a tuple of coefficients, lowest power first.

    The even and the odd powers are separate Horner chains, which halves the latency.
    """

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def multiply_add(left: Any, right: Any, addend: Any) -> Any:
            product = builder.fmul(left, right, flags=("contract",))
            return builder.fadd(product, addend, flags=("contract",))

        terms = [
            _broadcast_scalar(context, builder, coefficient, types.float64, vector)
            for coefficient in cgutils.unpack_tuple(builder, args[0])
        ]
        square = builder.fmul(args[1], args[1], flags=("contract",))
        odd, even = (
            reduce(lambda total, term: multiply_add(total, square, term), terms[parity::2][::-1])
            for parity in (1, 0)
        )
        return multiply_add(odd, args[1], even)

    return vector(coefficients, vector), generate_code


@intrinsic
def keep_if_above(_: Any, vector: Any, keys: Any, threshold: Any) -> Any:
    """`vector` where the vector `keys` exceeds the number `threshold`, and otherwise 0."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        thresholds = _broadcast_scalar(context, builder, args[2], threshold, vector)
        mask = builder.fcmp_ordered(">", args[1], thresholds)
        return builder.select(mask, args[0], args[0].type(None))

    return vector(vector, keys, threshold), generate_code


def _make_binary_intrinsic(emit: Callable[[Any, Any, Any], Any]) -> Any:
    """An operation on two vectors, or on a vector and a number."""

    @intrinsic
    def apply_operation(_: Any, left: Any, right: Any) -> Any:
        vector = left if isinstance(left, Vector) else right

        def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            operands = zip(args, signature.args, strict=True)
            return emit(
                builder, *(_broadcast_scalar(context, builder, *pair, vector) for pair in operands)
            )

        return vector(left, right), generate_code

    return apply_operation


def _emit_ldexp(builder: Any, value: Any, power: Any) -> Any:
    integers, length, _ = _get_bit_layout(value.type)
    # The low bits of this sum are the integer `power`. AVX2 has no conversion to 64-bit integers.
    shifted = builder.fadd(power, ir.Constant(power.type, 1.5 * 2.0**length))
    exponent = builder.shl(builder.bitcast(shifted, integers), ir.Constant(integers, length))
    return builder.bitcast(builder.add(builder.bitcast(value, integers), exponent), value.type)


maximum = _make_binary_intrinsic(lambda b, x, y: b.select(b.fcmp_ordered(">", x, y), x, y))
"""The larger of each pair; the second where either is NaN."""

exceeds = _make_binary_intrinsic(
    lambda b, x, y: b.select(b.fcmp_ordered(">", x, y), x.type(1.0), x.type(0.0))
)
"""1.0 where the first is greater than the second, else 0.0."""

ldexp = _make_binary_intrinsic(_emit_ldexp)
"""The first times 2 to the power of the second, an integer; the result must be normal."""


def _define_operator(instruction: str, *symbols: Any) -> None:
    """Lower an operator to one instruction. `overload` would compile a function for each use."""

    def infer_result_type(left: Any, right: Any) -> Vector | None:
        return next((operand for operand in (left, right) if isinstance(operand, Vector)), None)

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        operands = (
            _broadcast_scalar(context, builder, *pair, signature.return_type)
            for pair in zip(args, signature.args, strict=True)
        )
        return getattr(builder, instruction)(*operands, flags=("contract",))

    for symbol in symbols:
        type_callable(symbol)(lambda _: infer_result_type)
        for operand_types in (Vector, Vector), (Vector, types.Number), (types.Number, Vector):
            lower_builtin(symbol, *operand_types)(generate_code)


_define_operator("fadd", operator.add, operator.iadd)
_define_operator("fsub", operator.sub, operator.isub)
_define_operator("fmul", operator.mul, operator.imul)
_define_operator("fdiv", operator.truediv)
