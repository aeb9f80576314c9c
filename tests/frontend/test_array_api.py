"""The function level against NumPy. The op table holds the ops below it in every dtype."""

import inspect
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pir
from pir.core.definition import unpack
from pir.dialects import pd_op

rng = np.random.default_rng(0)
ARRAYS = {
    "s": np.array(1.5),
    "v": rng.normal(size=5),
    "m": rng.normal(size=(3, 5)),
    "t": rng.normal(size=(2, 3, 5)),
    "q": rng.normal(size=(2, 5, 5)) + 6 * np.eye(5),
    "i": np.array([2, 0, 3, 1, 1], "int32"),
    "n": np.array(7),
}

# Each takes a namespace, then those of the arrays that it names.
CALLS = {
    "filled": lambda xp, m: (
        xp.zeros(3),
        xp.ones((1, 2), xp.int8),
        xp.full(2, 7),
        xp.eye(2, 3, k=1),
    ),
    "filled like": lambda xp, i, n: (xp.zeros_like(i), xp.ones_like(i, bool), xp.full_like(i, n)),
    "copies": lambda xp, v: (xp.copy(v), xp.real(v), xp.imag(v), xp.conj(v), xp.astype(v, xp.int8)),
    "linspace": lambda xp, s, v: (
        xp.linspace(0, 1, 7),
        xp.linspace(-3, 9, 5, endpoint=False, dtype=xp.int32),
        xp.linspace(s, v, 3),
        xp.linspace(s, 4, 1),
    ),
    "meshgrid": lambda xp, v, m: (*xp.meshgrid(v, m[:, 0]), *xp.meshgrid(v, v[:2], indexing="ij")),
    "triangles": lambda xp, m: (xp.tril(m), xp.triu(m, k=2)),
    "reshape": lambda xp, t: (
        xp.reshape(t, (5, -1)),
        xp.ravel(t),
        xp.squeeze(xp.expand_dims(t, 1), 1),
    ),
    "axes": lambda xp, t: (
        xp.permute_dims(t, (1, 2, 0)),
        xp.transpose(t),
        xp.moveaxis(t, (0, -1), (1, 0)),
        xp.swapaxes(t, 0, -1),
        xp.matrix_transpose(t),
        xp.flip(t, axis=(0, 2)),
    ),
    "broadcast_shapes": lambda xp, s: (xp.ones(xp.broadcast_shapes((2, 1), (3,), ())),),
    "broadcast": lambda xp, s, v, m: (xp.broadcast_to(v, (2, 5)), *xp.broadcast_arrays(s, m, v)),
    "join": lambda xp, s, v, m: (
        xp.concat([m, m], axis=1),
        xp.concatenate((v, v), 0),
        xp.stack([v, v], axis=-1),
        xp.vstack([v, m]),
        xp.hstack([s, v]),
        xp.hstack([m, m]),
    ),
    "split": lambda xp, t: (*xp.split(t, 3, axis=1), *xp.split(t, [1, 4, 9], -1)),
    "roll": lambda xp, m, n: (
        xp.roll(m, 4),
        xp.roll(m, (1, -7), (0, 1)),
        xp.roll(m, 2, axis=(0, 1)),
        xp.roll(m, n, axis=1),
    ),
    "repeat": lambda xp, m: (
        xp.repeat(m, 2),
        xp.repeat(m, 0, 1),
        xp.repeat(m, [2, 0, 1], axis=0),
        xp.tile(m, 2),
    ),
    "dynamic repeat": lambda xp, m, i, n: (xp.repeat(m, i, axis=1), xp.repeat(m, n, axis=0)),
    "pad": lambda xp, m: (xp.pad(m, 1), xp.pad(m, (0, 2), constant_values=3), xp.pad(m, 4, "wrap")),
    "take": lambda xp, m, i: (
        xp.take(m, i, axis=1),
        xp.take(m, [7]),
        xp.take_along_axis(m, i[None], axis=1),
    ),
    "fold": lambda xp, t: (
        xp.sum(t),
        xp.sum(t, 1, dtype=xp.float64, keepdims=True),
        xp.prod(t, axis=0),
        xp.mean(t, -1),
        xp.max(t, axis=(0, 1)),
        xp.min(t),
        xp.any(t > 1, axis=0),
        xp.all(t < 1, axis=0),
        xp.count_nonzero(t > 0, axis=1),
        xp.var(t, axis=1, correction=1),
        xp.std(t, 0),
    ),
    "running": lambda xp, m, i: (
        xp.cumsum(m),
        xp.cumprod(m, 0),
        xp.cumulative_sum(i, include_initial=True),
        xp.cumulative_prod(m, axis=-1, include_initial=True),
    ),
    "diff": lambda xp, m: (
        xp.diff(m),
        xp.diff(m > 0, n=2, axis=0),
        xp.diff(m, prepend=0, append=m),
    ),
    "search": lambda xp, v, m: (
        xp.argmax(m),
        xp.argmin(m, axis=0, keepdims=True),
        xp.sort(m, axis=0),
        xp.argsort(m, stable=True),
        xp.searchsorted(v, m, side="right", sorter=xp.argsort(v)),
        xp.where(m > 0, m, 2),
    ),
    "dynamic nonzero": lambda xp, m: (*xp.nonzero(m > 0), *xp.where(m[0] < 0)),
    "products": lambda xp, s, v, m, t, q: (
        xp.matmul(m, v),
        xp.dot(v, v),
        xp.dot(s, m),
        np.tensordot(t, q, (-1, -2)) if xp is np else xp.dot(t, q),  # NumPy 2.6 deprecates its own
        xp.outer(v, m),
        xp.vecdot(t, v),
        xp.vecdot(t, m, axis=-2),
        xp.tensordot(t, m),
        xp.tensordot(v, m, axes=0),
        xp.tensordot(t, q, axes=([0, 2], [0, 1])),
        xp.einsum("bij,j", t, v),
    ),
    "diagonals": lambda xp, v, m, t: (
        xp.diag(v),
        xp.diag(v, 2),
        xp.diag(v, k=-1),
        xp.diag(m, 3),
        xp.diagonal(t, -1, 2, 0),
        xp.linalg.diagonal(t, offset=1),
        xp.linalg.trace(t),
    ),
    "systems": lambda xp, v, q: (
        xp.linalg.solve(q, v),
        xp.linalg.inv(q),
        xp.linalg.cholesky(q @ q.mT, upper=True),
    ),
    "norms": lambda xp, m, i: (
        *(xp.linalg.vector_norm(m, axis=1, ord=p) for p in (0, 1, 2, 3, -1, xp.inf, -xp.inf)),
        xp.linalg.vector_norm(i, keepdims=True),
        xp.linalg.norm(m),
        xp.linalg.norm(m, 1, 0),
    ),
    "rounding": lambda xp, m, i: (
        xp.clip(m, -0.5, 1),
        xp.clip(m, max=0),
        xp.round(m, 2),
        xp.round(i * 7, -1),
    ),
    "close": lambda xp, v: (xp.isclose(v, v + 1e-6), xp.allclose(v, v), xp.isclose(v, xp.inf)),
    "methods": lambda xp, v, m, i: (
        *(m.prod(0), m.var(ddof=1), m.std(axis=1), m.cumsum(1), m.cumprod(), m.argmax(1)),
        *(m.argmin(), m.argsort(), m.take(i, 1), m.dot(v), m.diagonal(), m.trace(), m.ravel()),
        *(m.flatten(), m.swapaxes(0, 1), m.repeat(2, 0), m.round(1), m.clip(0, 1), m.copy()),
    ),
    "plain arrays on the left": lambda xp, m: (np.ones((2, 3)) @ m, np.arange(5) * m, np.exp(m)),
}


