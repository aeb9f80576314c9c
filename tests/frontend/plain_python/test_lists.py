"""Lists that grow, other containers, and comprehensions."""

import collections
import dataclasses

import numpy as np

from tests.support.like_python import Table, assert_like_python, expressions

case = Table()


@case
def trajectory(x):
    states = [x]
    for _ in range(4):
        states.append(states[-1] * 0.5 + 1)
    return np.array(states), np.stack(states, axis=1), np.concatenate(states), np.vstack(states)


@case
def append_in_a_while_loop(t):
    history = [t]
    while abs(history[-1]) > 0.1:
        history.append(history[-1] / 2)
    return np.array(history)


@case
def fibonacci(n):
    numbers = [0, 1]
    for _ in range(n):
        numbers += [numbers[-1] + numbers[-2]]
    return numbers


@case
def dicts_as_items(x):
    log = []
    for i in range(3):
        log.append({"step": i, "loss": x[i] ** 2})
    return log


@case
def nested_lists(a):
    rows = []
    for i in range(3):
        row = []
        for j in range(3):
            row.append(a[j, i] * i)
        rows.append(row)
    return np.array(rows)


@case
def truth_of_a_list(x):
    kept = []
    for v in x:
        if v > 0 and (not kept or v > kept[-1]):
            kept.append(v)
    return kept[0] if kept else x[0]


@case
def second_name_of_a_list(x):
    items = []
    same = items
    for v in x:
        items.append(v)
    same.append(x[0])
    return np.array(same), same is items


@case
def item_that_is_written_after_it_is_appended(x):
    z, states = np.zeros(2), []
    for v in x:
        z += v
        states.append(z)
    return np.array(states)


@case
def copy_of_an_item_that_is_written(x):
    z, states = np.zeros(2), []
    for v in x:
        z += v
        states.append(z.copy())
    return np.array(states)


@case
def arrays_made_by_a_comprehension(x):
    sums = [np.zeros(2) for _ in range(3)]
    for i in range(3):
        sums[i] += x[i]
    return sums


@case
def pop_reverse_and_insert_after_a_loop(x):
    items = []
    for v in x:
        items.append(v * 2)
    items.pop()
    items.reverse()
    items.insert(0, x[0])
    return items + items[:2]


@case
def list_that_is_reset_in_an_outer_loop(a):
    out = np.zeros(3)
    for i in range(3):
        kept = [0.0]
        for v in a[i]:
            if v > 0:
                kept.append(v)
        out[i] = max(kept) + np.mean(kept)
    return out


@case
def bounded_deque(x):
    recent, total = collections.deque(maxlen=2), 0.0
    for v in x:
        recent.append(v)
        total += sum(recent)
    return total


@case
def dict_filled_by_a_loop(x):
    powers = {}
    for i in range(3):
        powers[i] = x**i
        powers[f"p{i}"] = x[i]
    return powers


@case
def defaultdict_and_counter(x):
    sums, counts = collections.defaultdict(float), collections.Counter()
    for i in range(6):
        sums[i % 2] += x[i]
        counts[i % 2] += 1
    return dict(sums), dict(counts)


@case
def starred_assignment(x):
    first, *middle, last = x
    return first - last, middle


@case
def nested_literal_table(x):
    table = [[0.0, 0.0], [0.0, 0.0]]
    for i in range(2):
        for j in range(2):
            table[i][j] = x[i + j]
    return np.array(table)


@case
def array_item_of_growing_list_written(x):
    rows = [x * i for i in range(3)]
    rows[1][0] = 9
    return np.array(rows)


@case
def params_by_comprehension_updated(x):
    ps = [x * i for i in range(3)]
    for p in ps:
        p -= 1
    return np.array(ps)


@case
def growing_by_concatenate(x):
    z = np.zeros(0)
    for i in range(3):
        z = np.concatenate([z, x[i : i + 2]])
    return z


@case
def returned_list_of_a_traced_length(x):
    kept = []
    for i, v in enumerate(x):
        if v > 0:
            kept.append((i, x * v))
    return kept


@case
def returned_nested_lists(a):
    rows = []
    for i in range(3):
        row = []
        for v in a[i]:
            row.append(v * i)
        rows.append(row)
    return rows, rows[1][2]


@case
def nested_lists_of_different_lengths(a):
    rows = []
    for i in range(3):
        rows.append([a[i, j] for j in range(i + 1)])
    return rows


