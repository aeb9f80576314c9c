"""Every op of the table on the rows of a mask: it stays dynamic, or gives the same when static."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pir
from pir.core.definition import unpack
from pir.lowering.passes.native_preparation import predicate_cheap_masks
from pir.transforms import simplify
from pir.transforms.specialise import specialise
from tests.support.random_dynamic_shapes import folded


def spread(array, axis):
    """With a bad row ahead of its first and another ahead of its last."""
    bad = {"f": np.nan, "i": -100}.get(array.dtype.kind, 200)
    return np.insert(array, [0, -1], np.asarray(bad).astype(array.dtype), axis)


def program_on_rows(sample, size):
    """The first axis of that size, in each operand that has one, comes from a mask."""
    axes = [x.shape.index(size) if size in x.shape else None for x in sample.arrays]
    arrays = [x if k is None else spread(x, k) for x, k in zip(sample.arrays, axes)]
    wrt = tuple(k + 1 for k, x in enumerate(arrays) if x.dtype == "float64")

    def f(mask, *xs):
        rows = [x if k is None else x[(slice(None),) * k + (mask,)] for x, k in zip(xs, axes)]
        return sum(map(folded, unpack(sample.row.call(*rows, **sample.options))))

    mask = spread(np.zeros(size), 0) == 0
    functions = [f, pir.grad(f, wrt)] if sample.differentiated and wrt else [f]
    return [(pir.trace(function, mask, *arrays), mask, arrays) for function in functions]


def outcome(program, *arrays):
    try:
        core = pir.InterpreterCore(pir.pd_op_to_kernel(program))
        return list(core.run(dict(zip(program.feeds, arrays))).values())
    except pir.Error:
        return None


@pytest.mark.sampled
def test_an_op_on_the_rows_of_a_mask(samples):
    usable = [x for x in samples if x.arrays and x.name.endswith(x.row.dtypes[0])]
    if not (usable and usable[0].row.dynamic):
        pytest.skip("it takes no operand of dynamic shape")
    for sample in usable:
        for size in {size for x in sample.arrays for size in x.shape if size > 1}:
            try:
                programs = program_on_rows(sample, size)
            except pir.Error:  # such as a size that only a static shape can give
                continue
            for program, mask, arrays in programs:
                simplify(dynamic := specialise(program), final=True)
                predicate_cheap_masks(static := dynamic.clone())
                if str(static) == str(dynamic):
                    continue
                for count in (size, 1, 0):
                    fewer = mask & (mask.cumsum() <= count)
                    found, expected = (outcome(x, fewer, *arrays) for x in (static, dynamic))
                    assert (found is None) == (expected is None), (sample.name, size, count)
                    for a, b in zip(found or (), expected or ()):
                        assert_allclose(a, b, 1e-9, 1e-9, err_msg=f"{sample.name} {size} {count}")
