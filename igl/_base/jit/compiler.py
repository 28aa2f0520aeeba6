"""From a kernel and a signature to an object file that needs nothing of numba's to run.

Its entry point takes the words of `marshalling`, and writes those of the result. It returns null,
or for an exception numba's record of it.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

import llvmlite.binding as llvm
import numba
from llvmlite import ir
from numba.core import cgutils
from numba.np import arrayobj, numpy_support

from igl._base.jit.loader import RESULT_WORDS, host_machine
from igl._base.jit.marshalling import Signature

types: Any = numba.core.types  # Its stubs lack half of it.

_WORD, _BYTES = ir.IntType(64), ir.IntType(8).as_pointer()
_SCALARS = {"b": types.boolean, "i": types.int64, "u": types.uint64, "f": types.float64}
# In words, where NumPy's C API has the fields of an array, and the data of one row of records.
_DATA, _SHAPE, _STRIDES, _ROW = 2, 4, 5, 3
# What numba's runtime does for an array: a header with its count of references, and the data.
_RUNTIME = """
declare ptr @malloc(i64)
declare void @free(ptr)
define ptr @NRT_MemInfo_alloc_aligned(i64 %size, i32 %alignment) {
  %total = add i64 %size, 128
  %header = call ptr @malloc(i64 %total)
  %failed = icmp eq ptr %header, null
  br i1 %failed, label %done, label %fill
fill:
  %end = ptrtoint ptr %header to i64
  %past = add i64 %end, 127
  %data = and i64 %past, -64
  %blank = insertvalue [6 x i64] [i64 1, i64 0, i64 0, i64 0, i64 0, i64 0], i64 %data, 3
  %fields = insertvalue [6 x i64] %blank, i64 %size, 4
  store [6 x i64] %fields, ptr %header
  br label %done
done:
  ret ptr %header
}
define void @NRT_MemInfo_call_dtor(ptr %header) {
  call void @free(ptr %header)
  ret void
}
"""
_FROM_THE_C_LIBRARY = ("llvm.", "malloc", "free", "mem", "exp", "log", "pow")


def compile_kernel(dispatcher: Any, signature: Signature, name: str) -> tuple[bytes, Signature]:
    """Return the object file and the type of the result. `name`_release frees an array's owner."""
    arguments = tuple(map(_numba_type, signature[1]))
    dispatcher.compile(arguments)
    compiled = dispatcher.overloads[arguments]
    module = llvm.parse_assembly(str(_entry_points(compiled, name)))
    module.link_in(llvm.parse_assembly(_RUNTIME))
    for library in (compiled.library, numba.core.runtime.rtsys.library):
        module.link_in(library._get_module_for_linking(), preserve=True)  # noqa: SLF001
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and not value.name.startswith(name):
            value.linkage = "internal"
    machine = host_machine()
    builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options())
    passes = llvm.create_new_module_pass_manager()
    passes.add_global_dead_code_eliminate_pass()
    passes.run(module, builder)
    for value in (*module.functions, *module.global_variables):
        if value.is_declaration and not value.name.startswith(_FROM_THE_C_LIBRARY):
            raise TypeError(f"{dispatcher.__name__} needs {value.name} from numba's runtime")
    return machine.emit_object(module), _plain_type(compiled.signature.return_type)


def _numba_type(kind: Signature) -> Any:
    if isinstance(kind, str):
        return _SCALARS[kind]
    if len(kind) == 2:
        return types.BaseTuple.from_types(list(map(_numba_type, kind[1])), kind[0])
    item = numpy_support.from_dtype(kind[0])
    return types.Array(item, kind[1], "C" if kind[2] else "A") if kind[1] else item


def _plain_type(kind: Any) -> Signature:
    kind = types.unliteral(kind)
    if isinstance(kind, types.BaseTuple):
        return getattr(kind, "instance_class", tuple), tuple(map(_plain_type, kind))
    if isinstance(kind, types.Array) and kind.layout == "C":
        return numpy_support.as_dtype(kind.dtype), kind.ndim, True
    if isinstance(kind, types.Integer):
        return "i" if kind.signed else "u"
    return {types.none: None, types.boolean: "b", types.float64: "f"}[kind]


def _entry_points(compiled: Any, name: str) -> Any:
    context, signature = compiled.target_context, compiled.signature
    module, words = ir.Module(), _WORD.as_pointer()
    module.triple, module.data_layout = host_machine().triple, str(host_machine().target_data)
    release = ir.Function(module, ir.FunctionType(ir.VoidType(), [_BYTES]), f"{name}_release")
    builder = ir.IRBuilder(release.append_basic_block())
    builder.call(ir.Function(module, release.ftype, "NRT_decref"), release.args)
    builder.ret_void()

    entry = ir.Function(module, ir.FunctionType(_BYTES, [words, words]), name)
    builder = ir.IRBuilder(entry.append_basic_block())
    given = (_at(builder, entry.args[0], index) for index in itertools.count())
    arguments = [_unpack(context, builder, kind, given) for kind in signature.args]
    callee = context.declare_function(module, compiled.fndesc)
    status, result = context.call_conv.call_function(
        builder, callee, signature.return_type, signature.args, arguments
    )
    with builder.if_then(status.is_error):
        builder.ret(builder.bitcast(status.excinfoptr, _BYTES))
    for index, word in enumerate(_pack(context, builder, signature.return_type, result)):
        assert index < RESULT_WORDS
        builder.store(word, builder.gep(entry.args[1], [_WORD(index)]))
    builder.ret(_BYTES(None))
    return module


def _at(builder: Any, address: Any, index: int) -> Any:
    if address.type == _WORD:
        address = builder.inttoptr(address, _WORD.as_pointer())
    return builder.load(builder.gep(address, [_WORD(index)]))


def _unpack(context: Any, builder: Any, kind: Any, words: Iterator[Any]) -> Any:
    if isinstance(kind, types.BaseTuple):
        items = [_unpack(context, builder, item, words) for item in kind]
        return context.make_tuple(builder, kind, items)
    word, wanted = next(words), context.get_value_type(kind)
    if isinstance(kind, types.Record):
        return builder.inttoptr(_at(builder, word, _ROW), wanted)
    if not isinstance(kind, types.Array):
        return (
            builder.trunc(word, wanted) if kind == types.boolean else builder.bitcast(word, wanted)
        )
    array = context.make_array(kind)(context, builder)
    shape, strides = (
        [_at(builder, _at(builder, word, field), axis) for axis in range(kind.ndim)]
        for field in (_SHAPE, _STRIDES)
    )
    data = builder.inttoptr(_at(builder, word, _DATA), array.data.type)
    size = _WORD(numpy_support.as_dtype(kind.dtype).itemsize)
    arrayobj.populate_array(array, data, shape, strides, size, meminfo=None)
    return array._getvalue()  # noqa: SLF001


def _pack(context: Any, builder: Any, kind: Any, value: Any) -> Iterator[Any]:
    if isinstance(kind, types.BaseTuple):
        for item, part in zip(kind, cgutils.unpack_tuple(builder, value), strict=True):
            yield from _pack(context, builder, item, part)
    elif isinstance(kind, types.Array):
        array = context.make_array(kind)(context, builder, value)
        yield from (builder.ptrtoint(pointer, _WORD) for pointer in (array.meminfo, array.data))
        yield from cgutils.unpack_tuple(builder, array.shape)
    elif kind == types.float64:
        yield builder.bitcast(value, _WORD)
    elif kind != types.none:
        yield context.cast(builder, value, kind, types.int64)
