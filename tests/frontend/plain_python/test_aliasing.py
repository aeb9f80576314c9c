"""Names that may or may not mean the same array after a loop or branch."""

import numpy as np

from tests.support.like_python import Table, assert_like_python

case = Table()


@case
def buffers_swap_names(x, y, n):
    for _ in range(n):
        y[1:-1] = (x[:-2] + x[2:]) / 2
        x, y = y, x
    return x * 1


@case
def three_buffers_rotate(x, n):
    old, now, new = np.zeros(6), x, np.empty(6)
    for _ in range(n):
        new[:] = 2 * now - old
        old, now, new = now, new, old
    return now * 1


@case
def branch_picks_the_target(x, y):
    target = x if x[0] > 0 else y
    target[1] = 100
    return x + y


@case
def source_is_written_after_the_branch(x, y):
    picked = x if x[0] > 0 else y * 2
    x[1] = 100
    return picked * 1


@case
def two_branches_may_pick_the_same(x, y):
    p = x if x[0] > 0 else y
    q = x if x[1] > 0 else y
    p[2] = 7
    q[3] = p[2] + q[2]
    return p - q


@case
def alias_of_an_alias(x, y):
    p = x if x[0] > 0 else y
    q = p if x[1] < 0 else np.zeros(6)
    q += 1
    return p * 1


@case
def alias_only_if_the_loop_never_runs(x, n):
    z = x
    for _ in range(n):
        z = z * 2
    z[0] = 9
    return z * 1


@case
def alias_only_in_the_first_iteration(x, n):
    z = x
    for _ in range(n):
        z += 1
        z = z * 2
    return z * 1


@case
def best_so_far_without_a_copy(x):
    z, best = np.zeros(2), np.ones(2)
    for v in x:
        z += v
        if v > 1.9:
            best = z
    return best


@case
def previous_without_a_copy(x):
    steps = 0
    while True:
        previous = x
        x *= 0.5
        steps += 1
        if np.abs(x - previous).max() < 0.01:
            return steps


@case
def previous_with_a_copy(x):
    change = np.inf
    while change > 0.1:
        previous = x.copy()
        x *= 0.5
        change = np.abs(x - previous).max()
    return change


@case
def view_taken_before_a_loop(x):
    inner, total = x[1:-1], 0.0
    for i in range(4):
        x[i + 1] += 1
        total += inner.sum()
        inner[i] *= 2
    return total


@case
def view_of_an_array_whose_name_is_rebound(x, n):
    head = x[:2]
    for _ in range(n):
        x = x + 1
        head += 1
    return x * 1


@case
def view_of_a_picked_array(x, y):
    part = (x if x[0] > 0 else y)[2:4]
    part[:] = 0


@case
def loop_keeps_a_row(a):
    best = a[0]
    for row in a:
        if row.sum() > best.sum():
            best = row
    return best * 1


@case
def previous_row(a):
    previous = a[0]
    for row in a[1:]:
        row += previous
        previous = row


@case
def rows_swap_names(a, n):
    p, q = a[0], a[1]
    for _ in range(n):
        q += p
        p, q = q, p


@case
def helper_returns_its_argument_or_a_new_array(x):
    def nonnegative(v):
        if v.min() >= 0:
            return v
        return v - v.min()

    nonnegative(x)[0] = 50


@case
def identity_after_a_branch(x, y):
    p = x if x[0] > 0 else y
    return p is x, p is not y


@case
def swap_inside_a_dict(x, y, n):
    fields = {"now": x, "next": y}
    for _ in range(n):
        fields["next"][:] = fields["now"] + 1
        fields["now"], fields["next"] = fields["next"], fields["now"]


@case
def buffers_picked_by_parity(x, y):
    buffers = [x, y]
    for i in range(3):
        buffers[(i + 1) % 2][:] = buffers[i % 2] * 2


@case
def one_array_twice_in_a_list(x):
    pair = [np.zeros(2)] * 2
    for v in x:
        pair[0] += v
    return pair[1]


@case
def chained_assignment(x):
    p = q = np.zeros(6)
    for i in range(6):
        if x[i] > 0:
            p[i] = 1
        q[i] += 1
    return p


@case
def both_names_get_one_new_array(x):
    if x[0] > 0:
        p = q = x * 2
    else:
        p, q = x * 3, x * 4
    p[0] = 9
    return q


@case
def swap_under_a_condition_in_nested_loops(x, y):
    p, q = x, y
    for i in range(2):
        for j in range(3):
            if p[j] > q[j]:
                p, q = q, p
            p[i] += 1


@case
def none_then_alias(a):
    total = None
    for row in a:
        if total is None:
            total = row
        else:
            total += row
    return total * 1


@case
def int_array_read_in_loop_then_written(x):
    idx = np.arange(6)
    for _ in range(3):
        x[:] = x[idx]
        idx[:2] = idx[1::-1]


@case
def branch_picks_a_row(a):
    row = a[0] if a[0, 0] > 0 else a[2]
    row += 1
    return a.sum(), row * 1


@case
def loop_picks_a_part_of_a_column(a):
    best = a[1:, 0]
    for j in range(1, 3):
        if a[0, j] > 0:
            best = a[1:, j]
    a[1] *= 2
    best[1] = 0
    return best * 1, a * 1


@case.each()
def test_aliases(f):
    assert_like_python(f)


@case.each(step=8)
def test_aliases_on_each_back_end(f, jit):
    assert_like_python(f, jit)
