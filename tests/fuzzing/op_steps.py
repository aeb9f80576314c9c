"""The steps without regions. Each builds a few ops from its choices `c`, on any values at all."""

import math

import numpy as np

import pir
from pir.dialects import cf, pd_op
from tests.fuzzing.choices import MAX_ELEMENTS, converted, fitted

FORMULAS = {}


def formula(weight=1):
    def register(function):
        function.weight, FORMULAS[function.__name__] = weight, function
        return function

    return register


def _named(names):
    return [getattr(pir, name, None) or getattr(pd_op, name) for name in names.split()]


def _along(x, axis, part):
    return (slice(None),) * (axis % x.ndim) + (part,)


# Elementwise.


@formula(12)
def arithmetic(c):
    x = c.numbers()
    y = c.beside(x) if c.chance(0.8) else c.choice([0, 1, 2, 3])
    return c.choice(_named("add subtract multiply"))(*c.sample([x, y], 2))


@formula(2)
def identities(c):
    x = c.floats()
    y = c.like(x)
    ways = [lambda: x + -y, lambda: x * 1, lambda: x / 4, lambda: 0 - x, lambda: x * 0 + y]
    ways += [lambda: pd_op.add_n([x, y, x]), lambda: pd_op.scale(x, 0.5, 1.0), lambda: x**2]
    many = [x, y, *(c.like(x) * k for k in range(c.choice([0, 0, 0, 0, 20])))]
    return c.choice([*ways, lambda: pd_op.add_n(many) / len(many)])()


@formula(6)
def smooth(c):
    names = "sin cos tanh sigmoid atan asinh erf erfc gelu silu softplus square negative positive"
    return c.choice(_named(names))(c.floats())


@formula(2)
def within_domain(c):
    x = c.floats()
    if c.chance():
        return c.choice(_named("sqrt rsqrt log log2 log10 log1p reciprocal acosh"))(x * x + 1.5)
    return c.choice(_named("exp exp2 expm1 sinh cosh tan asin acos atanh"))(pir.sin(x) * 0.9)


@formula(2)
def smooth_pair(c):
    x = c.floats()
    y = pir.cos(c.beside(x)) + 2
    if c.chance(0.2):
        return y ** c.choice([pir.sin(x), 0.5, -1, 3, 2.5])
    return c.choice(_named("divide hypot atan2 logaddexp"))(x, y)


@formula(2)
def kinked(c):
    x = c.floats()
    if c.chance():
        return c.choice(_named("abs relu relu6 leaky_relu elu hardsigmoid hardswish"))(x)
    return c.choice([pir.maximum, pir.minimum, lambda x, y: pir.clip(x, -0.6, abs(y))])(
        x, c.beside(x)
    )


@formula()
def stepped(c):
    x = c.floats()
    if c.chance():
        return c.choice(_named("floor ceil trunc round rint sign"))(x * 1.7)
    return c.choice(_named("floor_divide remainder fmod copysign"))(x, c.choice([0.7, -1.3]))


@formula(2)
def selected(c):
    x = c.any()
    test = c.choice(_named("less less_equal greater equal not_equal"))(c.like(x), c.beside(x))
    return pir.where(test, x, c.beside(x)) if c.chance(0.8) else test


@formula()
def guarded_root(c):
    x = c.floats()
    return pir.where(x > 0.3, c.choice([pir.sqrt, pir.log])(x), c.beside(x))


@formula()
def logic(c):
    x = c.floats()
    a, b = c.choice(_named("isnan isfinite isinf"))(x), c.beside(x) > 0.1
    return pir.logical_not(c.choice(_named("logical_and logical_or logical_xor"))(a, b))


@formula(2)
def bits(c):
    x = c.integers()
    names = "bitwise_and bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift"
    functions = [*_named(names + " floor_divide remainder maximum"), lambda x, y: (~x) ** (y & 3)]
    return c.choice(functions)(x, c.beside(x))


@formula(2)
def cast(c):
    dtypes = "float64 float64 float32 float32 float16 int64 int32 int16 int8 uint8 bool"
    return converted(c.any(), c.choice(dtypes.split()))


