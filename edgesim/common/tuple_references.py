"""A Numba type that passes a named tuple of arrays as one pointer.

Numba passes seven arguments for each array of a tuple. The kernel's state has dozens of arrays and
goes to every function, so these arguments would be most of the code that LLVM has to compile.
"""

import hashlib
from abc import ABC
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    NativeValue,
    infer_getattr,
    lower_getattr_generic,
    models,
    register_model,
    typeof_impl,
    unbox,
)


class _TupleReference(types.Type):
    """A pointer to a named tuple of `tuple_type`, on the stack of the call from Python."""

    def __init__(self, tuple_type: Any) -> None:
        self.tuple_type = tuple_type
        digest = hashlib.sha256(str(tuple_type).encode()).hexdigest()[:16]
        super().__init__(f"{tuple_type.instance_class.__name__}_{digest}")


@register_model(_TupleReference)
class _ReferenceModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, reference: _TupleReference) -> None:
        struct = manager.lookup(reference.tuple_type).get_value_type()
        super().__init__(manager, reference, struct.as_pointer())


@infer_getattr
class _FieldTemplate(AttributeTemplate):  # type: ignore[misc]
    key = _TupleReference

    def generic_resolve(self, reference: _TupleReference, name: str) -> Any:
        return dict(zip(reference.tuple_type.fields, reference.tuple_type, strict=True)).get(name)


def _unbox_tuple(reference: _TupleReference, value: Any, unboxer: Any) -> Any:
    native = unboxer.unbox(reference.tuple_type, value)
    pointer = cgutils.alloca_once_value(unboxer.builder, native.value)
    return NativeValue(pointer, is_error=native.is_error, cleanup=native.cleanup)


def _load_invariant(builder: Any, pointer: Any) -> Any:
    """Load from `pointer`, and tell LLVM that no store changes the value.

    LLVM drops that annotation when it splits the load of a struct, so each member is loaded alone.
    """
    value_type = pointer.type.pointee
    if not isinstance(value_type, ir.Aggregate):
        value = builder.load(pointer)
        value.set_metadata("invariant.load", builder.module.add_metadata([]))
        return value
    value = value_type(ir.Undefined)
    for index in range(len(value_type.elements)):
        member = _load_invariant(builder, cgutils.gep_inbounds(builder, pointer, 0, index))
        value = builder.insert_value(value, member, index)
    return value


def _load_field(
    _context: Any, builder: Any, reference: _TupleReference, pointer: Any, name: str
) -> Any:
    index = reference.tuple_type.fields.index(name)
    return _load_invariant(builder, cgutils.gep_inbounds(builder, pointer, 0, index))


unbox(_TupleReference)(_unbox_tuple)
lower_getattr_generic(_TupleReference)(_load_field)


def _infer_type(value: tuple[Any, ...], context: Any) -> Any:
    tuple_type = typeof_impl.dispatch(tuple)(value, context)
    if tuple_type and all(isinstance(field, types.Array | _TupleReference) for field in tuple_type):
        return _TupleReference(tuple_type)
    return tuple_type


def pass_by_reference(package: str) -> None:
    """Make Numba pass a pointer for each named tuple of `package` that has only arrays.

    Such tuples may be nested. Compiled code can only read their fields by name, and must be
    compiled without reference counting.
    """

    class PackageTuple(ABC):  # noqa: B024
        @classmethod
        def __subclasshook__(cls, subclass: type) -> bool:
            return issubclass(subclass, tuple) and subclass.__module__.startswith(f"{package}.")

    typeof_impl.register(PackageTuple, _infer_type)
