"""The steps with a body. `body(like, *new)` builds it with `new` values in scope, and gives values
of the types of `like`. With `plainly`, a step builds an equivalent reference instead."""

from functools import partial

import pir
from pir.dialects import cf

STRUCTURES = {}


def structure(function):
    STRUCTURES[function.__name__] = function
    return function


def _state(c):
    return tuple(c.any() for _ in range(c.randint(1, 3)))


def _iterations(c):
    """The count is large only for outermost loops on small values, to keep runs short."""
    has_many = c.author.depth == 0 and c.author.size < 2_000
    return c.choice([0, 1, 2, 2, 3, 3, c.randint(4, 40) if has_many else 2])


def _checkpoints(c):
    return c.choice([None, None, None, None, 2, 3])


def _tamed(values):
    return tuple(pir.sin(x) if x.dtype.kind == "f" else x for x in values)


@structure
def counted_loop(c, body):
    state, iterations = _state(c), _iterations(c)
    stop = iterations if c.chance() else c.feed((), "int64") % 2 + iterations
    tamed = _tamed if iterations > 3 else tuple
    step = lambda i, *state: tamed(body(state, i + c.author.zero, *state))
    return pir.fori_loop(0, stop, step, state, _checkpoints(c))


@structure
def data_dependent_loop(c, body):
    state, most = (c.floats(), *_state(c)[1:]), _iterations(c)
    test = lambda i, x, *rest: (i < most) & (pir.sin(pir.sum(x.reshape(-1)[:2]) + i) < 0.8)
    step = lambda i, *state: (i + 1, *_tamed(body(state, i, *state)))
    return pir.while_loop(test, step, (c.author.zero, *state), _checkpoints(c))


@structure
def scan(c, body):
    xs = c.any(1)
    xs = xs if xs.shape[0] <= 130 and not c.author.depth and c.chance() else xs[: _iterations(c)]
    carry = c.shaped(xs.shape[1:], xs.dtype) if c.chance(0.8) or len(xs) > 3 else c.any()

    def step(carry, x):
        following, y = body((carry, x), carry, x)
        return _tamed([following])[0], y

    return pir.scan(step, carry, xs, _checkpoints(c))


@structure
def recurrent(c, body):
    """Products with fixed weights on every iteration, which are hoisted out of the loop."""
    xs = c.filled(2)
    xs = xs[(slice(None), *[0] * (xs.ndim - 3))][..., :70]
    xs = xs[:3] if c.author.depth else xs[:300] if xs.ndim == 2 else xs[:40, :5]
    width, is_on_left = c.choice([8, 17, 32, 48]), xs.ndim == 2 and c.chance(0.3)
    u, w = (c.feed((rows, width), xs.dtype) / rows for rows in (xs.shape[-1], width))

    def step(h, x):
        h = pir.tanh((u.T @ x + w @ h) if is_on_left else (x @ u - h @ w))
        return _tamed(body([h], h))[0], h

    return pir.scan(step, c.feed((*xs.shape[1:-1], width), xs.dtype), xs, _checkpoints(c))


@structure
def branch(c, body):
    state = _state(c)
    others, both = tuple(map(c.like, state)), c.chance()
    sides = c.sample([lambda: body(state), lambda: body(state, *others) if both else others], 2)
    return pir.cond(c.condition(), *sides)


@structure
def stack(c, body):
    """Pushes and pops in any order, some of them in a loop. A push may move what lies below it."""
    state = _state(c)
    if c.author.is_transformed:
        return body(state)
    _, inlet, outlet = cf.stack_create()

    def push(values):
        cf.tuple_push(inlet, values)
        return _tamed(values)

    def pop(values):
        return tuple(x + y for x, y in zip(values, cf.tuple_pop(outlet)))

    def shuffled(values, moves):
        for move in moves:
            values = move(values)
        return values

    push(state)
    moves = c.choice([[], [push, pop], [pop, push], [push, push, pop, pop], [push, pop, pop, push]])
    if c.author.recipe.dynamic:  # a pop ahead of a push would keep its static types
        moves = []
    if c.chance():
        return pop(shuffled(body(state), moves))
    return pop(pir.fori_loop(0, _iterations(c), lambda i, *xs: shuffled(xs, moves), body(state)))


@structure
def vmap(c, body):
    xs = c.filled()
    xs = xs[:3] if c.author.size < 2_000 else xs[:2]
    per_element = lambda x: body([x], x)[0]
    if c.author.plainly:
        return [pir.stack([per_element(xs[k]) for k in range(len(xs))])]
    return [pir.vmap(per_element)(xs)]


@structure
def custom_gradient(c, body):
    """A correct rule, using residuals or recomputation. The body builds its argument."""
    x = c.floats()
    (x,) = body([x], x)
    scale, iterations = c.beside(x), _iterations(c) % 4
    # Forward mode transposes the rule, which therefore may hold no loop.
    has_loop = c.author.recipe.derivatives >= 0 and c.chance()

    def plain(shift, x, scale):
        if has_loop:
            return pir.fori_loop(0, iterations, lambda i, y: (pir.sin(y * scale + shift),), (x,))[0]
        return pir.sin(x * scale + shift)

    def backward(shift, residuals, grad):
        return pir.vjp(partial(plain, shift), *residuals)[1](grad)

    function = pir.custom_vjp(plain, nondiff_argnums=0)
    primal = c.choice([plain, function])
    function.defvjp(lambda shift, *args: (primal(shift, *args), args), backward)
    return [function(c.choice([0.5, c.index(2).astype(x.dtype)]), x, scale)]


@structure
def pullback(c, body):
    x = c.floats()
    y, pull = pir.vjp(lambda x: body([x], x)[0], x)
    return [y, *pull(c.like(x))]
