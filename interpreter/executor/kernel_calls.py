"""The Python statements that run one `pd_kernel.phi_kernel`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np
from xdsl.ir import SSAValue

from pir.core.definition import Namespace
from pir.core.diagnostics.errors import Error
from pir.core.ir.traits import Trait
from pir.core.ir.types import TensorType, tensor_type
from pir.core.operation import Op
from pir.dialects import pd_op
from pir.dialects.pd_kernel import phi_kernel
from pir.interpreter.cuda.deferred_checks import CheckingCupy
from pir.interpreter.executor import destination_passing
from pir.lowering.kernels.registry import find_kernel, has_own_out, is_overridden, runs_in_blocks
from pir.lowering.memory.ownership import is_call, is_fresh, lets_escape
from pir.lowering.places import CPUPlace
from pir.transforms.constants import is_constant

# On NumPy's scalars, an operator gives what its ufunc does in a tenth of the time.
_OPERATORS: dict[Any, str] = {
    np.add: "{} + {}",
    np.subtract: "{} - {}",
    np.multiply: "{} * {}",
    np.divide: "{} / {}",
    np.negative: "-{}",
    np.absolute: "abs({})",
    np.less: "{} < {}",
    np.less_equal: "{} <= {}",
    np.greater: "{} > {}",
    np.greater_equal: "{} >= {}",
    np.equal: "{} == {}",
    np.not_equal: "{} != {}",
    np.bitwise_and: "{} & {}",
    np.bitwise_or: "{} | {}",
}
_MAX_CACHED_BYTES = 1024  # bytes of a constant, made once instead of in each run


class KernelCalls:
    """`name(value)` gives a value's variable, and `bind(x)` a global name for anything else.

    `xp` is the array library of the kernels that do not run on the host.
    """

    def __init__(
        self,
        ops: Iterable[Op],
        name: Callable[[SSAValue], str],
        bind: Callable[[Any], str],
        xp: Namespace,
    ) -> None:
        self._name, self._bind, self._xp = name, bind, xp
        self._scalars: dict[SSAValue, str] = {}
        self._buffers: dict[int, TensorType] = {}
        marks = (phi_kernel.pairs(op, "buffers") for op in ops if is_call(op))
        self._uses_left = Counter(number for pairs in marks for _, number in pairs)

    def statements(self, op: Op) -> Iterator[str]:
        key, attrs = phi_kernel.key(op), phi_kernel.own_attrs(op)
        definition, results = phi_kernel.semantics(op), op.results
        if definition.has(Trait.UPDATE) and phi_kernel.pairs(op, "inplace"):
            attrs["inplace"] = True
        xp = np if key.place == CPUPlace.kind else self._xp
        try:
            kernel = find_kernel(key)(CheckingCupy(xp, op) if is_overridden(key) else xp, attrs)
        except Error as error:
            raise error.at(op, key.op) from None
        if (
            is_constant(definition)
            and not lets_escape(op)
            and (constant := self._constant(op, kernel, xp))
        ):
            call = constant
        elif isinstance(kernel, np.ufunc) and kernel in _OPERATORS and _is_scalar(results[0]):
            operands = (self._scalars.get(x) or self._name(x) for x in op.operands)
            call = _OPERATORS[kernel].format(*operands)
        else:
            call = self._call(op, kernel)
        targets = ", ".join(map(self._name, results))
        yield f"{targets or '_'} = {call}"
        for position, number in phi_kernel.pairs(op, "buffers"):
            self._uses_left[number] -= 1
            if number not in self._buffers:
                self._buffers[number] = tensor_type(results[position])
                yield f"b{number} = {self._name(results[position])}"
            elif not self._uses_left[number]:
                yield f"b{number} = None"

    def _constant(self, op: Op, kernel: Callable[..., Any], xp: Namespace) -> str | None:
        if phi_kernel.semantics(op) is pd_op.assign_value:
            return self._bind(op.attrs["values"] if xp is np else kernel())
        if tensor_type(op.results[0]).nbytes > _MAX_CACHED_BYTES:
            return None
        with np.errstate(all="ignore"):
            array = kernel()
        if xp is not np:
            return self._bind(array)
        array.flags.writeable = False
        if not array.ndim:  # ufuncs are quicker on the array, and operators on the scalar
            self._scalars[op.results[0]] = self._bind(array[()])
        return self._bind(array)

    def _call(self, op: Op, kernel: Callable[..., Any]) -> str:
        arguments, key = list(map(self._name, op.operands)), phi_kernel.key(op)
        outs = dict(self._outs(op, arguments))
        if op.results and runs_in_blocks(key) and not has_own_out(key):
            result = tensor_type(op.results[0])
            if outs or not result.is_static or result.size > destination_passing.WHOLE_ELEMENTS:
                kernel = destination_passing.in_blocks(kernel, result.dtype)
        if outs:
            listed = ", ".join(outs.get(k, "None") for k in range(len(op.results)))
            arguments.append(f"out=({listed})")
        return f"{self._bind(kernel)}({', '.join(arguments)})"

    def _outs(self, op: Op, operands: list[str]) -> Iterator[tuple[int, str]]:
        """For each result that has memory planned, an expression for that."""
        definition = phi_kernel.semantics(op)
        is_update = definition.has(Trait.UPDATE)  # its kernel takes `inplace`, not `out`
        for position, source in () if is_update else phi_kernel.pairs(op, "inplace"):
            kind = tensor_type(op.results[position])
            operand, out = op.operands[source], operands[source]
            if kind != operand.type:
                out = f"{self._bind(partial(destination_passing.reinterpreted, kind))}({out})"
            elif not is_fresh(operand):
                out = f"{self._bind(destination_passing.writable)}({out})"
            yield position, out
        for position, number in phi_kernel.pairs(op, "buffers"):
            kind = tensor_type(op.results[position])
            if number not in self._buffers:
                continue
            if not kind.is_static:
                fit = partial(
                    destination_passing.within_for, definition, phi_kernel.own_attrs(op), position
                )
                yield position, f"{self._bind(fit)}(b{number}, {', '.join(operands)})"
            elif kind == self._buffers[number]:
                yield position, f"b{number}"
            else:
                yield (
                    position,
                    f"{self._bind(partial(destination_passing.within, kind))}(b{number})",
                )


def _is_scalar(value: SSAValue) -> bool:
    return not tensor_type(value).ndim
