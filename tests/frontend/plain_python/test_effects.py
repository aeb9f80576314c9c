"""`print`, `raise`, writes to arguments and outer objects, and random draws."""

import collections
import functools
import io
import random
import sys
import warnings
from types import SimpleNamespace

import numpy as np
import pytest

import pir
from pir.dialects import pd_op
from tests.support.like_python import (
    Table,
    X,
    Y,
    assert_like_python,
    assert_same,
    assert_same_story,
    define,
    expressions,
    numpy_jit,
)

printing, raising, story = Table(), Table(), Table()


class DivergedError(ArithmeticError):
    def __init__(self, step, value):
        super().__init__(f"diverged at step {step}: {value:.2f}")
        self.step = step


@expressions(
    "print('constant', 1, None, sep='|', end='!')",
    "print(n, t, flag, x[0], k[0], x[0] > 0)",
    "print(x, a, k)",
    "print(f'{n:03d} {t:8.3f} {x[0]:+.1e} {{}} {x[1]:.0%}')",
    "print('%5d %.2f %s %%' % (n, x[0], t), '{:>6}|{}'.format(n, t), 'n=' + str(n))",
    "print([n, t], (n,), {'t': t})",
    "print(', '.join(f'{v:.1f}' for v in x))",
    "print(x.astype(np.float32)[0] / 3, round(t / 3, 2), x.shape, x.dtype)",
    "print('%(v).1f' % {'v': x[0]}, f'{t!r} {x[0]!r}', repr(x))",
    "print(x[0] if x[0] > 0 else None, 'up' if x[1] > 0 else 'down')",
    "print('up' if t > 0 else 'down')",
    "print(*x[:2]) if x[0] > 0 else print()",
)
def test_what_is_printed(f):
    assert_like_python(f)


@printing
def progress(x):
    for i, v in enumerate(x):
        if i % 2 == 0 and v > 0:
            print(f"step {i}: {v:.2f}")
    print("done")


@printing
def array_before_and_after_a_write(x):
    z = np.zeros(2)
    for v in x[:2]:
        print(z)
        z += v
    print(z)


@printing.each()
def test_printing_happens_when_it_is_reached(f):
    assert_like_python(f)


def test_print_to_stderr(jit, capsys):
    f = jit(lambda x: print(x[0], file=sys.stderr))
    f(X), f(Y)
    assert capsys.readouterr() == ("", "0.5\n1.75\n")


@raising
def in_a_branch(x):
    if x[0] < 0:
        raise ValueError("negative")
    return x


@raising
def class_without_arguments(x):
    for v in x:
        if v > 3:
            raise OverflowError
    return x


@raising
def with_a_traced_message_after_prints(x):
    for i, v in enumerate(x):
        print(i)
        if v < 0:
            raise ValueError(f"x[{i}] is {v:.2f}")
    return x


@raising
def when_a_loop_runs_out(x):
    for v in x:
        if v > 2:
            return v
    raise RuntimeError("not found")


@raising
def in_both_arms(x):
    if x[0] > 0:
        raise ValueError("positive")
    else:
        raise KeyError("negative")


@raising
def users_exception_class(x):
    for i in range(6):
        if x[i] > 3:
            raise DivergedError(i, x[i])
    return x


@raising
def past_a_handler_of_another_class(x):
    try:
        if x[0] < 0:
            raise ValueError("negative")
    except KeyError:
        return -x
    return x


@raising
def unbound_on_one_path(x):
    if x[0] > 0:
        z = x
    return z


@raising
def missing_key_in_a_branch(x):
    table = {"gain": 2.0}
    if x[0] < 0:
        return x * table["loss"]
    return x * table["gain"]


@raising
def plain_division_by_zero_in_a_loop(x):
    count = 0
    for v in x:
        if v > 3:
            return 1 / count
    return 0.0


@raising.each()
def test_raising_happens_when_it_is_reached(f):
    assert_like_python(f, may_raise=True)


def test_assert(jit):
    source = "def f(x):\n for v in x:\n  assert v > -2, f'{v} is too small'\n assert x[0] < 1"
    assert_like_python(define(source)["f"], jit, may_raise=True)


@story
def results_are_new_at_each_call(jit):
    f = jit(lambda x: (np.zeros(2), x * 1))
    for result in f(X):
        result += 1
    yield f(X)


@story
def keyword_and_nested_arguments(jit):
    @jit
    def f(tree, *, out):
        tree["layers"][1][0] += 1
        out[:] = tree["layers"][0]

    tree, out = {"layers": [X.copy(), Y.copy()]}, np.zeros(6)
    for _ in range(2):
        f(tree, out=out)
        yield tree, out


@story
def read_only_argument_on_a_path_without_a_write(jit):
    def f(x):
        if x[0] < 0:
            x[0] = 0
        return x.sum()

    yield jit(f)(np.broadcast_to(1.0, 3))


