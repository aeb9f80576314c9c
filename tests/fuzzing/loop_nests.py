"""Random loop nests, under guard pages: `python -m tests.fuzzing.loop_nests FIRST COUNT`.

Their subscripts are mostly linear, so that some loops are independent and others just fail to be.
"""

import random
import sys
import traceback
from contextlib import nullcontext
from unittest.mock import patch

import numpy as np

import pir
from pir.batching import loop_vectorisation
from tests.fuzzing.guard_pages import fenced
from tests.fuzzing.python_functions.oracle import call, loaded, slope_of
from tests.fuzzing.python_functions.shrinking import shrink

_HEAD = """\
def f(x, X, k, m):
    n = len(k)
    y, z, Y = np.cos(x), np.zeros(len(x)), X / 2
    s, v, c, last = 0.0, np.zeros(3), 0, 0.0
"""
# So that short loops are strip-mined, and vectorised at run-time sizes.
_SMALL = {
    "_STRAIGHT_LINE": 16,
    "_WITH_LOOPS": 8,
    "_DIVERGING": 8,
    "_MIN_BLOCK": 2,
    "_MIN_DYNAMIC_COUNT": 2,
}


class _Author:
    """Arrays have `2 * n + 4` elements along each axis."""

    def __init__(self, seed):
        self.random, self.lines = random.Random(seed), []
        self.counters, self.locals = [], []

    def pick(self, *weighted):
        return self.random.choices(weighted[1::2], weighted[::2])[0]

    def position(self):
        i, j = (
            self.pick(3, self.counters[-1], 1, self.counters[0]),
            self.random.choice(self.counters),
        )
        return self.pick(
            40, i, 8, f"{i} + 1", 4, f"{i} - 1", 2, f"{i} + 3", 2, f"2 * {i}", 2, f"2 * {i} + 1",
            3, f"n - {i}", 3, f"{i} + {j}", 3, j, 2, f"k[{i}]", 2, "0", 1, "-1", 1, "m",
            1, f"({i} + 2) % n", 1, f"max({i} - 1, 0)", 1, f"{i} // 2", 0.3, f"3 * {i} + 2",
        )  # fmt: skip

    def element(self, vectors, matrices):
        if self.random.random() < 0.6:
            return f"{self.random.choice(vectors)}[{self.position()}]"
        pair = self.random.sample(self.counters, 2) if len(self.counters) > 1 else None
        pair = pair if pair and self.random.random() < 0.6 else (self.position(), self.position())
        return f"{self.random.choice(matrices)}[{', '.join(pair)}]"

    def number(self, depth=2):
        kind = self.pick(5, "element", 4 * depth, "binary", depth, "call", 1, "other")
        if kind == "element":
            return self.element("xxxxyz", "XXXY")
        if kind == "other":
            i = self.random.choice(self.counters)
            rows = f"X[{i}, :{i}] @ x[:{i}] / n", f"np.sum(Y[{i}, :{i}] * Y[:{i}, 1]) / n"
            return self.random.choice(["0.5", f"{i} / n", *rows, *self.locals * 4])
        a, b = self.number(depth - 1), self.number(depth - 1)
        if kind == "call":
            return self.random.choice([f"np.sin({a})", f"np.tanh({a})", f"max({a}, {b})"])
        return self.random.choice([f"({a} + {b}) / 2", f"{a} * {b}", f"({a} - {b}) / 2"])

    def write(self, text, depth):
        self.lines.append("    " * depth + text)

    def block(self, depth):
        visible = len(self.locals)
        for _ in range(self.pick(4, 1, 3, 2, 1, 3)):
            self.statement(depth)
        del self.locals[visible:]

    def loop(self, depth):
        outer, name = self.counters[-1:] or ["m"], "ijl"[len(self.counters)]
        bounds = self.pick(
            8, "n", 4, "1, n", 2, "n - 1, -1, -1", 2, "n, 0, -1", 1, "0, n, 2", 2, "3", 1, "m",
            3, outer[0], 2, f"{outer[0]} + 1, n", 0.5, "-2, n",
        )  # fmt: skip
        self.write(f"for {name} in range({bounds}):", depth)
        self.counters.append(name)
        self.block(depth + 1)
        if self.random.random() < 0.05:
            self.write(f"if {self.element('x', 'X')} > 0.8: break", depth + 1)
        self.counters.pop()

    def statement(self, depth):
        nests, local = 3 - len(self.counters), f"t{len(self.lines)}"
        target, value = self.element("yz", "Y"), self.number()
        kind = self.pick(2 * nests, "for", 2 * (depth < 5), "if", 2, "local", 0.7, "while", 9, "")
        if kind == "for":
            self.loop(depth)
        elif kind == "if":
            i = self.random.choice(self.counters)
            self.write(f"if {self.pick(3, f'{self.number(0)} > 0.123', 1, f'{i} > 1')}:", depth)
            self.block(depth + 1)
            if self.random.random() < 0.4:
                self.write("else:", depth)
                self.block(depth + 1)
        elif kind:
            self.write(f"{local} = {value}", depth)
            if kind == "while":
                self.write(f"while abs({local}) > 0.123:", depth)
                self.write(f"{local} = np.tanh({local}) / 2", depth + 1)
            self.locals.append(local)
        else:
            totals = [f"{x} += {value}" for x in self.locals[-1:]] or [f"s += {value}"]
            simple = self.pick(
                6, f"{target} = np.tanh({value})", 4, f"{target} += np.tanh({value}) / n",
                1, f"{target} -= x[{self.position()}] * X[{self.position()}, {self.position()}]",
                2, f"s += {value}", 1, f"s = s - {value}", 1, totals[0], 1, "c += 1",
                0.5, f"v += X[{self.position()}, :3] * x[{self.position()}]",
                0.5, f"last = {value}",
                0.3, f"{target} = np.tanh(s)", 0.5, f"Y[{self.position()}, 1:4] = np.tanh({value})",
            )  # fmt: skip
            self.write(simple, depth)


