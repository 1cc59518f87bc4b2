"""Calls from compiled code to functions that are compiled, or loaded, when a call first executes.

A run thus compiles only the features that it uses, and all callers share one copy of the machine
code. The price is an indirect call, which LLVM cannot inline.
"""

import functools
import hashlib
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.types.containers import StarArgTuple

from edgesim.common.jit import typed_intrinsic

type CompileFunction = Callable[[Callable[..., Any]], Any]  # Returns a dispatcher.

_RETURN_TYPES = {None: types.none, bool: types.boolean, int: types.int64}  # By annotation.
_DISPATCHER_FACTORIES: dict[str, Callable[[], Any]] = {}  # By the function's qualified name.


def resolve_address(name: str, argument_types: tuple[Any, ...]) -> int:
    """Compile or load the deferred function `name`, and return its address."""
    dispatcher = _DISPATCHER_FACTORIES[name]()
    dispatcher.compile(_get_return_type(dispatcher.py_func)(*argument_types))
    result = dispatcher.overloads[argument_types]
    return int(result.library.get_pointer_to_function(result.fndesc.llvm_func_name))


def _get_return_type(function: Callable[..., Any]) -> Any:
    return _RETURN_TYPES[function.__annotations__["return"]]


def _define_stub(context: Any, stub: Any, slot: Any, name: str, argument_types: Any) -> None:
    """Give `stub` a body that stores the function's address in `slot`, and then calls it."""
    builder = ir.IRBuilder(stub.append_basic_block())
    python = context.get_python_api(builder)
    thread_state = python.gil_ensure()
    resolver, *arguments = objects = [
        python.unserialize(python.serialize_object(value))
        for value in (resolve_address, name, argument_types)
    ]
    result = python.call_function_objargs(resolver, arguments)
    for value in objects:
        python.decref(value)
    with cgutils.if_unlikely(builder, cgutils.is_null(builder, result)):
        python.gil_release(thread_state)
        context.call_conv.return_exc(builder)  # Such as KeyboardInterrupt.
    function = builder.bitcast(python.long_as_voidptr(result), stub.type)
    python.decref(result)
    builder.store(function, slot)
    python.gil_release(thread_state)
    builder.ret(builder.call(function, stub.args))


def _get_slot(context: Any, module: Any, name: str, signature: Any) -> Any:
    """Return a global variable that points to a stub before the first call, and then the code."""
    symbol = f"{name}.{hashlib.sha256(str(signature).encode()).hexdigest()[:16]}"
    if symbol not in module.globals:
        function_type = context.call_conv.get_function_type(signature.return_type, signature.args)
        stub = ir.Function(module, function_type, f"{symbol}.stub")
        stub.attributes.add("cold")
        slot = cgutils.add_global_variable(module, stub.type, symbol)
        stub.linkage, slot.linkage, slot.initializer = "internal", "internal", stub
        _define_stub(context, stub, slot, name, signature.args)
    return module.globals[symbol]


def _mark_last_call_cold(block: Any) -> None:
    """Make LLVM allocate registers for the paths without this call."""
    *_, call = (each for each in block.instructions if isinstance(each, ir.CallInstr))
    set.add(call.attributes, "cold")  # llvmlite's own `add` rejects it.


@functools.cache
def defer_function(
    function: Callable[..., Any], compile_function: CompileFunction
) -> Callable[..., Any]:
    """Return a function for compiled code, which calls `compile_function(function)` on first use.

    `function` must be at the top level of its module, and annotated to return None, bool or int.
    """
    name = f"{function.__module__}.{function.__qualname__}"
    _DISPATCHER_FACTORIES[name] = functools.cache(lambda: compile_function(function))

    def call_deferred(_typing_context: Any, *argument_types: Any) -> Any:
        signature = _get_return_type(function)(*argument_types)

        def generate_code(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
            block = builder.block
            status, result = context.call_conv.call_function(
                builder,
                builder.load(_get_slot(context, builder.module, name, signature)),
                signature.return_type,
                argument_types,
                cgutils.unpack_tuple(builder, arguments[0]),
            )
            _mark_last_call_cold(block)
            with cgutils.if_unlikely(builder, status.is_error):
                context.call_conv.return_status_propagate(builder, status)
            return result

        return signature.return_type(StarArgTuple.from_types(argument_types)), generate_code

    return typed_intrinsic(call_deferred)
