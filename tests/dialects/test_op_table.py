"""Every op against NumPy and finite differences. The rows are in `support/op_rows/`."""

from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

import pir
from pir.core.definition import unpack
from pir.core.definition.grad_op import GradOp
from pir.core.ir.registry import DEFINITIONS
from tests.support.op_table import ROWS, check_values_and_derivatives, samples_of, unoptimised
from tests.support.paths import TESTS

# Ops that compute nothing by themselves, and the file that tests each.
STRUCTURAL = {
    "builtin.combine": "dialects/test_list_parameter_and_stack_ops.py",
    "builtin.parameter": "dialects/test_list_parameter_and_stack_ops.py",
    "builtin.set_parameter": "dialects/test_list_parameter_and_stack_ops.py",
    "builtin.split": "dialects/test_list_parameter_and_stack_ops.py",
    "cf.has_elements": "core/test_builder.py",
    "cf.stack_create": "core/test_builder.py",
    "cf.stack_size": "dialects/test_list_parameter_and_stack_ops.py",
    "cf.tuple_pop": "core/test_builder.py",
    "cf.tuple_push": "core/test_builder.py",
    "cf.yield": "core/test_builder.py",
    "debug.check_finite": "dialects/test_debug.py",
    "debug.print": "dialects/test_debug.py",
    "debug.raise": "dialects/test_raise_and_write.py",
    "debug.start": "display/test_profile.py",
    "debug.stop": "display/test_profile.py",
    "debug.tally": "display/test_profile.py",
    "debug.watch": "dialects/test_debug.py",
    "debug.write": "dialects/test_raise_and_write.py",
    "pd_kernel.jit_kernel": "interpreter/test_native_loops.py",
    "pd_kernel.call_on_pairs": "lowering/test_complex_splitting.py",
    "pd_op.standard_gamma": "dialects/test_random_ops.py",
    "pd_kernel.check_index": "dialects/test_old_kernel_checks.py",
    "pd_kernel.check_size": "dialects/test_old_kernel_checks.py",
    "pd_kernel.memcpy": "interpreter/cuda/test_cuda_place.py",
    "pd_kernel.phi_kernel": "core/test_builder.py",
    **{
        f"pd_op.{name}": "distributed/test_collectives.py"
        for name in ("all_gather", "all_reduce", "broadcast", "reduce", "reduce_scatter")
    },
    "pd_op.custom_vjp": "autodiff/test_derivatives.py",
    "pd_op.data": "core/test_builder.py",
    "pd_op.fetch": "core/test_builder.py",
    "pd_op.if": "autodiff/test_control_flow_regressions.py",
    "pd_op.while": "core/test_builder.py",
}

WAYS = {
    "numpy": SimpleNamespace(core=partial(pir.compile, native=False), dynamic=False, native=False),
    "native": SimpleNamespace(core=pir.compile, dynamic=False, native=True),
    "dynamic": SimpleNamespace(core=unoptimised, dynamic=True, native=False),
}


@pytest.fixture(params=WAYS)
def way(request):
    """How a program is run, and whether its feeds are declared with dynamic sizes."""
    return WAYS[request.param]


def test_values_and_derivatives(samples, way):
    check_values_and_derivatives(samples, way)


def _is_refused(sample):
    try:
        sample.row.call(*sample.arrays, **sample.options)
    except pir.Error:
        return True
    return False


@pytest.mark.parametrize("number", range(len(ROWS)), ids=[row.op for row in ROWS])
@pytest.mark.filterwarnings("ignore::numpy.exceptions.ComplexWarning")
@pytest.mark.sampled
def test_complex_operands_are_refused_or_right(number):
    samples = samples_of(number, ("complex128",))[-2:]
    is_complex = any(x.dtype.kind == "c" for sample in samples for x in sample.arrays)
    if is_complex and "int" not in ROWS[number].dtypes[0] and not any(map(_is_refused, samples)):
        check_values_and_derivatives(samples, WAYS["native"])


def test_outside_a_trace(samples):
    for sample in samples:
        results = unpack(sample.row.call(*sample.arrays, **sample.options))
        sample.check([np.asarray(result) for result in results])


def test_every_op_has_a_row():
    """A `<op>_grad` is held by the row of its forward op."""
    declared = {
        name for name, op in DEFINITIONS.items() if op.is_built_in and not isinstance(op, GradOp)
    }
    assert declared - {f"pd_op.{row.op}" for row in ROWS} == STRUCTURAL.keys()
    assert all((TESTS / file).exists() for file in STRUCTURAL.values())
