"""Operations that Numba lacks or compiles slowly. None of them checks bounds."""

from importlib import import_module
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic


def get_element_pointer(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    """Emit the address of `array[index]`, where those are the first two arguments of a call."""
    array_type, index_type = signature.args[:2]
    array = context.make_array(array_type)(context, builder, args[0])
    index = _cast_to_intp(context, builder, args[1], index_type)
    return cgutils.get_item_pointer(context, builder, array_type, array, index)


def _cast_to_intp(context: Any, builder: Any, values: Any, tuple_type: Any) -> list[Any]:
    pairs = zip(cgutils.unpack_tuple(builder, values), tuple_type, strict=True)
    return [context.cast(builder, value, value_type, types.intp) for value, value_type in pairs]


@intrinsic
def load_scalar(_: Any, array: Any, index: Any) -> Any:
    """`array[index]` for a tuple of non-negative indices, which Numba would test for their sign."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = get_element_pointer(context, builder, signature, args)
        return builder.load(address, typ=context.get_value_type(array.dtype))

    return array.dtype(array, index), generate_code


@intrinsic
def make_view(_: Any, array: Any, offset: Any, shape: Any) -> Any:
    """A view with `shape` of a C-contiguous array, from the flat index `offset`.

    It does not keep `array` alive. A slice and `reshape` would take much longer to compile.
    """
    from numba.np.arrayobj import populate_array  # Slow to import, and only the compiler needs it.

    view_type = array.copy(ndim=len(shape))

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(array)(context, builder, args[0]).data
        sizes = _cast_to_intp(context, builder, args[2], shape)
        strides = [context.get_constant(types.intp, array.dtype.bitwidth // 8)]
        for size in sizes[:0:-1]:
            strides.insert(0, builder.mul(strides[0], size))
        view = context.make_array(view_type)(context, builder)
        data = builder.gep(data, [args[1]])
        populate_array(view, data, sizes, strides, itemsize=strides[-1], meminfo=None)
        return view._getvalue()  # noqa: SLF001 - The documented way to return a structure.

    return (view_type(array, types.intp, shape), generate_code) if array.layout == "C" else None


@intrinsic
def fetch_and_increment(_: Any, counters: Any, index: Any) -> Any:
    """Atomically add 1 to the integer at the tuple `index`, and return its previous value."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = get_element_pointer(context, builder, signature, args)
        one = context.get_constant(counters.dtype, 1)
        return builder.atomic_rmw("add", address, one, "monotonic")

    return counters.dtype(counters, index), generate_code


def _resolve_kernel(module_name: str, name: str, argument_types: tuple[Any, ...]) -> int:
    """Compile a kernel or load it from the cache, and return the address of its machine code."""
    dispatcher = getattr(import_module(module_name), name)
    dispatcher.compile(argument_types)
    result = dispatcher.overloads[argument_types]
    return int(result.library.get_pointer_to_function(result.fndesc.llvm_func_name))


def _emit_resolution(context: Any, builder: Any, arguments: tuple[Any, ...]) -> Any:
    """Emit a call of `_resolve_kernel` with the GIL, and propagate its exception if it raises."""
    api = context.get_python_api(builder)
    gil_state = api.gil_ensure()
    function, argument_tuple = (
        api.unserialize(api.serialize_object(value)) for value in (_resolve_kernel, arguments)
    )
    result = api.call(function, argument_tuple)
    api.decref(function)
    api.decref(argument_tuple)
    with cgutils.if_unlikely(builder, cgutils.is_null(builder, result)):
        api.gil_release(gil_state)
        context.call_conv.return_exc(builder)
    address = api.long_as_voidptr(result)
    api.decref(result)
    api.gil_release(gil_state)
    return address


@intrinsic
def call_lazily(_: Any, kernel: Any, *arguments: Any) -> Any:
    """Call a module-level `kernel` that returns nothing, binding it on the first call.

    An ordinary call compiles the callee even if it never runs, and then optimizes a copy of it
    inside each caller. This one compiles it once, and only if it is reached.
    """
    function = kernel.dispatcher.py_func

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        name = builder.module.get_unique_name(f"address_of_{function.__name__}")
        slot = ir.GlobalVariable(builder.module, cgutils.voidptr_t, name)
        slot.linkage, slot.initializer = "internal", cgutils.voidptr_t(None)
        with cgutils.if_unlikely(builder, cgutils.is_null(builder, builder.load(slot))):
            key = function.__module__, function.__name__, arguments
            builder.store(_emit_resolution(context, builder, key), slot)
        function_type = context.call_conv.get_function_type(types.none, arguments)
        callee = builder.bitcast(builder.load(slot), function_type.as_pointer())
        values = cgutils.unpack_tuple(builder, args[1])
        status, _ = context.call_conv.call_function(builder, callee, types.none, arguments, values)
        with cgutils.if_unlikely(builder, status.is_error):
            context.call_conv.return_status_propagate(builder, status)

    return types.none(kernel, types.StarArgTuple.from_types(arguments)), generate_code