def draw(seed):
    author = _Author(seed)
    for _ in range(author.pick(3, 1, 1, 2)):
        author.loop(1)
    body = "\n".join(author.lines)
    return f"import numpy as np\n\n{_HEAD}{body}\n    return y, z, Y, s, v, c, last\n"


def _arguments(rng, n):
    size = 2 * n + 4
    floats = rng.uniform(-1, 1, size), rng.uniform(-1, 1, (size, size))
    return *floats, rng.integers(-n, n, n), int(rng.integers(0, n))


def failure(source, seed):
    """What is wrong, if anything. One seed in four goes on until the sizes are dynamic."""
    rng = np.random.default_rng(seed)
    sizes = [17, 18, 19, 21] if seed % 4 == 0 else [int(rng.choice([2, 5, 9, 16, 19]))]
    constants = patch.multiple(loop_vectorisation, **_SMALL) if seed % 3 else nullcontext()
    with loaded(source) as module, constants, fenced(at_end=seed % 2):
        f, jitted = module["f"], pir.jit(module["f"])

        def loss(x, X, k, m):
            return sum([np.sum(np.sin(result / 4)) for result in f(x, X, k, m)])

        gradient = pir.jit(pir.grad(loss, (0, 1)))
        for arguments in (_arguments(rng, n) for n in sizes):
            expected, actual = call(f, arguments), call(jitted, arguments)
            if expected.error and not isinstance(expected.error, IndexError):
                return None  # shrinking has deleted too much
            derived = call(gradient, arguments)
            for error in actual.error, derived.error:
                if not (isinstance(error, IndexError) if expected.error else error is None):
                    return f"{type(error).__name__}\n" + "".join(
                        traceback.format_exception(error, limit=-4)
                    )
            if expected.error:
                continue
            if not all(
                np.allclose(a, b, 1e-8, 1e-9) for a, b in zip(actual.result, expected.result)
            ):
                return "a result differs"
            for position, found in enumerate(derived.result):
                direction = rng.uniform(-1, 1, found.shape)
                slope = slope_of(loss, arguments, position, direction)
                if slope is not None and not np.isclose(
                    np.sum(found * direction), slope, 1e-5, 1e-5
                ):
                    return "a gradient differs"
    return None


def explain(seed, found):
    kind = lambda failure: failure and failure.splitlines()[0]
    source = shrink(draw(seed), lambda x: kind(failure(x, seed)) == kind(found))
    return f"seed {seed}: {failure(source, seed)}\n{source}"


def main(first, count):
    failed = 0
    for seed in range(first, first + count):
        if found := failure(draw(seed), seed):
            failed += 1
            print(explain(seed, found), flush=True)
        if (seed + 1 - first) % 100 == 0:
            print(f"{seed + 1 - first} programs, {failed} failed", flush=True)
    sys.exit(bool(failed))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