def arguments(call):
    return {name: ARRAYS[name] for name in list(inspect.signature(call).parameters)[1:]}


def check(found, call):
    for k, pair in enumerate(zip(found, unpack(call(np, **arguments(call))), strict=True)):
        assert_allclose(*map(np.asarray, pair), 1e-12, 1e-14, err_msg=f"result {k}", strict=True)


def program_of(call, xp, dynamic=False):
    program = pir.Program()
    with pir.Builder(program.block):
        values = [
            pd_op.data(name, (-1,) * x.ndim if dynamic else x.shape, x.dtype)
            for name, x in arguments(call).items()
        ]
        for k, result in enumerate(call(xp, *values)):
            pd_op.fetch(result, f"out{k}")
    return program


@pytest.mark.parametrize("name", CALLS)
def test_functions_agree_with_numpy(name):
    call, feed = CALLS[name], arguments(CALLS[name])
    check(call(pir, **feed), call)
    check(pir.compile(program_of(call, np), native=False).run(feed).values(), call)
    dynamic = pir.pd_op_to_kernel(program_of(call, pir, dynamic=True))
    check(pir.InterpreterCore(dynamic).run(feed).values(), call)


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("dynamic", [False, True], ids=["static", "specialised"])
def test_functions_are_native_once_the_feeds_have_shapes(name, dynamic):
    call, feed = CALLS[name], arguments(CALLS[name])
    core = pir.compile(program_of(call, pir, dynamic))
    check(core.run(feed).values(), call)
    assert "phi_kernel" not in str(core.kernel_program(feed))


