"""Building the program of a recipe, and its feed."""

import math
import zlib

import numpy as np

import pir
from pir.core.building.builder import current_builder
from pir.dialects import pd_op
from pir.transforms.specialise import specialise
from tests.fuzzing.choices import MAX_ELEMENTS, Choices, converted, fitted
from tests.fuzzing.op_steps import FORMULAS
from tests.fuzzing.region_steps import STRUCTURES


def has_step(steps, name):
    return any(step.name == name or has_step(step.body, name) for step in steps)


class Author:
    """`program` fetches some `out` values, and with derivatives each `loss` and its `slope`.

    A slope is the directional derivative of its loss along `directions`.
    The feeds are `x...`, `y...` and the weights `w...`, and `d` before a name gives its direction.
    """

    def __init__(self, recipe, plainly=False):
        self.recipe, self.plainly = recipe, plainly
        self.size = math.prod(recipe.shape)
        self.float_dtype = recipe.dtype if "float" in recipe.dtype else "float32"
        self.is_mapped = has_step(recipe.steps, "vmap")
        self.is_transformed = (
            self.is_mapped or recipe.derivatives < 0 or has_step(recipe.steps, "pullback")
        )
        self.program, self.arrays, self.directions = pir.Program(), {}, {}
        self.read, self.depth, self._feeds = set(), 0, {}
        with pir.Builder(self.program.block):
            self.zero = pd_op.full((), 0, "int64")
            self._write_function()
        if recipe.dynamic and not self.is_transformed:  # which has fixed the types on its tapes
            self._loosen()
        with pir.Builder(self.program.block):
            for order in range(recipe.derivatives):
                self._differentiate(order)

    def feed(self, name, shape, dtype):
        return self._declared(
            "_".join([name, *map(str, shape), np.dtype(dtype).name]), shape, dtype
        )

    def _declared(self, name, shape, dtype):
        if name not in self._feeds:
            self.arrays[name] = self._array(name, shape, np.dtype(dtype))
            with current_builder().outermost():
                self._feeds[name] = pd_op.data(name, shape, dtype)
        return self._feeds[name]

    def _array(self, name, shape, dtype):
        rng = np.random.default_rng([self.recipe.seed, zlib.crc32(name.encode())])
        if dtype.kind != "f":
            array = rng.integers(
                0 if dtype.kind in "ub" else -9, 2 if dtype.kind == "b" else 10, shape
            )
            return np.asarray(array, dtype)
        array = rng.uniform(-2, 2, shape)
        if self.recipe.special and name[0] != "d":
            special = rng.choice([0.0, -0.0, 1.0, 1.0, np.inf, -np.inf, np.nan], shape)
            array = np.where(rng.random(shape) < 2 / max(np.size(array), 8), special, array)
        return np.asarray(array, dtype)

    def _block(self, steps, scope):
        """The values that the steps add to `scope`."""
        known = set(scope)
        for step in steps:
            choices = Choices(self, step.number, scope)
            if step.name in FORMULAS:
                results = [FORMULAS[step.name](choices)]
            else:
                results = STRUCTURES[step.name](choices, self._body(step, scope))
            for position, x in enumerate(results):
                self.read.discard((step.number, position))  # a body may be built again
                scope[step.number, position] = x if x.size <= MAX_ELEMENTS else x.reshape(-1)[::7]
        return {key: x for key, x in scope.items() if key not in known}

    def _body(self, step, outer):
        def body(like, *new):
            scope = outer | {(step.number, -1 - k): x for k, x in enumerate(new)}
            self.depth += 1
            made = self._block(step.body, scope)
            self.depth -= 1
            choices = Choices(self, step.number + 10_000, scope)
            results = [choices.like(x) for x in like]
            for key, x in made.items():  # an unread value would usually be dead code
                if key not in self.read and choices.chance(0.8):
                    k = choices.randrange(len(like))
                    results[k] = results[k] + converted(fitted(x, like[k].shape), like[k].dtype)
            return tuple(results)

        return body

    def _results(self, x, y):
        scope = {(0, 0): x, (0, 1): y}
        made = self._block(self.recipe.steps, scope)
        unread = [x for key, x in made.items() if key not in self.read]
        choices = Choices(self, 10_000, scope)
        results = [*unread[-4:], choices.any()]
        terms = [pir.sin(x).astype("float64").sum() for x in results if x.dtype.kind == "f"]
        return results[-choices.randint(1, 5) :], sum(terms, pd_op.full((), 0.0, "float64"))

    def _write_function(self):
        inputs = [self.feed(name, self.recipe.shape, self.recipe.dtype) for name in "xy"]
        if self.recipe.derivatives < 0:
            tangents = [self._direction(name) for name in list(self._feeds)]
            (results, loss), (_, slope) = self._forward(inputs, tangents)
            pd_op.fetch(slope, "slope0")
        else:
            results, loss = self._results(*inputs)
        for position, x in enumerate(results):
            pd_op.fetch(x, f"out{position}")
        if self.recipe.derivatives:
            pd_op.fetch(loss, "loss0")

    def _forward(self, inputs, tangents):
        def floats(*inputs):
            results, loss = self._results(*inputs)
            return [converted(x, self.float_dtype) for x in results], loss

        return pir.jvp(floats, inputs, tangents)

    def _direction(self, name):
        array, known = self.arrays[name], f"d{name}"
        self.directions[name] = self._array(known, array.shape, array.dtype)
        return self._declared(known, array.shape, array.dtype)

    def _loosen(self):
        choices = Choices(self, 0, {})
        shapes = {
            name: tuple(choices.choice([size, -1]) for size in array.shape)
            for name, array in self.arrays.items()
            if name[0] in "xy"
        }
        self.program = specialise(self.program, shapes)
        self._feeds = self.program.feeds

    def _differentiate(self, order):
        feeds = self.program.feeds
        moved = [name for name, x in feeds.items() if x.dtype.kind == "f" and name[0] != "d"]
        loss = self.program.fetches[f"loss{order}"]
        gradients = pir.append_backward(loss, [feeds[name] for name in moved])
        terms = []
        for name in moved:
            pd_op.fetch(gradient := gradients[feeds[name]], f"gradient{order}_{name}")
            terms.append((gradient * self._direction(name)).astype("float64").sum())
        pd_op.fetch(slope := sum(terms), f"slope{order}")
        if order + 1 < self.recipe.derivatives:
            pd_op.fetch(slope, f"loss{order + 1}")
