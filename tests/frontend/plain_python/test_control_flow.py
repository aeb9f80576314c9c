"""Branches, loops and jumps that depend on traced values."""

import contextlib
import enum
import itertools
import sys

import numpy as np

from tests.support.like_python import Table, X, assert_like_python, expressions, numpy_jit

case = Table()


@case
def elif_chain(x):
    if x[0] > 1:
        r = x * 2
    elif x[0] > 0:
        r = x + 1
    else:
        r = -x
    return r


@case
def guard_clauses(x):
    if x.min() > 0:
        return x
    if x.max() < 0:
        return -x
    return x * x


@case
def collatz(n):
    m, steps = n + 4, 0
    while m != 1:
        m = m // 2 if m % 2 == 0 else 3 * m + 1
        steps += 1
    return steps


@case
def while_true(x):
    s = abs(x[0]) + 1
    while True:
        s = s * 1.5
        if s > 9:
            break
    return s


@case
def break_and_continue(x):
    total = 0.0
    for v in x:
        if v < -1:
            continue
        if v > 1.9:
            break
        total += v
    return total


@case
def for_else(x):
    for i in range(len(x)):
        if x[i] > 1.9:
            break
    else:
        i = -1
    return i


@case
def while_else(x):
    i = 0
    while i < len(x):
        if x[i] < 0:
            break
        i += 1
    else:
        return -1
    return i


@case
def else_continues_the_outer_loop(a):
    found = 0
    for row in a:
        for v in row:
            if v < 0:
                break
        else:
            found += 1
            continue
        found += 10
        if found > 15:
            break
    return found


@case
def return_from_nested_loops(a):
    for i in range(3):
        for j in range(3):
            if a[i, j] < -1:
                return i, j
    return -1, -1


@case
def none_if_not_found(x):
    for v in x:
        if v < 0:
            return v


@case
def none_until_the_first_item(x):
    best = None
    for v in x:
        if best is None or v > best:
            best = v
    return best


@case
def ranges_with_steps(x, n):
    total = 0.0
    for i in range(n, 0, -2):
        total = total * 2 + x[i]
    for i in range(1, n + 1, 3):
        total -= x[i]
    for i in reversed(range(n)):
        total = total / 2 + x[i]
    return total


@case
def traced_step(x, k):
    total = 0.0
    for i in range(0, 6, k[0]):
        total += x[i]
    return total


@case
def triangular_nest(a):
    total = 0.0
    for i in range(3):
        for j in range(i + 1, 3):
            total += a[i, j] * a[j, i]
    return total


@case
def enumerate_zip_reversed(x, y):
    total = 0.0
    for i, (u, v) in enumerate(zip(reversed(x), y[1:]), start=2):
        total = total / 2 + i * u - v
    return total


@case
def zip_of_array_and_list(x):
    total = 0.0
    for v, w in zip(x, [1, 2.5, 3]):
        total += v * w
    return total


@case
def loop_variable_after_an_empty_loop(n):
    i = -7
    for i in range(n):  # noqa: B007
        pass
    return i


@case
def assigning_the_counter_and_the_bound(n):
    total = 0
    for i in range(n):
        i *= 2
        n -= 1
        total += i + n
    return total


@case
def iterating_an_array_that_is_written(x):
    total = 0.0
    for i, v in enumerate(x):
        x[(i + 1) % 6] += v
        total += v
    return total


@case
def walrus_in_a_condition(x):
    s = abs(x[0])
    while (d := s * s) < 30:
        s += 1
    return d


@case
def walrus_behind_and(x):
    v = x[2]
    if x[0] > 0 and (v := x[1] * 2) < 0:
        return v - 100
    return v


@case
def walrus_in_a_conditional_expression(x):
    r = (v := x[1]) if x[0] > 0 else (v := x[2])
    return r + v


@case
def short_circuit_guards_an_index(x):
    i = 0
    while i < len(x) and x[i] > -1:
        i += 1
    return i


@case
def bound_on_one_path_and_read_on_it(x):
    if x[0] > 0:
        z = x * 2
    if x[0] > 0:
        return z
    return x


@case
def bound_by_the_previous_iteration(x):
    total, i = 0.0, 0
    while i < 6:
        if i > 0:
            total += x[i] * previous  # noqa: F821
        previous = x[i]  # noqa: F841
        i += 1
    return total