def test_elementwise_functions_are_the_ufuncs_of_their_names():
    names = [name for name in dir(pir) if isinstance(getattr(np, name, None), np.ufunc)]
    assert len(names) > 65
    for name in set(names) - {"matmul", "vecdot"}:
        ufunc = getattr(np, name)
        operands = [ARRAYS["i"], ARRAYS["i"][::-1]][: ufunc.nin]
        with np.errstate(all="ignore"):
            assert_allclose(getattr(pir, name)(*operands), ufunc(*operands), err_msg=name)


def test_functions_have_names_signatures_and_docstrings():
    for module in (pir, pir.linalg):
        for name in dir(module):
            function = getattr(module, name)
            if inspect.isfunction(function) and name in (*dir(np), *pir.linalg.__all__):
                assert function.__doc__, name
    assert (pir.tanh.__name__, pir.sum.__name__) == ("tanh", "sum")
    assert list(inspect.signature(pir.sum).parameters) == ["x", "axis", "dtype", "keepdims"]


def test_dtype_functions_and_the_namespace_of_a_traced_value():
    def f(x, number):
        xp = x.__array_namespace__()
        assert xp is pir
        assert xp.result_type(x, number) == xp.result_type(x, 1, xp.int8) == xp.float32
        assert np.result_type(x, np.float64) == xp.float64
        assert xp.can_cast(x, xp.float64) and not xp.can_cast(x, xp.int64)
        assert xp.isdtype(x.dtype, "real floating") and xp.iinfo(xp.int8).max == 127
        assert (np.shape(x), np.ndim(x), np.size(x)) == ((2,), 1, 2)
        return xp.unstack(x[:, xp.newaxis] * xp.finfo(x).eps), xp.full((2,), number), xp.empty(1)

    rows, filled, empty = pir.jit(f)(np.float32([2**23, 2**24]), 0.5)
    assert (np.array(rows).tolist(), filled.tolist(), empty.tolist()) == (
        [[1], [2]],
        [0.5] * 2,
        [0],
    )


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda m: np.packbits(m), "no counterpart of numpy.packbits"),
        (lambda m: np.var(m, mean=0), "numpy.var of a traced value.*mean"),
        (lambda m: pir.arange(0, 5, 0), "never ends"),
        (lambda m: pir.cumulative_sum(m), "needs an axis"),
        (lambda m: pir.split(m, 2), "does not split into 2"),
        (lambda m: pir.repeat(m, -1), "cannot be negative"),
        (lambda m: pir.repeat(m[0], m[1]), "must be integers, not float64"),
        (lambda m: pir.asarray([1, 300], pir.uint8), "300 out of bounds for uint8"),
        (lambda m: pd_op.any(m, dtype=float), "must be cast to bool"),
        (lambda m: pd_op.nearest_interp(m[None], scale=2), "a scale for each axis"),
        (lambda m: m[0 : 1 : [1, 2]], "must have rank 0"),
        (lambda m: pir.pad(m, -1), "not the widths"),
        (lambda m: pir.pad(m, 1, "mean"), "no mode 'mean'"),
        (lambda m: pir.take_along_axis(m, [0]), "integers of rank 2"),
        (lambda m: pir.argmax(m[:0], 0), "no element to pick"),
        (lambda m: pir.searchsorted(m, 0), "must be a vector"),
        (lambda m: pir.einsum("ij,jk", m), "not an equation for 1 operands"),
        (lambda m: pir.einsum("ijk", m), "operand of rank 2"),
        (lambda m: pir.einsum("ij->k", m), "labels of the operands"),
        (lambda m: pir.einsum("ii", m), "differ in size"),
        (lambda m: pir.einsum("ij,jk", m, m), "do not broadcast"),
        (lambda m: pir.tensordot(m, m, 1), "sizes 5 and 3"),
        (lambda m: pir.linalg.solve(m, m), "square matrix"),
        (lambda m: pir.linalg.norm(m, 3), "no matrix norm"),
        (lambda m: pir.cross_entropy(m, [0, 1]), r"must have shape \[3\]"),
        (lambda m: m[np.ones(4, bool)], "does not match"),
    ],
)
def test_mistakes_are_named_with_the_line_that_made_them(mistake, message):
    with pytest.raises(pir.Error, match=f"test_array_api.py.*{message}"):
        pir.trace(mistake, ARRAYS["m"])