@story
def global_that_a_branch_writes(jit):
    names = define("best = 0.0\ndef f(x):\n global best\n if x[0] > best:\n  best = x[0]")
    f = jit(names["f"])
    for x in (X, -X, Y, X):
        f(x)
        yield names["best"]


@story
def global_counter(jit):
    names = define("calls = 0\ndef f(x):\n global calls\n calls += 1\n return x * calls")
    f = jit(names["f"])
    yield f(X), f(X), f(X), names["calls"]
    names["calls"] = 0
    yield f(X), names["calls"]


@story
def global_counter_in_a_loop(jit):
    names = define("hits = 0\ndef f(x):\n global hits\n for v in x:\n  if v > 0:\n   hits += 1")
    f = jit(names["f"])
    for x in (X, X, -X):
        f(x)
        yield names["hits"]


@story
def appends_to_an_outer_list(jit):
    log = ["start"]

    @jit
    def f(x):
        log.append(x.sum())
        for i in range(2):
            log.append((i, x * i))

    for x in (X, Y, X):
        f(x)
        yield log
    log.clear()
    f(Y)
    yield log


@story
def appends_to_a_list_argument(jit):
    f, log = jit(lambda x, log: log.append(x[0] * 2)), []
    for x in (X, Y, X):
        f(x, log)
        yield log


@story
def one_array_stored_under_two_names(jit):
    state = {}

    @jit
    def f(x):
        state["now"] = state["best"] = x * 2

    f(X)
    state["now"] += 1
    yield state


@story
def container_given_twice_and_only_read(jit):
    state = {"gain": X}
    yield jit(lambda p, q: p["gain"] + q["gain"])(state, state)


@story
def outer_array(jit):
    totals = np.zeros(6)

    @jit
    def f(x):
        totals[x > 0] += 1
        totals[0] = totals.sum()

    for x in (X, Y, X):
        f(x)
        yield totals


@story
def outer_cache(jit):
    cache = {}

    @jit
    def f(x):
        if "table" not in cache:
            cache["table"] = np.arange(6.0)
        cache["table"] += 1
        return x * cache["table"]

    yield f(X), f(X), f(X), cache


@story
def mutable_default(jit):
    @jit
    def f(x, seen=[]):  # noqa: B006
        seen.append(1)
        return x * len(seen)

    yield f(X), f(X), f(X)


@story
def outer_set_and_iterator(jit):
    seen, numbers = set(), iter(range(10))

    @jit
    def f(x):
        seen.add(number := next(numbers))
        return x * number

    yield f(X), f(X), f(X), seen


@story
def outer_file(jit):
    log = io.StringIO()
    f = jit(lambda x: print("called", file=log))
    f(X), f(X)
    yield log.getvalue()


@story
def warning_at_each_call(jit):
    f = jit(lambda x: warnings.warn("careful", stacklevel=1))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        f(X), f(X)
    yield len(caught)


@story
def draws_from_an_outer_generator(jit):
    rng = np.random.default_rng(0)
    f = jit(lambda x: x + rng.normal(size=6) * rng.random())
    yield f(X), f(X), f(X), rng.random()


@story
def draws_from_a_generator_argument(jit):
    def f(x, rng):
        for _ in range(3):
            x = x + rng.random()
        return x[rng.permutation(6)]

    f, rng = jit(f), np.random.default_rng(1)
    yield f(X, rng), f(X, rng), rng.random()


@story
def draws_from_pythons_generator(jit):
    rng = random.Random(2)
    f = jit(lambda x: x * rng.gauss(0, 1) + rng.choice([1, 2, 3]))
    yield f(X), f(X), rng.random()


@story
def draws_from_a_generator_seeded_inside(jit):
    f = jit(lambda x, seed: x + np.random.default_rng(seed).random(6))
    yield f(X, 0), f(X, 1), f(X, 0)


@story
def draws_before_a_restart_of_the_trace(jit):
    rng = np.random.default_rng(3)
    f = jit(lambda x, n: (rng.random(), np.zeros(n), rng.random(n)))
    yield f(X, 2), f(X, 3), rng.random()


@story
def shuffle_of_an_index_array(jit):
    rng = np.random.default_rng(4)

    @jit
    def f(x):
        order = np.arange(6)
        rng.shuffle(order)
        return x[order]

    yield f(X), f(X)


@story
def stored_views_stay_views(jit):
    state = SimpleNamespace()

    def f(x):
        state.grid = x * 2
        state.inner, state.row = state.grid[1:], state.grid.reshape(2, 3)[int(x[0] > 0)]

    jit(f)(X)
    state.grid += 1
    yield state.inner, state.row


@story
def an_attribute_keeps_its_array_on_a_path_that_does_not_assign_it(jit):
    state = SimpleNamespace(best=(first := np.zeros(6)))

    @jit
    def f(x):
        if x[0] > 100:
            state.best = x.copy()

    for x in (X, X + 200):
        f(x)
        yield state.best is first, state.best