@formula()
def created(c):
    x = c.floats(1)
    values = np.random.default_rng(c.getrandbits(32)).uniform(-1, 1, x.shape[-1]).astype(x.dtype)
    makers = [
        lambda: pir.full(x.shape, c.choice([0.0, 1.5]), x.dtype),
        lambda: x + pir.arange(x.shape[-1], dtype="float32").astype(x.dtype) / 64,
        lambda: x * pir.asarray(values),
        lambda: x + pir.random.uniform(7, x.shape, x.dtype, counter=c.index(5)),
        lambda: x * pir.random.normal(7, x.shape[-1:], x.dtype),
    ]
    return c.choice(makers)()


# Reductions.


@formula(5)
def reduced(c):
    x = c.any()
    functions = [pir.sum, pir.sum, pir.any, pir.all, pir.count_nonzero]
    functions += [pir.max, pir.min, pir.mean, pir.mean] * 2 * bool(x.size)
    return c.choice(functions)(x, axis=c.axes(x), keepdims=c.chance())


@formula(6)
def centred(c):
    x = c.filled()
    reduce = c.choice(_named("mean mean mean max min var std logsumexp"))
    total = reduce(c.like(x), axis=c.axes(x), keepdims=True)
    return x - total if c.chance() else x / (1 + total * total)


@formula()
def product(c):
    x = c.floats()
    return pir.prod(1 + pir.sin(x) / max(x.size, 2) ** 0.8, axis=c.axes(x), keepdims=c.chance())


@formula(3)
def normalised(c):
    x = c.filled()
    axis = c.axis(x)
    if c.chance(0.3):
        weights = [c.shaped(x.shape[-1:], x.dtype) for _ in range(c.randint(0, 2))]
        return pir.layer_norm(x, *weights, epsilon=0.01)
    if c.chance(0.2):
        return pir.cross_entropy(x, c.index(x.shape[-1], x.shape[:-1]) % x.shape[-1])
    return c.choice([pir.softmax, pir.log_softmax])(x, axis)


@formula()
def running(c):
    x = c.numbers(1)
    if x.dtype.kind == "f" and c.chance(0.3):
        return pir.cumulative_prod(1 + pir.sin(x) / 64, axis=c.axis(x))
    return pir.cumulative_sum(x, axis=c.axis(x), include_initial=c.chance(0.2))


@formula()
def ordered(c):
    x = c.filled()
    axis = c.axis(x)
    ways = [
        lambda: pir.sort(x, axis=axis, descending=c.chance()),
        lambda: pir.take_along_axis(c.like(x), pir.argsort(x, axis=axis), axis=axis),
        lambda: c.choice([pir.argmax, pir.argmin])(x, axis=axis, keepdims=c.chance()),
        lambda: pir.searchsorted(pir.sort(c.shaped([9], x.dtype)), x),
    ]
    return c.choice(ways)()


# Layout.


@formula(5)
def transposed(c):
    x = c.any()
    return pir.permute_dims(x, c.sample(range(x.ndim), x.ndim))


@formula(3)
def reshaped(c):
    x = c.any()
    shape, left = [], x.size
    for _ in range(c.randint(0, 2)):
        shape.append(c.choice([n for n in (1, 2, 3, 4, 5, 8, 16, *x.shape) if n and left % n == 0]))
        left //= shape[-1]
    shape.insert(c.randint(0, len(shape)), left)
    return x.reshape(shape)


@formula(4)
def rolled(c):
    x = c.any(1)
    for axis in c.sample(range(x.ndim), c.randint(1, min(x.ndim, 2))):
        x = pir.roll(x, c.choice([1, -1, 2, c.randint(-70, 70)]), axis)
    return x


@formula(2)
def stencil(c):
    x = c.numbers(1)
    axis = c.axis(x)
    part = lambda *bounds: _along(x, axis, slice(*bounds))
    inner = x[part(2, None)] + x[part(-2)] - x[part(1, -1)]
    return inner if c.chance() else x.at[part(1, -1)].set(inner)


@formula(2)
def flipped(c):
    x = c.any()
    return pir.flip(x, axis=c.axes(x))


