"""Random functions of tensors whose sizes depend on data, and often do not fit each other."""

import random

import numpy as np

import pir
from pir.core.building.transactions import transaction
from pir.dialects import pd_op


def folded(x):
    """A number that depends on the order along each axis."""
    x = x.astype("float64")
    for axis in range(x.ndim):
        x = pir.cumsum(x, axis)
    return pir.sin(x).sum()


def arguments(rng):
    """A vector, a matrix, and integers that are now and then out of range."""
    integers = rng.integers(-6, 7, 3) if rng.random() < 0.3 else rng.integers(0, 4, 3)
    return rng.normal(size=5) + rng.normal(), rng.normal(size=(5, 3)), integers


class _Draft:
    def __init__(self, rng, x, a, k):
        self.rng, self.x, self.a, self.k, self.pool = rng, x, a, k, []

    def pick(self, *makers):
        return self.rng.choice(makers)()

    def integer(self):
        k, x = self.k[self.rng.randrange(3)], self.x
        return self.pick(lambda: k, lambda: k % 4, lambda: x.argmax(), lambda: (x > 0).sum() - 1)

    def cut(self):
        def bound():
            return self.rng.choice([None, None, 0, 1, 2, -1, -2, 9, self.integer(), self.integer()])

        return slice(bound(), bound(), self.rng.choice([None] * 5 + [-1, -1, 2, -2, self.k[0] + 1]))

    def fresh(self):
        x, a, n = self.x, self.a, self.integer()
        return self.pick(
            lambda: x[x > 0],
            lambda: a[x > 0],
            lambda: a[:, 0][a[:, 1] > 0],
            lambda: a[a > x[0]],
            lambda: x[:n],
            lambda: a[1 : n + 1, 1],
            lambda: x[n:0:-1],
            self.near_end,
            lambda: a[:n, : self.integer()],
            lambda: a[self.cut(), self.cut()],
            lambda: pir.arange(n % 5) * x[0],
            lambda: pir.arange(0.5, x.argmin(), 0.75),
            lambda: pd_op.full_with_tensor((x.argmax() - n % 2, 3), 0.5, "float64"),
        )

    def near_end(self):
        """A short slice of a long axis, which is read and updated."""
        long, start = pir.tile(self.x, 20) * np.linspace(0, 1, 100), 94 + self.x.argmax()
        step, stop = self.rng.choice([1, 2, -1, -3]), 93 + self.integer() % 9
        return pir.cumsum(long.at[start:stop:step].set(long[start:stop:step] ** 2))[stop::step][:3]

    def old(self):
        return self.rng.choice(self.pool[-3:]) if self.pool else self.fresh()

    def like(self, y):
        """Mostly of the size of `y`, but not so that a compiler could tell."""
        cut = slice(None, np.size(y, -1))
        return self.pick(self.old, lambda: y[::-1], lambda: self.x[cut], lambda: y[..., :1])

    def subscript(self, y):
        size = np.size(y, 0)
        first = self.pick(
            self.cut,
            self.cut,
            self.integer,
            lambda: self.rng.choice([0, -1, 1]),
            lambda: slice(n := self.integer(), n + 2),
            lambda: y.reshape(size, -1)[:, 0] > 0.2 if y.ndim > 1 else y > 0.2,
            lambda: pir.arange(size) // 2,
            lambda: self.k[self.k > 0],
        )
        rest = self.pick(tuple, tuple, lambda: (self.cut(),), lambda: (self.k[self.k < 2],))
        return (first, *rest[: y.ndim - 1])

    def step(self, depth):
        y = self.old()
        axis, s = self.rng.randrange(y.ndim), lambda: self.subscript(y)
        steps = [
            self.fresh,
            lambda: pir.tanh(y) * self.like(y),
            lambda: pir.where(y > 0, self.like(y), y**2),
            lambda: y[s()],
            lambda: y.at[(where := s())].set(self.like(y[where]) if y[where].ndim else 2.0),
            lambda: y.at[(where := s())].add(y[where] ** 2),
            lambda: self.x.at[self.cut()].add(y.sum() * self.x[0])[: self.integer()],
            lambda: y[y > self.x[0]],
            lambda: pir.sort(y, axis, descending=self.rng.random() < 0.5),
            lambda: y * pir.argsort(y, axis) + pir.argmax(y, axis, keepdims=True),
            lambda: pir.roll(y, self.rng.choice([1, -2, self.integer()]), axis),
            lambda: pir.concat([y, self.pick(self.old, lambda: y * y, lambda: self.x)], axis),
            lambda: pir.pad(y, (1, 2), self.rng.choice(["constant", "wrap"])),
            lambda: y.reshape(self.rng.choice([(-1,), (-1,), (-1, 1), (-1, 2), (3, -1), (2,)])),
            lambda: pir.cumprod(pir.cos(y), axis) + pir.cos(y).prod(axis, keepdims=True),
            lambda: pir.cumsum(y, axis, reverse=True) - y.max(axis, keepdims=True),
            lambda: pir.softmax(y, axis) + pir.var(y, axis, keepdims=True),
            lambda: y.T * (y @ self.like(y).T).sum(),
            lambda: pir.outer(y, self.old()),
            lambda: y * pir.searchsorted(pir.sort(self.old().ravel()), y),
            lambda: y * 2 ** (y > 0).astype(int) * self.x[(y * 2).astype(int)],
            lambda: self.solved(y.ravel()),
            lambda: self.ruled(y),
        ]
        nested = [lambda: self.branch(y, depth - 1), lambda: self.loop(y, depth - 1)] * 3
        return self.pick(*steps, *(nested if depth else ()))

    def solved(self, y):
        places = pir.arange(np.size(y))
        matrix = pir.outer(y, y) + (places[:, None] == places)
        return pir.linalg.solve(pir.linalg.cholesky(matrix), y)

    def inner(self, y, depth, shift):
        """Something else of the rank of `y`, whose sizes may be any."""
        draft = _Draft(random.Random(self.rng.random()), self.x + shift, self.a, self.k)
        draft.pool = [*self.pool[-1:], y]
        draft.grow(2, depth)
        return next(z for z in draft.pool[::-1] if y.type.accepts(z.type))

    def branch(self, y, depth):
        return pir.cond(self.x[1] > 0, *(lambda k=k: self.inner(y, depth, k) for k in (0, 0.1)))

    def ruled(self, y):
        """Its gradient's rule keeps `y`."""
        square = pir.custom_vjp(lambda z: z * z / 4)
        square.defvjp(lambda z: (z * z / 4, z), lambda z, grad: (grad * z / 2,))
        return square(y)

    def loop(self, y, depth):
        def step(i, z, kept):
            return pir.sin(self.inner(z, depth, folded(kept * z.sum()) / 9 - 0.4 * i)), kept

        return pir.fori_loop(0, 2, step, (y, self.old()), self.rng.choice([None, None, 1]))[0]

    def grow(self, length, depth):
        for _ in range(length):
            try:
                with transaction():
                    y = self.step(depth)
            except pir.Error:  # static sizes that do not fit
                continue
            if 0 < y.ndim < 3:
                self.pool.append(y)
            else:
                self.x = self.x + pir.sin(y).sum() / 9


def random_function(seed):
    """It has a loop of two iterations around it, so that a gradient's values pass over a tape."""

    def f(x, a, k):
        def iteration(i, x):
            draft = _Draft(random.Random(seed), x, a, k)
            draft.grow(1 + seed % 4, 2)
            return (pir.sin(draft.x + sum(map(folded, draft.pool))),)

        return pir.fori_loop(0, 2, iteration, (x,))[0].sum()

    return f
