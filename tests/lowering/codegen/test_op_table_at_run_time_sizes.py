"""Every op of the table, compiled with all sizes dynamic, gives what its array kernel gives."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pir
from pir.core.definition import unpack
from pir.dialects import pd_op
from pir.lowering.pipeline import lower
from tests.support.masked_programs import array_kernels_in
from tests.support.op_table import TOLERANCE, floats, unoptimised

# With all sizes dynamic, these have only array kernels. `test_dynamic_feeds` has dynamic batches.
NEED_STATIC_SIZES = {
    *("patches", "add_patches", "reduce_windows", "pool2d", "pool3d"),
    *("conv2d", "conv3d", "conv2d_transpose", "conv3d_transpose"),
    *("solve", "cholesky", "cholesky_or_nan", "triangular_solve", "lu", "swap_rows"),
    *("det", "slogdet", "fft_c2c", "array_extend"),
}


def program_of(samples):
    """One for all the samples, since compiling is what takes the time."""
    program = pir.Program()
    with pir.Builder(program.block):
        for number, sample in enumerate(samples):
            xs = [
                pd_op.data(f"x{number}_{k}", (-1,) * x.ndim, x.dtype)
                for k, x in enumerate(sample.arrays)
            ]
            results = list(unpack(sample.row.call(*xs, **sample.options)))
            if sample.differentiated and floats(xs) and floats(results):
                loss = sum(pir.log1p(abs(results[k]) ** 2).sum() for k in floats(results))
                results += pir.append_backward(loss, [xs[k] for k in floats(xs)]).values()
            for k, result in enumerate(results):
                pd_op.fetch(result, f"y{number}_{k}")
        # With no loop in the program, a sort would be left to its array kernel.
        count = pd_op.data("count", (), "int64")
        pd_op.fetch(pir.fori_loop(0, count, lambda i, y: (y * i,), (count,))[0], "looped")
    return program


def cut(x, size, count):
    return x[(*(slice(count if n == size else n) for n in x.shape), ...)]


def feeds_of(samples):
    """The samples, and then each of their sizes in turn cut to 1 and to 0."""
    named = [{f"x{n}_{k}": x for k, x in enumerate(s.arrays)} for n, s in enumerate(samples)]
    whole = {name: x for arrays in named for name, x in arrays.items()} | {"count": np.int64(0)}
    yield whole
    for arrays in named:
        for size in {size for x in arrays.values() for size in x.shape if size > 1}:
            for count in (1, 0):
                yield whole | {name: cut(x, size, count) for name, x in arrays.items()}


def outcome(core, feed):
    try:
        return core.run(feed)
    except pir.Error as error:
        return error


@pytest.mark.sampled
def test_an_op_with_dynamic_sizes(samples):
    usable = [x for x in samples if x.arrays and x.name.endswith(x.row.dtypes[0])]
    if not (usable and usable[0].row.dynamic and usable[0].row.native):
        pytest.skip("it has no native code that takes an operand of dynamic shape")
    program = program_of(usable)
    kernels = lower(program, {}, pir.CPUPlace(), native=True)
    called = array_kernels_in(kernels) - {"pd_op.as_real", "pd_op.as_complex"}
    assert bool(called) == (usable[0].row.op in NEED_STATIC_SIZES), called
    native, plain = pir.InterpreterCore(kernels), unoptimised(program)
    for turn, feed in enumerate(feeds_of(usable)):
        found, expected = outcome(native, feed), outcome(plain, feed)
        case = str({name: x.shape for name, x in feed.items()})
        assert isinstance(found, dict) == isinstance(expected, dict), (case, found, expected)
        if isinstance(expected, pir.Error):
            assert turn > 0, expected
            continue
        for name, x in expected.items():
            if tolerance := TOLERANCE.get(x.dtype.name):
                atol = tolerance * np.abs(x[np.isfinite(x)]).max(initial=1)
                assert_allclose(
                    found[name], x, tolerance, atol, err_msg=f"{name} {case}", strict=True
                )
            else:
                assert_array_equal(found[name], x, f"{name} {case}", strict=True)
