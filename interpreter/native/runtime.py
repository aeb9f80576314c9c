"""The runtime that all kernels share: the entry from Python, signal polling and callbacks.

A kernel is a `METH_FASTCALL` builtin, `entry(host, workspace, *arrays)`, whose `self` is a table:
the address of its body, its numbers of inputs and outputs, and then for each of those arrays its
dtype object, its rank and its sizes. It returns None, having done nothing, if an argument is not a
plain, aligned, C-contiguous array of just that dtype and shape. A size of -1 in an input matches
any, and the body itself allocates an output that has one.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy._core import _multiarray_umath  # type: ignore[attr-defined]

from pir.core.ir.types import TensorType
from pir.interpreter.native.target import LLVM_LOCK, host
from pir.interpreter.native.threads import parallel_for_address
from pir.lowering.codegen.llvm.imports import resolved
from pir.lowering.codegen.native_code import NativeCode

# Offsets into PyArrayObject_fields, and slots of the C API table. Both are NumPy's stable ABI.
_DATA, _RANK, _SIZES, _DTYPE, _FLAGS = (object.__basicsize__ + k for k in (0, 8, 16, 40, 48))
_TYPE = object.__basicsize__ - 8
_CONTIGUOUS_AND_ALIGNED = 0x101
_NEW_FROM_DESCR = 94
_METH_FASTCALL = 0x80
_FOR_KERNELS = "pir_poll", "pir_ask_host", "pir_new_output"

# %state is {the thread state while the GIL is released, the last tick of the clock, the host,
# the tuple of results}.
_SOURCE = f"""
@arguments = private constant [3 x i8] c"LL\\00"
@ndarray = external global [0 x i8]
@none = external global [0 x i8]

define internal ptr @data(ptr %array) {{
  %field = getelementptr i8, ptr %array, i64 {_DATA}
  %data = load ptr, ptr %field
  ret ptr %data
}}

define internal i1 @matches(ptr %array, ptr %spec) {{
start:
  %type.field = getelementptr i8, ptr %array, i64 {_TYPE}
  %type = load ptr, ptr %type.field
  %is_array = icmp eq ptr %type, @ndarray
  br i1 %is_array, label %header, label %no
header:
  %dtype.field = getelementptr i8, ptr %array, i64 {_DTYPE}
  %rank.field = getelementptr i8, ptr %array, i64 {_RANK}
  %flags.field = getelementptr i8, ptr %array, i64 {_FLAGS}
  %sizes.field = getelementptr i8, ptr %array, i64 {_SIZES}
  %wanted_rank.field = getelementptr i64, ptr %spec, i64 1
  %wanted_sizes = getelementptr i64, ptr %spec, i64 2
  %dtype = load ptr, ptr %dtype.field
  %rank = load i32, ptr %rank.field
  %flags = load i32, ptr %flags.field
  %sizes = load ptr, ptr %sizes.field
  %wanted_dtype = load ptr, ptr %spec
  %wanted_rank = load i32, ptr %wanted_rank.field
  %layout = and i32 %flags, {_CONTIGUOUS_AND_ALIGNED}
  %same_dtype = icmp eq ptr %dtype, %wanted_dtype
  %same_rank = icmp eq i32 %rank, %wanted_rank
  %is_plain = icmp eq i32 %layout, {_CONTIGUOUS_AND_ALIGNED}
  %same_kind = and i1 %same_dtype, %same_rank
  %fits = and i1 %same_kind, %is_plain
  br i1 %fits, label %next, label %no
next:
  %axis = phi i32 [0, %header], [%following, %compare]
  %done = icmp eq i32 %axis, %rank
  br i1 %done, label %yes, label %compare
compare:
  %size.field = getelementptr i64, ptr %sizes, i32 %axis
  %wanted.field = getelementptr i64, ptr %wanted_sizes, i32 %axis
  %size = load i64, ptr %size.field
  %wanted = load i64, ptr %wanted.field
  %following = add i32 %axis, 1
  %same_size = icmp eq i64 %size, %wanted
  %is_any = icmp slt i64 %wanted, 0
  %size_fits = or i1 %same_size, %is_any
  br i1 %size_fits, label %next, label %no
yes:
  ret i1 true
no:
  ret i1 false
}}

define internal i1 @is_static(ptr %sizes, i32 %rank) {{
start:
  br label %next
next:
  %axis = phi i32 [0, %start], [%following, %test]
  %done = icmp eq i32 %axis, %rank
  br i1 %done, label %end, label %test
test:
  %field = getelementptr i64, ptr %sizes, i32 %axis
  %size = load i64, ptr %field
  %following = add i32 %axis, 1
  %is_dynamic = icmp slt i64 %size, 0
  br i1 %is_dynamic, label %end, label %next
end:
  ret i1 %done
}}

