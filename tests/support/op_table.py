"""All rows of `op_rows/`, and the check of a row against NumPy and finite differences."""

import importlib
import pkgutil
from collections import Counter
from dataclasses import dataclass
from functools import cache, partial
from types import SimpleNamespace

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

import pir
from pir.core.definition import unpack
from pir.core.ir.registry import DEFINITIONS
from pir.dialects import pd_op
from tests.support import op_rows

ROWS = [
    row
    for module in pkgutil.iter_modules(op_rows.__path__)
    for row in importlib.import_module(f"{op_rows.__name__}.{module.name}").ROWS
]

TOLERANCE = {"float64": 1e-12, "float32": 1e-5, "float16": 4e-3}
TOLERANCE |= {"complex128": 1e-12, "complex64": 1e-5}
STEP = 1e-6


def unoptimised(program):
    return pir.InterpreterCore(pir.pd_op_to_kernel(program, pir.CPUPlace()))


@dataclass
class Sample:
    """A case of a row, with its operands drawn."""

    row: op_rows.Row
    name: str
    arrays: list
    options: dict
    differentiated: bool

    def expected(self, arrays=None):
        with np.errstate(all="ignore"):
            results = self.row.reference(*(arrays or self.arrays), **self.options)
        return [np.asarray(result) for result in unpack(results)]

    def check(self, results):
        for found, expected in zip(results, self.expected(), strict=True):
            assert (found.shape, found.dtype) == (expected.shape, expected.dtype), self.name
            if tolerance := TOLERANCE.get(expected.dtype.name):
                scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
                assert_allclose(found, expected, tolerance, tolerance * scale, err_msg=self.name)
            else:
                assert_array_equal(found, expected, self.name)


@cache
def samples_of(number, dtypes=None):
    row, rng = ROWS[number], np.random.default_rng(0)
    first, *others = dtypes or row.dtypes
    last = len(row.cases) - 1
    pairs = [(first, k) for k in range(last + 1)]
    pairs += [(dtype, k) for turn, dtype in enumerate(others) for k in (last, turn % (last or 1))]
    return [
        Sample(
            row,
            f"case {k} in {dtype}",
            row.cases[k].arrays(rng, dtype),
            row.cases[k].options,
            row.differentiable and dtype in ("float64", "complex128"),
        )
        for dtype, k in dict.fromkeys(pairs)
    ]


def floats(arrays):
    return [k for k, x in enumerate(arrays) if x.dtype in (np.float64, np.complex128)]


def noise_like(rng, x):
    real = rng.normal(size=x.shape)
    return np.asarray(real + 1j * rng.normal(size=x.shape) if x.dtype.kind == "c" else real)


def inner(xs, ys):
    return sum(((x * y.conj()).real.sum() for x, y in zip(xs, ys, strict=True)), np.float64(0))


class Batch:
    """All the samples of a row in one program, since compiling is what takes the time.

    With random weights `w` and directions `v`, it also fetches the gradient `g` of `w . f(x)` by
    `x`, and that of `v . g` by `x` and `w`.
    """

    def __init__(self, samples, dynamic):
        self.samples, self.dynamic = samples, dynamic and samples[0].row.dynamic
        self.program, self.feed, self.types = pir.Program(), {}, {}
        self.rng = np.random.default_rng(1)
        with pir.Builder(self.program.block):
            self.names = [self.add(sample) for sample in samples]

    def data(self, arrays):
        names = [f"in{len(self.feed) + k}" for k in range(len(arrays))]
        self.feed.update(zip(names, arrays))
        shapes = [(-1,) * x.ndim if self.dynamic else x.shape for x in arrays]
        return names, [pd_op.data(*spec, x.dtype) for *spec, x in zip(names, shapes, arrays)]

    def noise(self, arrays):
        return [noise_like(self.rng, x) for x in arrays]

    def fetch(self, values):
        names = [f"out{len(self.types) + k}" for k in range(len(values))]
        for name, value in zip(names, values):
            self.types[name] = pd_op.fetch(value, name) or value.type
        return names

    def add(self, sample):
        names = SimpleNamespace(g=[])
        operands, values = self.data(sample.arrays)
        results = unpack(sample.row.call(*values, **sample.options))
        names.results = self.fetch(results)
        ins, outs = floats(sample.arrays), floats(results)
        if sample.differentiated and ins and outs:
            names.x, x = [operands[k] for k in ins], [values[k] for k in ins]
            names.w, w = self.data(self.noise([sample.expected()[k] for k in outs]))
            names.v, v = self.data(self.noise([sample.arrays[k] for k in ins]))
            first = pir.append_backward(inner(w, [results[k] for k in outs]), x)
            g = [first[value] for value in x]
            second = pir.append_backward(inner(v, g), x + w)
            names.g, names.h = self.fetch(g), self.fetch([second[value] for value in x + w])
        return names

    def check_derivatives(self, run, found):
        """Central differences along a random direction: of NumPy for `g`, and of `g` for `h`."""
        nudge = dict(zip(self.feed, self.noise(self.feed.values())))
        moved = {name for names in self.names if names.g for name in names.x + names.w}
        feeds = [
            self.feed | {name: np.asarray(self.feed[name] + step * nudge[name]) for name in moved}
            for step in (STEP, -STEP)
        ]
        above, below = map(run, feeds)
        for sample, names in zip(self.samples, self.names):
            if not names.g:
                continue
            close = partial(assert_allclose, rtol=1e-5, atol=1e-6, err_msg=sample.name)
            w, v = pick(self.feed, names.w), pick(self.feed, names.v)
            for position, x, g in zip(floats(sample.arrays), names.x, names.g):
                ends = [
                    sample.expected(
                        [*sample.arrays[:position], end[x], *sample.arrays[position + 1 :]]
                    )
                    for end in feeds
                ]
                high, low = (inner(w, [end[k] for k in floats(end)]) for end in ends)
                assert found[g].shape == self.feed[x].shape, sample.name
                close(inner([found[g]], [nudge[x]]), (high - low) / (2 * STEP))
            high, low = (inner(v, pick(end, names.g)) for end in (above, below))
            slope = inner(pick(found, names.h), pick(nudge, names.x + names.w))
            close(slope, (high - low) / (2 * STEP))


def pick(arrays, names):
    return [arrays[name] for name in names]


def check_values_and_derivatives(samples, way):
    row, batch = samples[0].row, Batch(samples, way.dynamic)
    before = {name: x.copy() for name, x in batch.feed.items()}
    core = way.core(batch.program)
    found = core.run(batch.feed)
    for sample, names in zip(samples, batch.names):
        sample.check(pick(found, names.results))
    for name, kind in batch.types.items():
        assert kind.accepts(pir.TensorType(found[name].shape, found[name].dtype))
    batch.check_derivatives(core.run, found)
    for name, x in before.items():
        assert_array_equal(batch.feed[name], x)
    has_complex = any(x.dtype.kind == "c" for x in (*batch.feed.values(), *found.values()))
    if way.native and row.native and not has_complex:
        counts = Counter(op.name for op in core.kernel_program(batch.feed).walk())
        assert counts["pd_kernel.phi_kernel"] == 0
    if way.dynamic and f"pd_op.{row.op}" in DEFINITIONS:
        assert f"pd_op.{row.op}" in {op.name for op in batch.program.walk()}