@formula(3)
def joined(c):
    x = c.any(1)
    axis, y = c.axis(x), c.like(x)
    if c.chance(0.3) and 2 * x.size < MAX_ELEMENTS and x.ndim < 5:
        return c.choice([pir.stack, pir.concat])([x, y], axis=axis)
    cut = c.randint(0, x.shape[axis])
    parts = [x[_along(x, axis, slice(cut, None))], y[_along(x, axis, slice(cut))]]
    return pir.concat(parts, axis=axis)


@formula(2)
def spread(c):
    x = c.any(1)
    count, axis = min(c.size(x.size), 5), c.axis(x)
    ways = [
        lambda: pir.broadcast_to(x, (count, *x.shape) if x.ndim < 4 else x.shape),
        lambda: pir.broadcast_to(x[_along(x, axis, slice(1))], x.shape),
        lambda: pir.repeat(x, count, axis=axis),
        lambda: pir.tile(x, (count,)),
    ]
    return c.choice(ways)()


@formula()
def padded(c):
    x = c.filled()
    widths = [(c.randint(0, 2), c.randint(0, 2)) if n > 3 else (0, 0) for n in x.shape]
    return pir.pad(x, widths, c.choice(["constant", "constant", "edge", "reflect", "wrap"]))


@formula()
def triangle(c):
    return c.choice([pir.tril, pir.triu, pir.linalg.diagonal])(c.any(2))


# Indexing.


@formula(4)
def sliced(c):
    x = c.any(1)
    return x[c.subscript(x)]


@formula(5)
def updated(c):
    x = c.numbers(1)
    subscript = c.subscript(x)
    place = x.at[subscript]
    return c.choice([place.set, place.add])(c.beside(x[subscript]))


@formula()
def moving_window(c):
    x = c.filled()
    axis = c.axis(x)
    length = c.randint(1, size := x.shape[axis])
    start = c.index(size) % (size - length + 1)
    window = _along(x, axis, slice(start, start + length))
    return x[window] if c.chance() else x.at[window].add(c.beside(x[window]))


@formula()
def moving_bounds(c):
    x = c.filled()
    axis = c.axis(x)
    start, stop = (c.choice([None, c.index(x.shape[axis])]) for _ in range(2))
    place = x.at[_along(x, axis, slice(start, stop, c.choice([1, 2, -1])))]
    return c.choice([place.set, place.add])(x[_along(x, axis, slice(1))])


@formula()
def moving_part(c):
    """A part of run-time length, read as well as written."""
    x = c.filled()
    axis = c.axis(x)
    part = _along(x, axis, slice(*(c.choice([None, c.index(x.shape[axis])]) for _ in range(2))))
    ways = [
        lambda: x.at[part].set(pir.sin(c.like(x)[part])),
        lambda: x + x[part].sum(axis, keepdims=True) / (1 + np.size(x[part], axis)),
    ]
    return c.choice(ways)()


@formula(2)
def run_time_argument(c):
    """An argument that is usually constant, passed as a value of any integer dtype."""
    x = c.filled(2)
    k = c.index(min(x.shape[-1], 50)).astype(c.choice(["int64", "int32", "int8"]))
    fill = c.shaped([], x.dtype)
    ways = [
        lambda: pir.roll(x, k, c.choice([None, c.axis(x)])),
        lambda: c.choice([pir.tril, pir.triu])(x, k),
        lambda: pir.pad(x, [(0, 0)] * (x.ndim - 1) + [(1, 2)], constant_values=fill),
        lambda: pir.diff(x, axis=c.axis(x), prepend=fill),
        lambda: x * pir.linspace(fill, 2, x.shape[-1], endpoint=c.chance()),
        lambda: x + pir.linspace(-k, k, x.shape[-1], dtype="int64").astype(x.dtype) / 50,
    ]
    return c.choice(ways)()


@formula(2)
def mixed_subscript(c):
    """Index arrays, adjacent or not, mixed with new axes and a mask."""
    x = c.filled(3)
    rows, columns = c.index(x.shape[0], (2, 1)), c.index(x.shape[-1], (3,))
    if c.chance(0.2):
        return x.at[..., c.shaped(x.shape[-1:], x.dtype) > 0].add(c.shaped([], x.dtype))
    between = c.choice([(...,), (None, ...), (c.index(x.shape[1]), ...), (slice(1, None), ...)])
    part = x[subscript := (rows, *between, columns)]
    place = x.at[subscript]
    return part if c.chance() else c.choice([place.set, place.add])(c.beside(part))


