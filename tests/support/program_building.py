"""Short ways to make and look at programs."""

import numpy as np
from numpy.testing import assert_allclose

import pir
from pir.core.definition import unpack
from pir.dialects import pd_op


def build(function, *shapes, dtype="float64"):
    """A program that feeds `x0`, `x1`, ... to `function` and fetches what that returns."""
    program = pir.Program()
    with pir.Builder(program.block):
        inputs = [pd_op.data(f"x{k}", shape, dtype) for k, shape in enumerate(shapes)]
        for k, result in enumerate(unpack(function(*inputs))):
            pd_op.fetch(result, f"out{k}")
    return program


def computing_ops(program):
    """The short names of the ops besides feeds, fetches, constants and yields."""
    names = (op.name.partition(".")[2] for op in program.walk())
    return [name for name in names if name not in ("data", "fetch", "full", "yield")]


def random_feed(program, batch=3):
    rng = np.random.default_rng(0)
    feeds = [op.attrs for op in program.walk() if op.definition is pd_op.data]
    sized = lambda shape: [batch if size == -1 else size for size in shape]
    return {x["name"]: rng.uniform(-2, 2, sized(x["shape"])).astype(x["dtype"]) for x in feeds}


def run_plainly(program, feed):
    is_lowered = any(op.name.startswith("pd_kernel") for op in program.walk())
    return pir.InterpreterCore(program if is_lowered else pir.pd_op_to_kernel(program)).run(feed)


def transformed(program, pipeline, feed=None):
    """`program` after `pipeline`, which must change neither its answers nor its feeds."""
    feed = random_feed(program) if feed is None else feed
    expected = run_plainly(program, feed)
    pir.PassManager(pipeline, verify_each=True).run(program)
    assert str(pir.parse(str(program))) == str(program)
    given = {name: np.array(array) for name, array in feed.items()}
    for _ in range(2):  # a run must leave nothing behind for the next
        for name, found in run_plainly(program, given).items():
            assert_allclose(found, expected[name], rtol=1e-6, strict=True)
    for name, array in feed.items():
        np.testing.assert_array_equal(given[name], array)
    return program
