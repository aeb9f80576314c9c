"""Native code tries plain products in the chain rule, and never shows a wrong guess."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from test_ops import ROWS

import pir
from pir.core.registry import DEFINITIONS


def masked_root(x):
    return pir.sum(pir.where(x > 0, pir.sqrt(x), 0))


def descend(x):
    """The gradient decides how long the loop runs, so a NaN in it would end the loop unseen."""
    test = lambda steps, x: pir.max(pir.grad(masked_root)(x)) > 0.1
    return pir.while_loop(test, lambda steps, x: (steps + 1, x * 2), (0, x))[0]


@pytest.mark.parametrize("size", [2, 100])
@pytest.mark.parametrize(
    "f",
    [
        pir.grad(masked_root),
        lambda x: pir.grad(masked_root)(x) > -1,
        lambda x: 1 ** pir.grad(masked_root)(x),
        lambda x: pir.grad(masked_root)(x).astype("float16")[::-1],
        lambda x: (pir.grad(masked_root)(x) + 3).astype("int32"),
        descend,
    ],
)
def test_a_lane_left_out_is_zero_whichever_call_first_meets_one(f, size):
    native, plain = pir.jit(f), pir.jit(f, native=False)
    clean = np.linspace(1, 2, size)
    for x in (clean, clean - 1.5, clean):
        assert_allclose(native(x), plain(x), rtol=1e-14, equal_nan=False, strict=True)


KEEPING = [
    row
    for row in ROWS
    if getattr(DEFINITIONS.get(f"pd_op.{row.op}"), "keeps_nan", False) and "float64" in row.dtypes
]


@pytest.mark.parametrize("row", KEEPING, ids=lambda row: row.op)
def test_ops_that_claim_to_keep_nan_do(row):
    random, case = np.random.default_rng(0), row.cases[-1]
    arrays = case.arrays(random, "float64")
    before = row.call(*arrays, **case.options)
    for x in (x for x in arrays if x.dtype.kind == "f"):
        x.flat[random.integers(x.size)] = np.nan
    after = row.call(*arrays, **case.options)
    assert_array_equal(np.where(np.isnan(after), before, after), before)