; Gives the elements of the new array, or null with an exception set.
define ptr @pir_new_output(ptr %state, i64 %position, ptr %spec, ptr %sizes) {{
start:
  call void @hold_gil(ptr %state)
  %rank.field = getelementptr i64, ptr %spec, i64 1
  %results.field = getelementptr ptr, ptr %state, i64 3
  %dtype = load ptr, ptr %spec
  %rank = load i32, ptr %rank.field
  %results = load ptr, ptr %results.field
  call void @Py_IncRef(ptr %dtype)
  %result = call ptr @PyArray_NewFromDescr(ptr @ndarray, ptr %dtype,
    i32 %rank, ptr %sizes, ptr null, ptr null, i32 0, ptr null)
  %no_result = icmp eq ptr %result, null
  br i1 %no_result, label %failed, label %keep
keep:
  call i32 @PyTuple_SetItem(ptr %results, i64 %position, ptr %result)
  %data = call ptr @data(ptr %result)
  ret ptr %data
failed:
  ret ptr null
}}

define ptr @pir_entry(ptr %self, ptr %args, i64 %count) {{
start:
  %state = alloca [4 x ptr]
  %table = call ptr @data(ptr %self)
  %inputs.field = getelementptr i64, ptr %table, i64 1
  %outputs.field = getelementptr i64, ptr %table, i64 2
  %specs = getelementptr i64, ptr %table, i64 3
  %inputs = load i64, ptr %inputs.field
  %outputs = load i64, ptr %outputs.field
  %total = add i64 %inputs, %outputs
  %first_sizes = add i64 %total, 1
  %slots = add i64 %first_sizes, %inputs
  %arrays = alloca ptr, i64 %slots
  %given = getelementptr ptr, ptr %args, i64 2
  %expected = add i64 %inputs, 2
  %same_count = icmp eq i64 %count, %expected
  br i1 %same_count, label %prepare, label %mismatch
prepare:
  %results = call ptr @PyTuple_New(i64 %outputs)
  %host = load ptr, ptr %args
  %with_host = insertvalue [4 x ptr] zeroinitializer, ptr %host, 2
  %initial = insertvalue [4 x ptr] %with_host, ptr %results, 3
  store [4 x ptr] %initial, ptr %state
  %no_results = icmp eq ptr %results, null
  br i1 %no_results, label %failed, label %next
next:
  %k = phi i64 [0, %prepare], [%following, %record]
  %spec = phi ptr [%specs, %prepare], [%next_spec, %record]
  %done = icmp eq i64 %k, %total
  br i1 %done, label %run, label %array
array:
  %rank.field = getelementptr i64, ptr %spec, i64 1
  %sizes = getelementptr i64, ptr %spec, i64 2
  %rank = load i32, ptr %rank.field
  %is_input = icmp slt i64 %k, %inputs
  br i1 %is_input, label %input, label %output
input:
  %argument.field = getelementptr ptr, ptr %given, i64 %k
  %argument = load ptr, ptr %argument.field
  %matches = call i1 @matches(ptr %argument, ptr %spec)
  br i1 %matches, label %accept, label %abandon
accept:
  %given_sizes.field = getelementptr i8, ptr %argument, i64 {_SIZES}
  %given_sizes = load ptr, ptr %given_sizes.field
  %sizes.position = add i64 %first_sizes, %k
  %sizes.slot = getelementptr ptr, ptr %arrays, i64 %sizes.position
  store ptr %given_sizes, ptr %sizes.slot
  %given_data = call ptr @data(ptr %argument)
  br label %record
output:
  %is_static = call i1 @is_static(ptr %sizes, i32 %rank)
  br i1 %is_static, label %allocate, label %record
allocate:
  %position = sub i64 %k, %inputs
  %new_data = call ptr @pir_new_output(ptr %state, i64 %position, ptr %spec, ptr %sizes)
  %no_data = icmp eq ptr %new_data, null
  br i1 %no_data, label %failed, label %record
record:
  %data = phi ptr [%given_data, %accept], [%spec, %output], [%new_data, %allocate]
  %slot = getelementptr ptr, ptr %arrays, i64 %k
  store ptr %data, ptr %slot
  %following = add i64 %k, 1
  %next_spec = getelementptr i64, ptr %sizes, i32 %rank
  br label %next
run:
  %workspace.field = getelementptr ptr, ptr %args, i64 1
  %workspace.object = load ptr, ptr %workspace.field
  %workspace = call ptr @data(ptr %workspace.object)
  %last_slot = getelementptr ptr, ptr %arrays, i64 %total
  store ptr %workspace, ptr %last_slot
  %body = load ptr, ptr %table
  %succeeded = call i1 %body(ptr %arrays, ptr %state)
  call void @hold_gil(ptr %state)
  br i1 %succeeded, label %finish, label %failed
finish:
  ret ptr %results
abandon:
  call void @Py_DecRef(ptr %results)
  br label %mismatch
mismatch:
  call void @Py_IncRef(ptr @none)
  ret ptr @none
failed:
  call void @Py_DecRef(ptr %results)
  ret ptr null
}}