@story
def attributes_that_swap_arrays(jit):
    state = SimpleNamespace(u=(u := X.copy()), v=Y.copy())

    @jit
    def f(count):
        for _ in range(count):
            state.v[:] = state.u + 1
            state.u, state.v = state.v, state.u

    for count in (4, 3):
        f(count)
        yield state.u is u, state.u, state.v, u


@story
def a_dict_that_is_written_through_attributes_or_special_methods(jit):
    class Options(dict):
        __getattr__, __setattr__ = dict.__getitem__, dict.__setitem__

    options, plain = Options(last=0.0), {}

    def f(x):
        options.last = x[0]
        dict.__setitem__(plain, "first", x[1])

    jit(f)(X)
    yield options["last"], plain


@story
def a_work_array_from_a_cache(jit):
    work = functools.cache(np.zeros)

    @jit
    def f(x):
        work(6)[:] += x

    f(X), f(Y)
    yield work(6)


@story
def an_outer_deque(jit):
    recent = collections.deque(maxlen=2)
    f = jit(lambda x: recent.append(x.max()))
    f(X), f(Y), f(-X)
    yield list(recent)


@story
def an_outer_list_that_a_traced_loop_appends_to(jit):
    history = ["start"]

    @jit
    def f(x):
        history.append({"peak": x[1]})
        while x.max() > 0.5:
            x = x / 2
            history.append({"peak": x.max()})
        history.append({"peak": x[0]})

    for x in (X, 9 * Y, 0 * X):
        f(x)
        yield history


@story
def an_outer_list_that_a_loop_appends_to_and_reads(jit):
    history = [1.0]

    def f(x):
        for v in x:
            history.append(history[-1] + v)

    jit(f)(X)
    yield history


def test_a_run_that_starts_over_prints_nothing_twice():
    def f(x):
        for i in range(len(x)):
            print(i)
            x[i : i + 2] = 0  # the last one overhangs

    assert_like_python(f)


def test_a_run_that_has_drawn_numbers_does_not_start_over():
    def f(x):
        for i in range(len(x)):
            x[i : i + 2] = 0
        return rng.random()

    rng = np.random.default_rng(0)
    with pytest.raises(IndexError, match="window"):
        numpy_jit(f)(X.copy())


def test_a_dict_that_is_an_argument_and_has_an_outer_name_is_refused():
    def f(given):
        given["v"] = 5.0
        return outer["v"]

    outer = {"v": 0.0}
    assert numpy_jit(f)({"v": 1.0}) == 0
    with pytest.raises(pir.Error, match="reaches in two ways"):
        numpy_jit(f)(outer)


@story.each()
def test_effects_happen_at_each_call(f):
    assert_same_story(f)


def test_a_draw_under_grad_is_new_at_each_call():
    rng, twin = np.random.default_rng(0), np.random.default_rng(0)
    gradient = pir.grad(lambda x: x @ rng.random(6))
    for _ in range(3):
        np.testing.assert_array_equal(gradient(X), twin.random(6))


def test_state_under_grad_is_written_at_each_call():
    state = {"calls": 0}

    def f(x):
        state["calls"] += 1
        return x.sum() * state["calls"]

    gradient = pir.grad(f)
    assert [gradient(X)[0] for _ in range(3)] == [1, 2, 3]
    assert state == {"calls": 3}


def test_a_failed_trace_leaves_outer_objects_alone():
    state, totals = {"calls": 0}, np.zeros(2)

    def f(x):
        state["calls"] += 1
        totals[0] = 1
        return {1: 2}[x[0]]

    with pytest.raises(pir.Error):
        numpy_jit(f)(X)
    assert (state, totals.tolist()) == ({"calls": 0}, [0, 0])


def given_to_cond(x, note):
    return pir.cond(x[0] > 0, lambda: note("then") or x * 2, lambda: note("else") or -x)


def given_to_while_loop(x, note):
    return pir.while_loop(lambda z: z[0] < 3, lambda z: note("body") or (z + 1,), (x,))[0]


@pytest.mark.parametrize(
    ("f", "expected"), [(given_to_cond, ["then", "else"]), (given_to_while_loop, ["body"])]
)
def test_only_under_a_builder_may_a_callback_change_pythons_objects(f, expected):
    notes, state = [], {"calls": 0}

    def note(name):
        notes.append(name)
        state["calls"] += 1

    with pytest.raises(pir.Error, match="belongs outside"):
        numpy_jit(lambda x: f(x, note))(X)
    assert (notes, state) == ([], {"calls": 0})

    with pir.Builder((program := pir.Program()).block):
        pd_op.fetch(f(pd_op.data("x", X.shape, X.dtype), note), "y")
    results = [pir.compile(program).run({"x": x})["y"] for x in (X, -X)]
    assert (notes, state) == (expected, {"calls": len(expected)})
    assert_same(results, [f(x, lambda name: None) for x in (X, -X)])
