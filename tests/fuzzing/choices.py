"""What a step chooses from: the values in scope, new feeds, axes and indices."""

import math
import random

import numpy as np

import pir

MAX_ELEMENTS = 300_000


def fitted(x, shape):
    """A value of `shape` that depends on `x`."""
    size = math.prod(shape)
    if x.shape == shape:
        return x
    if x.ndim <= len(shape) and all(n in (1, m) for n, m in zip(x.shape[::-1], shape[::-1])):
        return pir.broadcast_to(x, shape)
    if not x.size or size > 8 * x.size:
        return pir.broadcast_to(pir.sum(x, dtype=x.dtype), shape)
    flat = pir.tile(x.reshape(-1), (-(-size // x.size),)) if size > x.size else x.reshape(-1)
    return flat[:size].reshape(shape)


def converted(x, dtype):
    """A float that an integer type cannot hold has no defined conversion, so it is left out."""
    if x.dtype.kind == "f" and np.dtype(dtype).kind in "iu":
        x = pir.where(abs(x) < 30, abs(x) * 4, 0)
    return x if x.dtype == dtype else x.astype(dtype)


class Choices(random.Random):
    """The random choices of one step. `scope` maps (step number, position) to values."""

    def __new__(cls, *arguments):
        return super().__new__(cls)

    def __init__(self, author, number, scope):
        super().__init__(hash((author.recipe.seed, number)))
        self.author, self.number, self.scope = author, number, scope
        self.float_dtype = author.float_dtype

    def chance(self, probability=0.5):
        return self.random() < probability

    def _pick(self, accepts):
        """Usually a recent value. The choice is stable when shrinking removes unrelated steps."""
        salt = self.getrandbits(32)

        def priority(key):
            return min(key[0], self.number) + random.Random(hash((salt, *key))).expovariate(0.4)

        key = max((k for k, x in self.scope.items() if accepts(x)), key=priority, default=None)
        self.author.read.add(key)
        return self.scope.get(key)

    def any(self, rank=0):
        """A value of at least that rank."""
        x = self._pick(lambda x: True)
        return x if x.ndim >= rank else x.reshape((1,) * (rank - x.ndim) + x.shape)

    def numbers(self, rank=0):
        x = self.any(rank)
        return converted(x, self.float_dtype) if x.dtype == bool else x

    def floats(self, rank=0):
        x = self.any(rank)
        return x if x.dtype.kind == "f" else converted(x, self.float_dtype)

    def integers(self):
        x = self.any()
        return x if x.dtype.kind in "iu" else converted(x, self.choice(["int64", "int32", "int8"]))

    def filled(self, rank=1):
        """Floats, with no axis empty."""
        x = self.floats(rank)
        return fitted(x, tuple(max(size, 1) for size in x.shape))

    def shaped(self, shape, dtype):
        """A value from the scope if one has that shape, or else mostly a new feed."""
        shape, luck = tuple(shape), self.random()
        x = self._pick(lambda x: x.shape == shape and luck < 0.9)
        if x is None:
            x = fitted(self.any(), shape) if luck < 0.25 else self.feed(shape, dtype)
        return converted(x, dtype)

    def like(self, x):
        return self.shaped(x.shape, x.dtype)

    def beside(self, x):
        """A value that broadcasts to the shape of `x`."""
        if self.chance(0.6):
            return self.like(x)
        shape = x.shape[self.randint(0, x.ndim) :]
        return self.shaped([self.choice([size, size, 1]) for size in shape], x.dtype)

    def feed(self, shape, dtype):
        return self.author.feed(f"w{self.number}_{self.getrandbits(16)}", shape, dtype)

    def axis(self, x):
        return self.randrange(-x.ndim, x.ndim)

    def axes(self, x):
        if not x.ndim or self.chance(0.15):
            return None
        return tuple(self.sample(range(x.ndim), self.choice([1, 1, self.randint(1, x.ndim)])))

    def size(self, per):
        """A new axis size, for a tensor with `per` elements in its other axes."""
        sizes = (1, 2, 3, 5, 8, 16, 19, 33, 64, 70, 130, 270, 530)
        most = min(max(8 * self.author.size, 16), MAX_ELEMENTS)
        return self.choice([n for n in sizes if n == 1 or n * max(per, 1) <= most])

    def index(self, size, shape=()):
        """Run-time indices, negative ones too. Now and then one is out of range."""
        counter = self._pick(lambda x: x.shape == () and x.dtype == "int64")
        raw = self.feed(shape, "int64") * 37 + (0 if counter is None else counter)
        return raw % (2 * size) - size + (size if self.chance(0.01) else 0)

    def window(self, size):
        start, stop = self.randint(0, size // 2), self.randint(size - size // 3, size)
        step = self.choice([2, 3, 5])
        return self.choice(np.s_[:, 1:, :-1, ::-1, start:stop, start:stop:step, stop:start:-2])

    def subscript(self, x):
        """Slices and indices, fixed and run-time, for some of the axes of `x`."""
        parts = []
        for size in x.shape[: self.randint(1, x.ndim)]:
            kinds = [self.window] * 4 + [self.randrange, self.index] * bool(size)
            parts.append(self.choice(kinds)(size))
        return tuple(parts)

    def condition(self):
        x = self.floats()
        return pir.sin(pir.sum(x.reshape(-1)[:3])) > self.uniform(-0.7, 0.7)