define internal void @hold_gil(ptr %state) {{
  %thread = load ptr, ptr %state
  %is_held = icmp eq ptr %thread, null
  br i1 %is_held, label %done, label %take
take:
  call void @PyEval_RestoreThread(ptr %thread)
  store ptr null, ptr %state
  br label %done
done:
  ret void
}}

; Runs signal handlers about 15 times a second, and lets other threads run in between.
define i1 @pir_poll(ptr %state) {{
start:
  %time = alloca [2 x i64]
  %tick.field = getelementptr i64, ptr %state, i64 1
  %host.field = getelementptr ptr, ptr %state, i64 2
  %host = load ptr, ptr %host.field
  %is_worker = icmp eq ptr %host, null
  br i1 %is_worker, label %worker, label %caller
worker:
  %cancelled = load atomic i64, ptr %tick.field monotonic, align 8
  %is_on = icmp eq i64 %cancelled, 0
  ret i1 %is_on
caller:
  call i32 @timespec_get(ptr %time, i32 1)
  %nanoseconds.field = getelementptr i64, ptr %time, i64 1
  %seconds = load i64, ptr %time
  %nanoseconds = load i64, ptr %nanoseconds.field
  %coarse = shl i64 %seconds, 4
  %fine = lshr i64 %nanoseconds, 26
  %tick = or i64 %coarse, %fine
  %last_tick = load i64, ptr %tick.field
  store i64 %tick, ptr %tick.field
  %thread = load ptr, ptr %state
  %is_held = icmp eq ptr %thread, null
  %is_due = icmp ne i64 %tick, %last_tick
  %checks = or i1 %is_held, %is_due
  br i1 %checks, label %check, label %done
check:
  call void @hold_gil(ptr %state)
  %status = call i32 @PyErr_CheckSignals()
  %is_quiet = icmp eq i32 %status, 0
  br i1 %is_quiet, label %release, label %raised
release:
  %released = call ptr @PyEval_SaveThread()
  store ptr %released, ptr %state
  br label %done
done:
  ret i1 true
raised:
  ret i1 false
}}

define i1 @pir_ask_host(ptr %state, i64 %request, i64 %number) {{
  call void @hold_gil(ptr %state)
  %host.field = getelementptr ptr, ptr %state, i64 2
  %host = load ptr, ptr %host.field
  %answer = call ptr (ptr, ptr, ...) @PyObject_CallFunction(ptr %host, ptr @arguments,
    i64 %request, i64 %number)
  call void @Py_DecRef(ptr %answer)
  %succeeded = icmp ne ptr %answer, null
  ret i1 %succeeded
}}

declare i32 @timespec_get(ptr, i32)
declare void @Py_IncRef(ptr)
declare void @Py_DecRef(ptr)
declare ptr @PyTuple_New(i64)
declare i32 @PyTuple_SetItem(ptr, i64, ptr)
declare ptr @PyObject_CallFunction(ptr, ptr, ...)
declare i32 @PyErr_CheckSignals()
declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)
declare ptr @PyArray_NewFromDescr(ptr, ptr, i32, ptr, ptr, ptr, i32, ptr)
"""


class _MethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def _python_function(name: str, result: Any, *arguments: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


@cache
def _runtime() -> tuple[Any, _MethodDef]:
    open_capsule = _python_function(
        "PyCapsule_GetPointer", ctypes.POINTER(ctypes.c_void_p), ctypes.py_object, ctypes.c_char_p
    )
    numpy_api = open_capsule(_multiarray_umath._ARRAY_API, None)
    imports = {"ndarray": id(np.ndarray), "none": id(None)}
    imports["PyArray_NewFromDescr"] = numpy_api[_NEW_FROM_DESCR]
    library = host().load(_SOURCE, ["pir_entry", *_FOR_KERNELS], imports, quick=True)
    return library, _MethodDef(b"jit_kernel", library["pir_entry"], _METH_FASTCALL, None)


def link(
    code: NativeCode, inputs: Sequence[TensorType], outputs: Sequence[TensorType]
) -> tuple[Callable[..., Any], Any]:
    """The builtin that calls the `@body` of `code`, and the libraries that it needs kept."""
    with LLVM_LOCK:  # threads that compile their first kernels at once must not each start a pool
        runtime = shared, method = _runtime()
        imports = {name: shared[name] for name in _FOR_KERNELS}
        if "@pir_parallel_for" in code.llvm:
            imports["pir_parallel_for"] = parallel_for_address(shared["pir_poll"])
    imports |= {name: resolved(target) for name, target in code.imports.items()}
    library = host().load(code.llvm, ["body"], imports)
    specs = (field for t in (*inputs, *outputs) for field in (id(t.dtype), t.ndim, *t.shape))
    table = np.array([library["body"], len(inputs), len(outputs), *specs], np.int64)
    new_builtin = _python_function(
        "PyCFunction_NewEx", ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
    )
    return new_builtin(ctypes.addressof(method), table, None), (runtime, library)
