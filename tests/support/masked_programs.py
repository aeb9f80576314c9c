"""Functions of `x[mask]` and `x[i:j]`, and checks of how they are compiled."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pir
from pir.core.ir.types import TensorType
from pir.core.operation import ancestors
from pir.dialects import cf, pd_kernel, pd_op
from pir.lowering.pipeline import lower

X = np.array([0.7, -0.3, 0.9, 0.2, -1.1])
A = np.random.default_rng(0).normal(size=(5, 3))
IDS = np.array([2, 99, 0, 2, -99])  # those where `X` is negative are out of range


def kernels_of(f, *args):
    """The kernel program. Lowering it generates no machine code."""
    return lower(pir.trace(f, *args), {}, pir.CPUPlace(), native=True)


def is_static(f, *args):
    results = (x for op in kernels_of(f, *args).walk() for x in op.results)
    return all(x.type.is_static for x in results if isinstance(x.type, TensorType))


def array_kernels_in(kernels):
    """The names of the ops that get no machine code, be they called from it or from Python."""
    names = set()
    for op in kernels.walk():
        if op.definition is pd_kernel.phi_kernel:
            names.add(op.attrs["kernel"].partition(":")[0])
        elif op.blocks and op.definition is not pd_kernel.jit_kernel:
            if not any(x.definition is pd_kernel.jit_kernel for x in ancestors(op)):
                names.add(op.name)
        elif op.operands and not op.name.startswith(("cf.", "pd_kernel.")):
            names.update([] if op.definition.is_native(op) else [op.name])
    return names - {"pd_op.data", "pd_op.fetch"}


def is_native(f, *args):
    return not array_kernels_in(kernels_of(f, *args))


def assert_as_on_array_kernels(f, *args, run=None):
    try:
        expected = pir.jit(f, native=False)(*args)
    except pir.Error as error:
        with pytest.raises(type(error)):
            (run or pir.jit(f))(*args)
    else:
        assert_allclose((run or pir.jit(f))(*args), expected, 1e-10, 1e-12, strict=True)


# Functions of a subscript `s` that selects among five rows, a vector and a matrix.
STATIC = {
    "sum": lambda s, x, a: pir.sqrt(x[s]).sum(),
    "mean": lambda s, x, a: a[s].mean(0) + pir.var(x[s]),
    "extremes": lambda s, x, a: x[s].max() + a[s].min(0) + a[s].max(1).sum(),
    "bools": lambda s, x, a: x * pir.any(x[s] > 0.8) + pir.all(a[s] > -1) * np.size(a[s]),
    "set": lambda s, x, a: x.at[s].set(pir.log(x[s]) * a[s, 1]),
    "add": lambda s, x, a: a.at[s, 1:].add(a[s, :2] * pir.sqrt(x[s])[:, None]),
    "second axis": lambda s, x, a: a.T.at[:, s].set(a.T[::-1, s] * x[s]),
    "beside an index": lambda s, x, a: a.T.at[(k := pir.argmax(a[0])), s].set(a.T[k - 1, s] ** 2),
    "products": lambda s, x, a: pir.sqrt(x[s]) @ a[s] + (a[s].T @ a[s]) @ a[0] + (a[s] @ a.T).sum(),
    "running sums": lambda s, x, a: x.at[s].set(pir.cumsum(x[s]) * pir.cumprod(a[s], 1)[:, 2]),
    "joined": lambda s, x, a: pir.concat([a[s], pir.stack([x[s], x[s] ** 2], 1)], 1).prod(1).sum(),
    "each row": lambda s, x, a: (
        (pir.argsort(a[s]) * pir.roll(a[s], 1, 1)).sum(0) + a[s].argmax(1).sum()
    ),
    "padded": lambda s, x, a: pir.pad(a[s].reshape(-1, 1, 3), ((0, 0), (1, 0), (0, 2))).sum(0) ** 2,
    "labels": lambda s, x, a: pd_op.cross_entropy(a[s], pir.asarray(IDS)[s]).sum(),
    "powers": lambda s, x, a: x * (2 ** (pir.asarray(abs(IDS)) * pir.sign(x).astype(int))[s]).sum(),
    "gathered": lambda s, x, a: (a[ids := pir.asarray(IDS)[s]].T * x[s] * a[ids, ids]).sum(1),
    "scattered": lambda s, x, a: a.at[pir.asarray(IDS)[s], 1].add(pir.sqrt(x[s])),
    "best": lambda s, x, a: x * pir.argmax(a[s, 0]) + pir.argmin(pir.log(a[s]), 0) @ a[0],
    "all alike": lambda s, x, a: (
        x * pir.argmax(x[s] - np.inf) + a[s].argmin(0, keepdims=True)[0, 1]
    ),
    "columns": lambda s, x, a: a[s].at[:, pir.argmax(a[1])].add(x[s])[:, [2, 0]].sum(0) ** 2,
    "softmax": lambda s, x, a: pir.softmax(x[s]) @ a[s] + pir.exp(pd_op.logsumexp(x[s])),
    "in a branch": lambda s, x, a: _branch(x[s], x).sum(),
    "in a loop": lambda s, x, a: _loop(x[s], a[s, 0]).sum(),
}
DYNAMIC = {
    "first": lambda s, x, a: x[s][0] + x[s][-1],
    "reversed": lambda s, x, a: x[s][::-1] @ x[s],
    "at most five": lambda s, x, a: x[s][:5].sum() + x[s][:2].sum(),
    "sorted": lambda s, x, a: pir.sort(x[s]) @ x[s],
    "rolled": lambda s, x, a: pir.roll(x[s], 1) @ x[s],
    "part cleared": lambda s, x, a: x[s].at[:1].set(0).sum() + x[s].at[1:].add(1).sum(),
    "window cleared": lambda s, x, a: x[s].at[(k := pir.argmin(x) - 4) : k + 1].set(0).sum(),
    "square": lambda s, x, a: pir.outer(x, x)[s].at[:, s].set(x[s]).sum(0),
    "another mask": lambda s, x, a: (x[s] * x[a[:, 0] > -9]).sum(),
    "shifted": lambda s, x, a: (x[s] * pir.roll(x, 1)[pir.roll(x, 1) > 0]).sum(),
    "a static size": lambda s, x, a: x[s] * a[0],
    "all rows": lambda s, x, a: x[s] * x,
    "a static part": lambda s, x, a: a.at[s].set(x[s]),
    "other counts": lambda s, x, a: (x[s] * pir.arange(np.size(a[s]))[::3]).sum(),
    "pairs": lambda s, x, a: pir.sin(x[s][:, None] - 2 * x[s]).sum(),
    "flattened": lambda s, x, a: a[s].reshape(3, -1).sum(1),
    "appended": lambda s, x, a: pir.concat([x[s], x[s]]).mean(),
    "written twice": lambda s, x, a: x.at[pir.asarray(IDS)[s]].set(x[s]),
    "a result": lambda s, x, a: x[s] * 2,
    "a condition": lambda s, x, a: _on_rows(x[s] > -9, x),
}


def _branch(rows, x):
    return pir.cond(x[0] > 0.5, lambda: pir.sqrt(rows) * rows, lambda: rows + x[1])


def _loop(rows, others):
    return pir.fori_loop(0, 3, lambda i, y: (pir.sin(y * others) + pir.sqrt(rows),), (rows,))[0]


def _on_rows(holds, x):
    branch = pd_op.if_(holds, [x.type])
    for block, result in ((branch.then_block, x), (branch.else_block, 0 * X)):
        with pir.Builder(block):
            cf.yield_([result])
    return branch.results[0]


def by_mask(form):
    return lambda x, a, low, high: form((x > low) & (x < high), x, a)


def by_slice(form):
    return lambda x, a, start, stop: form(slice(start, stop), x, a)


def twice(f):
    """In a loop, so that a gradient's rows pass over a tape."""

    def looped(x, a, *limits):
        step = lambda i, x, a: (x * 0.99 + pir.tanh(f(x, a, *limits)).sum() / 99, a * 1.01)
        return pir.fori_loop(0, 2, step, (x, a))[0].sum()

    return looped


def slopes(f):
    return lambda *args: pir.concat(pir.grad(f, (0, 1))(*args), None)


SELECTORS = [
    (by_mask, [(0.0, 9.0), (0.8, 9.0), (5.0, 9.0), (-9.0, 9.0)]),
    (by_slice, [(2, 4), (-3, -2), (3, 1), (-9, 9)]),
]
