"""A random program as plain data, which can be printed, replayed and made smaller."""

import math
import random
from itertools import islice
from typing import NamedTuple

from tests.fuzzing.op_steps import FORMULAS
from tests.fuzzing.region_steps import STRUCTURES

MAX_DEPTH = 3
# Generated code treats each of these differently: in registers, in vectors with a tail, and in
# tiles that threads share.
ELEMENTS = {"tiny": (1, 12), "medium": (13, 2_000), "large": (8_000, 120_000)}
_SIZES = (1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 24, 31, 32, 33, 48, 64, 65, 96, 128, 130, 257, 600)


class Step(NamedTuple):
    """Its `number` seeds its choices and names its results, whichever other steps are left."""

    name: str
    number: int
    body: tuple["Step", ...] = ()


class Recipe(NamedTuple):
    seed: int
    shape: tuple[int, ...]
    dtype: str
    steps: tuple[Step, ...]
    #: 0 for none, 1 and 2 by `append_backward`, and -1 for forward mode.
    derivatives: int = 0
    dynamic: bool = False
    #: The feeds hold NaN, infinities, zeros and ties.
    special: bool = False


def draw(seed):
    rng = random.Random(seed)
    derivatives = rng.choices([0, 1, 2, -1], (10, 8, 1, 1))[0]
    # Each derivative makes a program several times longer.
    numbers = iter(range(1, 1 + rng.randint(3, {0: 14, 1: 7}.get(derivatives, 4))))
    scale = rng.choices(list(ELEMENTS), (2, 4, 4))[0]
    # With only a few kinds of step, each combination of them is far more likely.
    names = rng.choices(list(FORMULAS), [f.weight for f in FORMULAS.values()], k=rng.randint(3, 14))
    nesting = rng.choice([0, 0, 0.15, 0.3, 0.5])

    def block(depth):
        steps = []
        for number in islice(numbers, rng.randint(1, 4) if depth else None):
            if depth < MAX_DEPTH and rng.random() < nesting:
                steps.append(Step(rng.choice(list(STRUCTURES)), number, block(depth + 1)))
            else:
                steps.append(Step(rng.choice(names), number))
        return tuple(steps)

    dtypes = ["float64"] * 6 + ["float32"] * 3 + ["float16"]
    if not derivatives:
        dtypes += ["int64", "int32", "int16", "int8", "uint8", "bool"]
    shape, steps = _shape(rng, *ELEMENTS[scale]), block(0)
    dynamic, special = rng.random() < 0.15, rng.random() < 0.1
    return Recipe(seed, shape, rng.choice(dtypes), steps, derivatives, dynamic, special)


def _shape(rng, least, most):
    if rng.random() < 0.03:
        return rng.choice([(), (0,), (0, 3), (40, 0), (2, 0, 17)])
    rank = rng.choices([1, 2, 3, 4], (2, 8, 4, 1))[0]
    while True:
        shape = [rng.choice(_SIZES) for _ in range(rank)]
        if rank == 1 or rng.random() < 0.3:
            shape[rng.randrange(rank)] = rng.randint(1, max(most // math.prod(shape[1:]), 1))
        if least <= math.prod(shape) <= most:
            return tuple(shape)


def shrink(recipe, fails):
    """A locally minimal recipe that still `fails`."""
    while smaller := next(filter(fails, _smaller(recipe)), None):
        recipe = smaller
    return recipe


def _smaller(recipe):
    plainer = {"derivatives": max(recipe.derivatives - 1, 0), "dynamic": False, "special": False}
    for field, value in plainer.items():
        if getattr(recipe, field) != value:
            yield recipe._replace(**{field: value})
    for steps in _fewer(recipe.steps):
        yield recipe._replace(steps=steps)
    for axis, size in enumerate(recipe.shape):
        if size > 1:
            yield recipe._replace(
                shape=(*recipe.shape[:axis], size // 2, *recipe.shape[axis + 1 :])
            )


def _fewer(steps):
    def replaced(k, others):
        return (*steps[:k], *others, *steps[k + 1 :])

    for k in reversed(range(len(steps))):
        yield replaced(k, ())
    for k, step in enumerate(steps):
        if step.body:
            yield replaced(k, step.body)
        for body in _fewer(step.body):
            yield replaced(k, [step._replace(body=body)])
