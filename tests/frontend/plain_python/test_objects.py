"""Loop state in attributes, dicts, tuples and `nonlocal`s, and the user's own classes."""

import contextlib
import copy
import dataclasses
import enum
import functools
import operator
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from tests.support.like_python import Table, X, Y, assert_like_python, assert_same_story

case, story = Table(), Table()


@dataclasses.dataclass
class Body:
    position: np.ndarray
    velocity: np.ndarray
    bounces: int = 0

    def step(self, dt):
        self.position += dt * self.velocity
        if self.position[0] < 0:
            self.velocity = -self.velocity
            self.bounces += 1


@dataclasses.dataclass(frozen=True)
class Dual:
    value: float
    slope: float = 0.0

    def __mul__(self, other):
        return Dual(self.value * other.value, self.value * other.slope + self.slope * other.value)

    def __radd__(self, other):
        return Dual(other + self.value, self.slope)

    def __abs__(self):
        return self if self.value > 0 else Dual(-self.value, -self.slope)


class Extremes(NamedTuple):
    low: float
    high: float


class Mean:
    __slots__ = ("count", "total")

    def __init__(self):
        self.count, self.total = 0, 0.0

    def __call__(self, v):
        self.count += 1
        self.total += v

    def __len__(self):
        return self.count

    @property
    def value(self):
        return self.total / self.count if self else 0.0


class Ring:
    def __init__(self, data):
        self.data = data

    def __getitem__(self, i):
        return self.data[i % len(self.data)]

    def __setitem__(self, i, v):
        self.data[i % len(self.data)] = v

    def __iter__(self):
        yield from self.data

    @functools.cached_property
    def total(self):
        return self.data.sum()


class Mode(enum.Enum):
    UP = 1
    DOWN = 2


@case
def attributes_of_a_dataclass(x, y):
    body = Body(x, y)
    for _ in range(4):
        body.step(-0.5)
    return body


@case
def slots_property_and_call(x):
    mean = Mean()
    for v in x:
        if v > 0:
            mean(v)
    return mean.value


@case
def operators_of_a_frozen_dataclass(x):
    z = Dual(1.0)
    for v in x:
        z = abs(1 + z * Dual(v, 1.0))
    return z


@case
def replace_on_a_dataclass(x):
    z = Dual(0.0)
    for v in x:
        if v > 0:
            z = dataclasses.replace(z, value=z.value + v)
    return dataclasses.astuple(z)


@case
def named_tuple(x):
    found = Extremes(x[0], x[0])
    for v in x:
        found = found._replace(low=v) if v < found.low else Extremes(found.low, max(v, found.high))
    return found


@case
def nested_dict_and_tuple(x):
    state = {"sums": (0.0, 0.0), "seen": {"count": 0}}
    for v in x:
        p, q = state["sums"]
        state["sums"] = q, p + v
        if v > 0:
            state["seen"]["count"] += 1
    return state


@case
def dict_methods_in_a_loop(x):
    state = {"p": 0.0, "q": 1.0}
    for v in x:
        state.update(p=state.get("p") + v)
        for name, value in state.items():
            state[name] = value * 0.5
    return state


@case
def simple_namespace(x):
    state = SimpleNamespace(total=0.0)
    for v in x:
        if v > 0:
            setattr(state, "total", state.total + v)  # noqa: B010
    return vars(state)


@case
def write_through_the_instance_dict(x):
    state = SimpleNamespace(total=0.0)
    for v in x:
        vars(state)["total"] = state.total + v
    return state.total


@case
def nonlocal_in_a_helper(x):
    calls = 0

    def cost(v):
        nonlocal calls
        calls += 1
        return v * v

    s = x[0]
    while cost(s) < 20:
        s = s * 2
    return s, calls


@case
def items_of_a_users_class(x):
    ring = Ring(x)
    for i in range(4, 9):
        ring[i] += ring[i + 1]
    return sum(ring), ring.total


@case
def list_of_objects(x, y):
    bodies = [Body(x[:2], y[:2]), Body(x[2:4], y[2:4])]
    for _ in range(3):
        for body in bodies:
            body.step(0.5)
    return [body.bounces for body in bodies]


@case
def objects_made_by_a_comprehension(x):
    duals = [Dual(v, 1.0) for v in x]
    return functools.reduce(operator.mul, duals)


@case
def snapshot_of_an_object(x, y):
    body = Body(x, y)
    saved = copy.deepcopy(body)
    body.step(1.0)
    return saved


@case
def enum_chosen_by_a_number(x, t):
    mode = Mode.UP if t > 0 else Mode.DOWN
    return x if mode is Mode.UP else -x


@case
def context_manager_that_restores_state(x):
    settings = {"scale": 1.0}

    @contextlib.contextmanager
    def scaled(by):
        settings["scale"] *= by
        yield
        settings["scale"] /= 2

    total = 0.0
    for v in x:
        with scaled(v):
            total += settings["scale"]
    return total, settings


@case
def generator_that_counts(x):
    seen = [0]

    def items():
        for i in range(2):
            seen[0] += 1
            yield i

    total = 0.0
    for v in x:
        for i in items():
            total += v * i
    return total, seen


@case
def partial_and_keywords(x):
    def clipped(v, *others, low, **options):
        return low if v < low else v * options["scale"] + sum(others)

    g = functools.partial(clipped, low=0.0, **{"scale": x[1]})
    return g(x[0], *x[2:4])


@case.each()
def test_state_inside_the_function(f):
    assert_like_python(f)


@case.each(step=8)
def test_state_on_each_back_end(f, jit):
    assert_like_python(f, jit)


@story
def dataclass_argument(jit):
    body, step = Body(X.copy(), Y.copy()), jit(Body.step)
    position = body.position
    for _ in range(3):
        step(body, -0.5)
        yield body, body.position is position, type(body.bounces).__name__


@story
def bound_method_that_keeps_state(jit):
    mean = Mean()
    add = jit(mean.__call__)
    for v in X:
        add(v)
        yield mean.count, mean.value


@story
def optimiser_with_lazy_state(jit):
    class Momentum:
        velocity = None

        @jit
        def step(self, params, grads):
            if self.velocity is None:
                self.velocity = {name: np.zeros_like(p) for name, p in params.items()}
            for name in params:
                self.velocity[name] = 0.9 * self.velocity[name] - grads[name]
                params[name] += self.velocity[name]

    optimiser, params = Momentum(), {"w": X.copy()}
    for _ in range(3):
        optimiser.step(params, {"w": Y})
        yield params, optimiser.velocity


@story
def attributes_swap_their_arrays(jit):
    grid = SimpleNamespace(now=X.copy(), next=Y.copy())
    first = grid.now

    @jit
    def step():
        grid.next[:] = grid.now / 2
        grid.now, grid.next = grid.next, grid.now

    for _ in range(3):
        step()
        yield grid, first, grid.now is first


@story
def entries_added_to_and_removed_from_an_argument(jit):
    @jit
    def f(record):
        record["double"] = record.pop("x") * 2

    for x in (X, Y):
        f(record := {"x": x})
        yield record


@story.each()
def test_state_that_outlives_the_call(f):
    assert_same_story(f)