@pytest.mark.parametrize(
    ("f", "good", "bad", "message"),
    [
        (lambda xp, n: xp.asarray(n, xp.int8), 127, 128, "does not fit in int8"),
        (lambda xp, n: xp.full(2, n, xp.uint8), 255, -1, "does not fit in uint8"),
        (lambda xp, n: xp.repeat(np.arange(2), n), 2, -1, "cannot be negative"),
        (lambda xp, step: xp.arange(0, 5, step), 2, 0, "never ends"),
        (lambda xp, step: xp.arange(0, 5, step), 2.0, 0.0, "never ends"),
        (lambda xp, stop: xp.arange(stop), 2.5, np.inf, "never ends"),
        (lambda xp, n: xp.split(xp.arange(n), 2)[1], 4, 5, "does not split into 2"),
    ],
)
def test_a_number_that_makes_no_sense_is_an_error_traced_or_not(jit, f, good, bad, message):
    for call in (partial(f, pir), jit(partial(f, pir))):
        assert_array_equal(call(good), f(np, good), strict=True)
        with pytest.raises(pir.Error, match=f"{message}|out of bounds"):
            call(bad)


def test_the_most_negative_traced_shift(jit):
    assert jit(pir.roll)(np.arange(3), -(2**63)).tolist() == [2, 0, 1]


@pytest.mark.parametrize(
    "f",
    [
        lambda m: pir.tile(m[:1], (2, 1)),
        lambda m: pir.repeat(m, 1, 0),
        lambda m: pir.take(m, 0, 0),
        lambda m: pir.pad(m, 0, "edge"),
        lambda m: pir.roll(m, (), ()),
        lambda m: pir.meshgrid(m[0], m[1])[0],
    ],
)
def test_outside_a_trace_a_result_is_a_new_array_where_numpys_is(f):
    result = f(ARRAYS["m"])
    assert result.flags.writeable and not np.shares_memory(result, ARRAYS["m"])