@case
def write_into_a_nested_list(a):
    rows = []
    for i in range(3):
        row = []
        for v in a[i]:
            row.append(v)
        rows.append(row)
    rows[1][2] = 9.0
    return rows


@case
def inner_list_that_grows_after_it_is_appended(a):
    rows = []
    for i in range(3):
        row = []
        for v in a[i]:
            row.append(v)
        rows.append(row)
        row.append(1.0)
    return rows


@case
def write_into_an_item_in_the_loop(x):
    states = [x * 1]
    for i in range(3):
        states.append(states[-1] * 2)
        states[-2][i] = 0
    return states


@case
def write_into_each_item_after_the_loop(x):
    states = []
    for i in range(3):
        states.append(x * i)
    for state in states:
        state -= 1
    return states


@case
def slices_of_a_growing_list(x):
    kept = [0.0]
    for v in x:
        if v > 0:
            kept.append(v)
    return kept[1:], kept[-2:], kept[::-1], len(kept[:2]), sum(kept[:-1])


@case
def slice_and_copy_are_lists_of_their_own(x):
    items = []
    for v in x:
        items.append(v)
    head, twin = items[:2], list(items)
    head.append(x[0] * 9)
    twin[0] = x[1]
    return items, head, twin


@case
def list_that_grows_in_a_loop_over_it(x):
    items = []
    for v in x:
        items.append(v)
    for position, v in enumerate(items):
        if position < 2:
            items.append(v * 2)
    return items


@case
def item_set_in_a_branch_before_the_first_append(x):
    items = [1.0]
    if x[0] > 0:
        items[0] = 2.0
        items.append(3.0)
    return items


@case
def item_set_in_an_inner_branch_before_the_first_append(x):
    items = [1.0]
    for v in x:
        if v > 2:
            items[-1] = v
        items.append(v * 2)
    return items


@case
def growing_list_returned_from_a_loop(x):
    kept = []
    for v in x:
        if v > 3:
            return kept
        kept.append(v)
    return kept


@case.each()
def test_containers(f):
    assert_like_python(f)


@case.each(step=9)
def test_containers_on_each_back_end(f, jit):
    assert_like_python(f, jit)


@expressions(
    "np.array([u * v for u in x[:2] for v in y if v > u])",
    "np.array([[a[i, j] * j for j in range(3)] for i in range(n % 3 + 1)])",
    "np.array([w for v in x if (w := v * 2) > 1]), len([v for v in x if v > 0])",
    "x[[i for i in range(6) if x[i] > 0]]",
    "{name: v * 2 for name, v in zip('pq', x)}",
    "{i: x[i] for i in range(3)}",
    "len({i % 2 for i in range(n)})",
    "sum(v for v in x if v > 0)",
    "any(v > 2 for v in x), all(v > 0 for v in x)",
    "tuple(v + 1 for v in x)",
    "list(map(lambda v: v if v > 0 else 0.0, x))",
    "[v for v in x][::-2]",
    "[v for v in x] + [t]",
    "[x[i % 6] * i for i in range(17)][3::5]",
    "[[x[j % 6] * i for j in range(17)] for i in range(18)][-2:]",
    "list(zip(*[(v, -v) for v in x]))",
    "[g() for g in [lambda: i for i in range(3)]][0] * t",
    "np.hstack([r * 2 for r in a])",
    "np.hstack([v * 2 for v in x])",
    "np.sum([r for r in a], axis=0), np.mean([v for v in x])",
    "[1.5, 2.5, 3.5, 4.5, 5.5, 6.5][k[0]], (x, y)[int(t > 0)]",
    "(x, y)[t > 0]",
    "[10, 20][int(x[0] > 0)]",
    "[n, 1] == [3, 1], (n, t) < (3, 1.0)",
    "[0, 3, 5].index(n)",
)
def test_expressions(f):
    assert_like_python(f)


@dataclasses.dataclass
class _Sample:
    value: float


def test_a_list_of_dataclasses_grows():
    def f(x):
        kept = []
        for v in x:
            if v > 0:
                kept.append(_Sample(v))
        return sum(sample.value for sample in kept)

    assert_like_python(f)


def test_integers_beside_floats_in_a_list_stay_integers():
    def f(x):
        counts = [0, 0.5]
        for i in range(2):
            counts[i] += 1
        return x[counts[0]] * counts[1]

    assert_like_python(f)
