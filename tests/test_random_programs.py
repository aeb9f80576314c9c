"""Seeded random programs: every pipeline must give what the plain lowering gives."""

import random

import numpy as np
import pytest
from building import build, random_feed, run_plainly
from numpy.testing import assert_allclose, assert_array_equal

import pir
from pir.dialects import cf, pd_op

SIDE = 4  # a matrix is too large for registers, so native code plans memory for it too

FORMULAS = [
    lambda a, b, i: a + b,
    lambda a, b, i: a + -b,
    lambda a, b, i: pir.tanh(a * b),
    lambda a, b, i: pd_op.sigmoid(a),
    lambda a, b, i: pir.where(a > 0.123, a, b),
    lambda a, b, i: pir.sin(a @ b),
    lambda a, b, i: pd_op.add_n([a, b, a]) / 4,
    lambda a, b, i: a * 1,
    lambda a, b, i: a - b[i],
    lambda a, b, i: pd_op.full([SIDE, SIDE], 0.0, "float64"),
    lambda a, b, i: a.T,
    lambda a, b, i: a[::-1],
    lambda a, b, i: a.reshape(-1).reshape(SIDE, SIDE),
    lambda a, b, i: pd_op.expand(a[1], [SIDE, SIDE]),
    lambda a, b, i: pd_op.concat([a[:1] * 2, -b[1:]]),
    lambda a, b, i: a.at[i].set(b[0]),
    lambda a, b, i: a.at[i].add(b[i]),
    lambda a, b, i: a.at[1:].set(b[:-1]),
    lambda a, b, i: a.at[:, 0].add(1.0),
]


class Author:
    """Writes ops on square matrices. Any value in scope may be read again, or never."""

    def __init__(self, seed):
        self.random = random.Random(seed)

    def pick(self, values, count):
        recent = lambda: values[-1 - min(int(self.random.expovariate(0.5)), len(values) - 1)]
        return [recent() for _ in range(count)]

    def block(self, values, index, depth):
        values = list(values)
        for _ in range(self.random.randint(1, 9 - 2 * depth)):
            if depth < 3 and self.random.random() < 0.25:
                structure = self.random.choice([self.loop, self.loop, self.branch, self.stack])
                values += structure(values, index, depth + 1)
            else:
                values.append(self.random.choice(FORMULAS)(*self.pick(values, 2), index))
        return values

    def loop(self, values, index, depth):
        count, trips = self.random.randint(1, 3), self.random.randint(0, 3)
        step = lambda i, *state: tuple(self.pick(self.block([*values, *state], i, depth), count))
        return pir.fori_loop(0, trips, step, tuple(self.pick(values, count)))

    def branch(self, values, index, depth):
        side = lambda: tuple(self.pick(self.block(values, index, depth), 2))
        return pir.cond(self.pick(values, 1)[0][0, 0] > 0.123, side, side)

    def stack(self, values, index, depth):
        _, inlet, outlet = cf.stack_create()
        cf.tuple_push(inlet, self.pick(values, 2))
        return [self.block(values, index, depth)[-1], *cf.tuple_pop(outlet)]

    def function(self, x, y):
        results = self.pick(self.block([x, y], 2, depth=0), 3)
        if self.random.random() < 0.5:
            return results
        return [*results, pir.append_backward(results[0] * results[1], wrt=[x])[x]]


def check(seed, native):
    program = build(Author(seed).function, [SIDE, SIDE], [SIDE, SIDE])
    feed = random_feed(program)
    for array in feed.values():
        array.flags.writeable = False
    expected = run_plainly(program, feed)
    cores = [pir.compile(program)] if native else []
    for simplification in ("", "simplify,"):
        copy = program.clone()
        pir.PassManager(f"{simplification}pd_op_to_kernel,inplace,memory_optimize").run(copy)
        cores.append(pir.InterpreterCore(copy))
    for core in cores:
        first, second = core.run(feed), core.run(feed)
        for name, array in expected.items():
            assert_allclose(first[name], array, 1e-7, 1e-9, err_msg=f"seed {seed}", strict=True)
            first[name][...] = np.nan  # a result shares memory with nothing else
            assert_array_equal(np.isnan(second[name]), False)


@pytest.mark.parametrize("seed", range(60))
def test_no_pipeline_changes_an_answer(seed):
    check(seed, native=seed % 6 == 0)


@pytest.mark.parametrize("view", [lambda z: z.T, lambda z: pd_op.expand(z[1], [SIDE, SIDE])])
def test_a_loop_may_yield_a_view_of_its_own_variable(run, view):
    function = lambda x: pir.fori_loop(0, 3, lambda i, z: (view(z),), (x,))[0].at[0].set(1)
    program = build(function, [SIDE, SIDE])
    feed = random_feed(program)
    given = feed["x0"].copy()
    assert_array_equal(run(program, feed)["out0"][1:], view(view(view(given)))[1:])
    assert_array_equal(feed["x0"], given)