@case
def integer_that_becomes_an_array(a):
    total = 0
    for row in a:
        total = total + row
    return total


@case
def shape_that_changes_in_each_iteration(x):
    for _ in range(3):
        x = x[1:] - x[:-1]
    return x


@case
def recursion_on_a_number(x, n):
    def power(m):
        return np.ones_like(x) if m == 0 else x * power(m - 1)

    return power(n)


@case
def recursion_on_a_shape(x):
    def total(v):
        return v[0] if len(v) == 1 else total(v[: len(v) // 2]) + total(v[len(v) // 2 :])

    return total(x)


@case
def try_finally_with_a_jump(x):
    visits = 0
    for v in x:
        try:
            if v < 0:
                continue
            if v > 1.9:
                break
        finally:
            visits += 1
    return visits


@case
def return_inside_with(x):
    with np.errstate(all="ignore"), contextlib.nullcontext():
        if x[0] > 0:
            return x + 1
    return x - 1


@case
def exception_that_python_decides(x):
    try:
        scale = {"p": 2}["q"]
    except KeyError:
        scale = 3
    return x * scale


@case
def suppressed_exception_before_a_return(x):
    with contextlib.suppress(KeyError):
        return x * {"p": 2}["q"]
    return -x


@case
def match_on_a_number(x, n):
    match n:
        case 0:
            return x
        case 1 | 3:
            return x * 2
        case _:
            return -x


@case
def deleted_variable(x):
    for i in range(3):
        scratch = x * i
        x = x + scratch
        del scratch
    return x


@case
def generator_of_slices(x):
    def windows(v):
        for i in range(0, len(v), 2):
            yield v[i : i + 2]

    total = 0.0
    for part in windows(x):
        if part[0] > 0:
            total += part[1]
    return total


@case
def itertools_product_and_ndindex(a):
    total = 0.0
    for i, j in itertools.product(range(2), range(3)):
        if a[i, j] > 0:
            total += a[i, j]
    for index in np.ndindex(a.shape):
        total -= a[index] / 2
    return total


@case
def break_out_of_a_loop_over_a_list(x):
    for scale in [1.0, 0.5, 0.25]:
        if abs(x[0]) * scale < 0.45:
            break
    return scale


@case
def size_of_a_selection(x):
    positive = x[x > 0]
    if positive.size > 0:
        return positive.mean()
    return x[0]


@case
def loop_over_a_selection(x):
    total = 0.0
    for v in x[x > 0]:
        total = total / 2 + v
    for i in np.nonzero(x < 0)[0]:
        total += i
    return total


@case
def bisection(t):
    low, high = -4.0, 4.0
    while high - low > 1e-3:
        middle = (low + high) / 2
        if middle**3 < t:
            low = middle
        else:
            high = middle
    return low


@case
def closure_that_reads_a_loop_variable_late(x):
    def scaled():
        return x * scale

    scale = 1.0
    for v in x:
        if v > 0:
            scale = v
    return scaled()


@case
def comprehension_in_a_closure_reads_a_merged_variable(x):
    def outer():
        return [scale * v for v in (1, 2)]

    if x[0] > 0:  # noqa: SIM108
        scale = x[1]
    else:
        scale = x[2]
    return outer()


@case
def default_argument_bound_after_a_branch(x):
    if x[0] > 0:  # noqa: SIM108
        s = x[1]
    else:
        s = x[2]

    def scaled(v, s=s):
        return v * s

    return scaled(x)


@case
def function_chosen_by_a_flag(x, flag):
    g = np.sin if flag else np.cos
    return g(x)


@case
def function_defined_in_each_arm(x, n):
    if n > 2:

        def g(v):
            return v + 1
    else:

        def g(v):
            return v - 1

    return g(x)


@case
def flag_set_with_break(x):
    found = False
    for v in x:
        if v > 2:
            found = True
            break
    return found


@case
def flag_set_unconditionally_late(x):
    first, total = True, 0.0
    for v in x:
        if not first:
            total += v
        first = False
    return total, first


@case
def stop_iteration_in_loop(x):
    it = iter([1, 2])
    try:
        while True:
            x = x * next(it)
    except StopIteration:
        return x


@case
def raise_caught_always(x):
    try:
        for i in range(3):
            x = x + 1
            if i == 1:
                raise ValueError
    except ValueError:
        pass
    return x


@case
def constant_returned_from_a_loop(x):
    for v in x:  # noqa: SIM110
        if v > 2:
            return True
    return False


@case
def constant_returned_from_nested_loops(a):
    for row in a:
        i = 0
        while i < 3:
            if row[i] < -3:
                return 1
            i += 1
    return 2


@case
def string_or_none_returned_from_a_loop(x):
    for v in x:
        if v > 3:
            return "large"
        if v < -3:
            return "small"
    return None


@case
def endless_count(t):
    for i in itertools.count():
        if abs(t) < 0.1:
            return i
        t /= 2


@case
def count_with_a_start_and_a_step(x):
    for i in itertools.count(10, -3):
        if i < x[0] * 3:
            break
    return i


@case
def match_on_an_element(k):
    match k[0]:
        case 0 | 1:
            r = 10
        case 2 if k[1] > 0:
            r = 20
        case 2:
            r = 30
        case _:
            r = 40
    return r


@case
def match_with_jumps_and_no_default(k):
    total = 0
    for v in k:
        match v:
            case 0:
                continue
            case 4:
                break
            case 5:
                return -1
        total += v
    return total


@case
def match_that_binds_names(x, n):
    match n, x:
        case 0, z:
            return z * 0
        case m, z:
            return z * m


@case
def string_chosen_by_branches(x):
    trend = "flat"
    for v in x:
        if v > 3:
            trend = "up"
        elif v < -1 and trend != "up":
            trend = "down"
    print(trend)
    return trend, trend == "up", trend in ("flat", "down"), isinstance(trend, str)


@case
def string_that_python_needs(x, n):
    name = "sin" if n > 2 else "cos"
    return getattr(np, name)(x)


class Phase(enum.Enum):
    RISING, FALLING = 1, 2


@case
def enum_member_as_loop_state(x):
    phase, turns = Phase.RISING, 0
    for v in x:
        match phase:
            case Phase.RISING if v < 0:
                phase, turns = Phase.FALLING, turns + 1
            case Phase.FALLING if v > 0:
                phase, turns = Phase.RISING, turns + 1
    return turns, phase is Phase.RISING, phase == Phase.FALLING


@case.each()
def test_statements(f):
    assert_like_python(f)


@case.each(step=12)
def test_statements_on_each_back_end(f, jit):
    assert_like_python(f, jit)


@expressions(
    "x[0] > 0 and x[1] > 0",
    "x[0] > 1 or not x[1] > -1",
    "-1 < x[0] < x[2] <= 2",
    "n and t",
    "n or 7",
    "not n",
    "x if t > 0 else y if n else -x",
    "x[0] if x[:1] > 0 else x[1]",
    "1 if (x > 0).all() else 2 if np.any(x > 0) else 3",
    "n in (0, 5), n not in [3], n in range(1, 4), 2 in k",
    "n > 0 and 6 // n",
)
def test_expressions(f):
    assert_like_python(f)


def test_a_chosen_enum_member_is_returned_as_itself():
    f = numpy_jit(lambda x: Phase.RISING if x[0] > 0 else Phase.FALLING)
    assert (f(X), f(-X), f.trace_count) == (Phase.RISING, Phase.FALLING, 1)


def test_deep_recursion_on_plain_values():
    def depth(n):
        if n == 0:
            return 0
        return 1 + depth(n - 1)

    limit = sys.getrecursionlimit()
    assert_like_python(lambda x: x * depth(300))
    assert sys.getrecursionlimit() == limit


@expressions(
    "{'p': 1}.get('p' if n else 'q', 2)",
    "{('p', 1): 1}.get(('p' if n else 'q', 1), 2)",
    "['p', 'q'].index('p' if n else 'q')",
    "{'p' if n else 'q': 1}",
    "'-'.join(['p' if n else 'q', 'r'])",
    "hasattr(x, 'sum' if n else 'q')",
    "'p' in ['p' if x[0] > 0 else 'q']",
    "2 in [k[0] if x[0] > 0 else None], (None if x[0] > 0 else 'p') in ('q', None)",
    "(None if x[0] > 0 else 'p') == 'p', 2 != (k[0] if x[0] > 0 else None)",
)
def test_a_chosen_object_is_found_by_its_value(f):
    assert_like_python(f)
