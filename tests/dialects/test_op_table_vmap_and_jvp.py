"""The op table under `vmap` and `jvp`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pir
from pir.core.definition import unpack
from pir.core.ir.registry import DEFINITIONS
from pir.core.ir.traits import Trait
from tests.support.op_table import ROWS, STEP, TOLERANCE, floats, noise_like, unoptimised

# Some of their cases have a size, a window, a table or filters of their own in each element.
BY_LANES = {
    *("arange", "iota", "full_with_tensor", "nonzero", "dynamic_read", "dynamic_write"),
    *("index", "index_put", "index_add", "searchsorted", "conv2d", "conv3d"),
}


@pytest.fixture(params=ROWS, ids=[row.op for row in ROWS])
def row(request):
    return request.param


def cases_of(row):
    is_elementwise = Trait.ELEMENTWISE in getattr(DEFINITIONS.get(f"pd_op.{row.op}"), "traits", ())
    return [case for case in row.cases[-1 if is_elementwise else 0 :] if case.operands]


def reference(row, case, arrays):
    with np.errstate(all="ignore"):
        return [np.asarray(x) for x in unpack(row.reference(*arrays, **case.options))]


def run(program, arrays):
    names = [op.attrs["name"] for op in program.walk() if op.name == "pd_op.data"]
    return list(unoptimised(program).run(dict(zip(names, arrays))).values())


def test_vmap(row):
    rng = np.random.default_rng(0)
    for turn, case in enumerate(cases_of(row)):
        first, second = (case.arrays(rng, row.dtypes[0]) for _ in range(2))
        everything = range(len(first))
        for mapped in {everything, range(k := turn % len(first), k + 1)}:
            elements = first, [second[k] if k in mapped else first[k] for k in everything]
            args = [np.stack(x) if k in mapped else x[0] for k, x in enumerate(zip(*elements))]
            axes = [0 if k in mapped else None for k in everything]
            f = pir.vmap(lambda *xs, case=case: list(unpack(row.call(*xs, **case.options))), axes)
            program = pir.trace(f, *args)
            has_loop = any(op.regions for op in program.walk())
            assert not has_loop or row.op in {*BY_LANES, "rnn"}
            pairs = list(zip(*(reference(row, case, element) for element in elements)))
            if any(a.shape != b.shape for a, b in pairs):
                with pytest.raises(pir.Error, match="cannot be stacked"):
                    run(program, args)
                continue
            for found, pair in zip(run(program, args), pairs, strict=True):
                tolerance = 100 * TOLERANCE.get(found.dtype.name, 0)
                assert_allclose(found, np.stack(pair), tolerance, tolerance, strict=True)


def test_jvp(row):
    rng = np.random.default_rng(0)
    for case in cases_of(row) if row.differentiable else ():
        arrays = case.arrays(rng, row.dtypes[0])
        moved = floats(arrays)
        directions = [noise_like(rng, arrays[k]) for k in moved]

        def with_floats(arrays, values, moved=moved):
            return [dict(zip(moved, values)).get(k, x) for k, x in enumerate(arrays)]

        def tangents(*xs, case=case, moved=moved, directions=directions):
            f = lambda *values: list(unpack(row.call(*with_floats(xs, values), **case.options)))
            return pir.jvp(f, [xs[k] for k in moved], directions)[1]

        nudged = (
            [np.asarray(arrays[k] + step * v) for k, v in zip(moved, directions)]
            for step in (STEP, -STEP)
        )
        above, below = (reference(row, case, with_floats(arrays, end)) for end in nudged)
        found = run(pir.trace(tangents, *arrays), arrays)
        for k in floats(above):
            assert_allclose(found[k], (above[k] - below[k]) / (2 * STEP), 1e-5, 1e-6, strict=True)