@formula(2)
def gathered(c):
    x = c.filled()
    axis = c.axis(x)
    size = x.shape[axis]
    subscript = _along(x, axis, c.index(size, (c.choice([size, c.size(x.size // size)]),)))
    return x[subscript] if c.chance() else x.at[subscript].add(c.beside(x[subscript]))


@formula()
def masked(c):
    """Reversed rows cannot be predicated, so they are compacted."""
    x = c.floats(1)
    mask = c.like(x) > 0.2
    kept = pir.where(mask, x, 0) if c.author.is_mapped else x[mask]  # vmap needs equal shapes
    return x + pir.sum(kept[::-1] if c.chance() else kept) / max(x.size, 1)


@formula()
def some_rows(c):
    """Selects rows by a mask or a traced slice, computes on them and writes them back."""
    x = c.filled()
    axis = c.axis(x)
    if c.author.is_mapped:
        return x
    bound, mask = c.index(x.shape[axis]), c.shaped([x.shape[axis]], x.dtype) > 0
    subscript = _along(x, axis, c.choice([mask, slice(bound), slice(bound, None)]))
    rows, place = x[subscript], x.at[subscript]
    others = c.like(x)[subscript] if c.chance() else pir.sum(rows, axis=axis, keepdims=True) / 9
    return c.choice([place.set, place.add])(rows * others)


def _grown(rows, times):
    """By a loop variable and a branch whose sizes change. Each iteration tapes another size."""
    program = pd_op.while_(times > 0, [rows, times], [rows.type.with_shape((-1,)), times.type])
    with pir.Builder(program.body):
        now, left = program.args
        longer, shorter = (lambda: pir.concat([pir.sin(now), now[:2] * 0.5])), lambda: now[1:]
        cf.yield_([left > 1, pir.cond(left % 3 > 0, longer, shorter), left - 1])
    return program.results[0]


@formula(4)
def ragged(c):
    """A chain of ops on a vector of run-time size, which is often 0 or 1."""
    x = c.filled()
    if c.author.is_mapped:
        return x
    line = x.reshape(-1)[:300]
    start = c.index(line.size)
    few = lambda: line[start:][: c.index(3)]
    rows = c.choice(
        [few, lambda: line[start:], lambda: line[start::-2], lambda: line[line > 0.3]]
    )()
    count = lambda v: np.size(v, 0)
    steps = [
        lambda v: v * v[::-1] + v[:1].sum(),
        lambda v: v * v[: count(v) * (c.index(2) % 2) + 1],  # a size of 1 broadcasts
        lambda v: pir.sort(v, descending=c.chance()) * pir.arange(count(v), dtype=v.dtype) / 99,
        lambda v: v[pir.argsort(pir.arange(count(v)) * 7 % 5)],
        lambda v: pir.searchsorted(pir.arange(count(v)), pir.arange(-1, 9), "right").astype(
            v.dtype
        ),
        lambda v: pir.cumsum(v) / 9,
        lambda v: pir.concat([v, few(), v[1:]]),
        lambda v: pir.pad(pir.roll(v, c.randint(-3, 3)), (1, 2)),
        lambda v: (v[:, None] * few()).sum(1),
        lambda v: (v[:40, None] * line[:20]).mT @ v[:40] / 9,
        lambda v: pir.softmax(v[:30, None] * v[:50]) @ v[:50],
        lambda v: v.at[1::2].set(v[:-1:2] * 2),
        lambda v: v[v > 0],
        lambda v: _grown(v, c.index(5) % 5),
    ]
    for step in c.choices(steps, k=c.randint(1, 3)):
        rows = step(rows)
    return x + (pir.sum(pir.sin(rows)) + rows[:1].sum() + pir.asarray(count(rows), x.dtype)) / 99


# Products.


def _factor(c, shape, dtype):
    if len(shape) > 1 and c.chance(0.3):
        return c.shaped((*shape[:-2], shape[-1], shape[-2]), dtype).mT
    return c.shaped(shape, dtype)


def _scaled(x, terms):
    return x * max(terms, 1) ** -0.5 if x.dtype.kind == "f" else x


@formula(8)
def matmul(c):
    x = c.numbers(1)
    k, batch = x.shape[-1], x.shape[:-2] if c.chance(0.3) else ()
    n = c.size(max(math.prod(x.shape[:-1]), k * math.prod(batch)))
    n = k if k <= 130 and k * k * math.prod(batch) < MAX_ELEMENTS and c.chance(0.4) else n
    w = _factor(c, (k,) if c.chance(0.15) else (*batch, k, n), x.dtype)
    return _scaled(w.mT @ x.mT if min(x.ndim, w.ndim) > 1 and c.chance(0.3) else x @ w, k)


@formula(2)
def gram(c):
    x = c.numbers(2)
    x = x.mT if x.shape[-1] > x.shape[-2] else x
    return _scaled(x.mT @ c.like(x), x.shape[-2])


@formula()
def layer(c):
    x = c.floats(2)
    k, n = x.shape[-1], c.size(max(math.prod(x.shape[:-1]), x.shape[-1]))
    w, bias = _scaled(_factor(c, (k, n), x.dtype), k), c.shaped([n], x.dtype)
    if c.chance():
        return pir.einsum("...k,kn->n...", x, w)
    return c.choice([pir.relu, pir.tanh, pir.sigmoid])(x @ w + bias)


@formula()
def solved(c):
    x = c.filled(2)
    x = x[..., :6, :]
    root = pir.sin(c.shaped([x.shape[-2]] * 2, x.dtype))
    matrix = root @ root.T + pir.eye(x.shape[-2], dtype=x.dtype)
    if x.dtype == "float16":  # which LAPACK lacks
        return matrix @ x
    return pir.linalg.solve(matrix, x) if c.chance() else pir.linalg.cholesky(matrix) @ x


# Layers.


def _images(c):
    x = c.filled(4)
    return fitted(x, (math.prod(x.shape[:-3]), *x.shape[-3:]))[:4, :16]


@formula()
def image(c):
    x = _images(c)
    window = [c.randint(1, min(size, 3)) for size in x.shape[2:]]
    strides, paddings = c.randint(1, 2), [c.randint(0, size // 2) for size in window]
    if c.chance(0.3):
        return pd_op.pool2d(x, window, strides, paddings, c.choice(["max", "avg"]))
    groups = c.choice([1, x.shape[1]])
    filters = (groups if groups > 1 else min(c.size(x.size), 8), x.shape[1] // groups, *window)
    return pd_op.conv2d(x, c.shaped(filters, x.dtype) / 4, strides, paddings, groups=groups)


@formula()
def resized(c):
    x = _images(c)[..., :40, :40]
    size, channels = [c.randint(1, 2 * n) for n in x.shape[2:]], x.shape[1]
    ways = [
        lambda: c.choice(_named("nearest_interp bilinear_interp bicubic_interp"))(x, size),
        lambda: pd_op.adaptive_pool(x, np.minimum(size, x.shape[2:]), c.choice(["max", "avg"])),
        lambda: pd_op.conv2d_transpose(x, c.shaped([channels, 2, 3, 2], x.dtype) / 4, 2),
        lambda: pd_op.conv3d(x[:, None], c.shaped([2, 1, 1, 2, 3], x.dtype) / 4, paddings=1),
    ]
    return c.choice(ways)()


@formula()
def model_layer(c):
    x = c.filled(3)
    x = fitted(x, (math.prod(x.shape[:-2]), *x.shape[-2:]))[:3, :8, :20]
    batch, features = x.shape[1:]
    weights = lambda *shape: c.shaped(shape, x.dtype) / 4

    def batch_norm():
        mean, spread, scale, bias = (weights(batch) for _ in range(4))
        return pd_op.batch_norm(x, mean, 1 + spread * spread, scale, bias)

    def gru():
        cell = weights(15, features), weights(15, 5), weights(15), weights(15)
        return pd_op.rnn(x, *cell, weights(batch, 5), mode="GRU", reverse=c.chance())[0]

    embedding = lambda: pd_op.embedding(c.index(batch, (5,)) % batch, x[0], padding_idx=0)
    return c.choice([batch_norm, gru, embedding])()
