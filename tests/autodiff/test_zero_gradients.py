"""What a program leaves out contributes exactly zero. Any other zero times infinity is NaN."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pir
from pir.dialects import cf, pd_op

# Each program below reads only the elements at 0 and 3 of `root(x)`.
TAME = np.array([4.0, 0.5, 2.0, 9.0, 1.5, 3.0])
WILD = np.array([4.0, 0.0, -1.0, 9.0, np.nan, np.inf])
USED = np.array([True, False, False, True, False, False])
WEIGHTS = np.array([[0.3, -0.7]])


def root(x):
    return pir.sqrt(x) * pir.log(x)


def rows(y):
    return pir.stack([y, pir.sin(y)], 1)


def through_a_stack(y):
    _, inlet, outlet = cf.stack_create()
    cf.tuple_push(inlet, [y * y])
    cf.tuple_push(inlet, [y])
    return cf.tuple_pop(outlet, [y.type])[0][::3]


def in_place(y):
    step = lambda i, z: (z.at[i].set(pir.where(i % 3 == 0, pir.sin(z[i]), 1.0)),)
    return pir.fori_loop(0, 6, step, (y,))[0]


def nested(y):
    inner = lambda i, s: pir.fori_loop(0, i + 1, lambda j, s: (pir.sin(s) + y[3 * j],), (s,))
    return pir.fori_loop(0, 2, inner, (0.0,))[0]


def handed_round(y):
    """A mask reaches one more variable in each iteration."""
    step = lambda i, a, b, c, d: (
        pir.sin(b),
        pir.sin(c),
        pir.sin(d),
        pir.sin(a[USED]).sum() + 0 * USED,
    )
    return sum(pir.fori_loop(0, 7, step, (y, y, y, y)))


def rounds(y, **options):
    return pir.fori_loop(0, 3, lambda i, z: (pir.sin(z) * y,), (y,), **options)[0][::3]


USES = {
    "where": lambda y: pir.where(USED, y, 0),
    "where, reversed": lambda y: pir.where(~USED, 2.0, pir.cos(y)),
    "where, broadcast": lambda y: pir.where(USED[:, None], y[:, None] * rows(y) * y[0], 0),
    "mask": lambda y: y[pir.asarray(USED)],
    "computed mask": lambda y: y[(y > 2.5) & (y < 7)],
    "slice": lambda y: y[::3],
    "two slices": lambda y: y[0] * y[3:4],
    "indices": lambda y: y[np.array([3, 0, 3])],
    "overwritten": lambda y: y.at[1:3].set(0).at[np.array([4, 5])].set(1),
    "lost write": lambda y: pir.zeros(2).at[np.array([0, 0, 1])].set(y[np.array([1, 0, 3])]),
    "added": lambda y: pir.ones(6).at[np.arange(6)[::-1]].add(y)[2::3],
    "views": lambda y: y.reshape(2, 3).T[None][0, 0],
    "concat": lambda y: pir.concat([y[1:], y])[5::3],
    "roll": lambda y: pir.roll(y, 1)[1::3],
    "pad": lambda y: pd_op.pad(y, [(1, 1)])[1:-1:3],
    "tile": lambda y: pir.tile(y, 2)[::3],
    "cumsum": lambda y: pir.cumsum(y.reshape(2, 3), axis=1)[:, 0],
    "product": lambda y: (y[:, None] @ WEIGHTS)[::3],
    "product with a vector": lambda y: (WEIGHTS[0] @ rows(y).T)[::3],
    "cross entropy": lambda y: pir.cross_entropy(rows(y), np.zeros(6, int))[::3],
    **{
        reduce.__name__: lambda y, reduce=reduce: reduce(rows(y), axis=1)[::3]
        for reduce in (pir.sum, pir.mean, pir.max, pir.prod, pir.var, pir.std, pir.logsumexp)
    },
    "norm": lambda y: pir.linalg.norm(rows(y), axis=1)[::3],
    "softmax": lambda y: pir.softmax(rows(y))[::3, 0],
    "log_softmax": lambda y: pir.log_softmax(rows(y))[::3, 0],
    "layer_norm": lambda y: pir.layer_norm(rows(y), epsilon=0.5)[::3, 0],
    "vmap": lambda y: pir.vmap(lambda y, used: pir.cond(used, lambda: y * y, lambda: 0.0))(y, USED),
    "branch": lambda y: pir.cond(y[0] > 0, lambda: y[0] * y[3], lambda: y.sum()),
    "loop": rounds,
    "checkpoints": lambda y: rounds(y, checkpoints=2),
    "checkpoints around a loop": lambda y: pir.fori_loop(
        0, 2, lambda i, *state: pir.fori_loop(0, 1, lambda j, a, b: (a, a), state), (y, y), 2
    )[1][::3],
    "loop that never runs": lambda y: pir.while_loop(
        lambda s: s < 0, lambda s: (s + y.sum(),), (y[0] + y[3],)
    )[0],
    "unused variable": lambda y: pir.fori_loop(
        0, 2, lambda i, a, b: (pir.sin(a), b * y), (y[::3], y)
    )[0],
    "rows in a loop": nested,
    "rows through views": lambda y: pir.fori_loop(
        0, 2, lambda i, s: (s + pir.tile(y, 40)[::-1][2 + 3 * i],), (0.0,)
    )[0],
    "scan": lambda y: pir.scan(lambda c, row: (c, pir.sin(row)), 0.0, y)[1][::3],
    "in place": in_place,
    "handed round": handed_round,
    "stack": through_a_stack,
}


@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_what_is_left_out_changes_no_derivative(jit, use):
    def loss(x):
        return pir.sum(pir.sin(use(root(x))))

    def curvature(x):
        return pir.grad(lambda x: pir.sum(pir.grad(loss)(x) ** 2))(x)

    both = jit(lambda x: (pir.grad(loss)(x), curvature(x)))
    for wild, tame in zip(both(WILD), both(TAME)):
        assert_array_equal(wild[~USED], 0)
        assert_allclose(wild, tame, rtol=1e-12)


@pytest.mark.parametrize("use", USES.values(), ids=USES)
@pytest.mark.sampled
def test_masks_leave_the_gradient_right(use):
    pir.check_grads(lambda x: pir.sin(use(root(x))), (TAME,), 2, ("forward", "reverse"))


@pytest.mark.parametrize(
    "f",
    [
        lambda x: pir.sqrt(pir.maximum(x, 0)),
        lambda x: pir.sqrt(pir.relu(x)),
        lambda x: pir.sqrt(pir.clip(x, 0, 9)),
        lambda x: pir.maximum(pir.sqrt(x + 1), 1) + pir.sqrt(4.0) * 0,
        lambda x: pir.max(pir.stack([pir.sqrt(x + 1), pir.ones(())])),
    ],
)
def test_the_side_that_a_maximum_does_not_take_is_left_out(jit, f):
    assert jit(pir.grad(f))(-1.0) == 0


@pytest.mark.parametrize(
    "guard",
    [
        lambda x: pir.maximum(x, 0),
        lambda x: pir.clip(x, 0, 9),
        lambda x: pir.where(x > 0, x, 0),
        lambda x: x.at[0].set(0),
        lambda x: pir.concat([np.zeros(1), x[1:]]),
        lambda x: pir.zeros(2).at[1].add(x[1]),
        lambda x: pir.vmap(lambda x: pir.cond(x > 0, lambda: x, lambda: 0.0))(x),
        lambda x: pir.stack([pir.cond(x[k] > 0, lambda k=k: x[k], lambda: 0.0) for k in (0, 1)]),
        lambda x: pir.fori_loop(0, 2, lambda i, y: (pir.relu(y),), (x,))[0],
        lambda x: pir.fori_loop(1, 2, lambda i, y: (y.at[i].set(x[i]),), (np.zeros(2),))[0],
        lambda x: pir.grad(lambda x: pir.fori_loop(0, 1, lambda i, y: (y * y,), (x,))[0][1] / 2)(x),
    ],
)
def test_a_constant_that_is_selected_has_no_tangent(jit, guard):
    f = lambda x: pir.sqrt(guard(x))
    tangent = jit(lambda x: pir.jvp(f, (x,), (np.ones(2),))[1])(np.array([-1.0, 4.0]))
    assert_array_equal(tangent, [0, 0.25])


def test_a_rule_whose_result_is_left_out_adds_nothing(jit):
    own = pir.custom_vjp(pir.sqrt)
    own.defvjp(lambda x: (y := pir.sqrt(x), y), lambda y, grad: (grad / (2 * y),))

    def f(x):
        y = own(x * x - 1)
        return pir.cond(x > 1, lambda: y, lambda: x)

    assert jit(pir.grad(f))(0.5) == 1


def test_the_end_of_a_cumulative_product_is_left_out(jit):
    slopes = jit(pir.grad(lambda x: pir.cumprod(pir.sqrt(x))[0]))(WILD)
    assert_array_equal(slopes, [0.25, 0, 0, 0, 0, 0])


def test_an_operand_that_is_shared_gets_nothing_from_the_rows_left_out(jit):
    data = np.array([1.0, np.nan, 3.0, np.inf])
    loss = lambda w: pir.sum(pir.where(np.isfinite(data), (w * data) ** 2, 0))
    assert jit(pir.value_and_grad(loss))(2.0) == (40, 40)
    assert jit(pir.hessian(loss))(2.0) == 20


def test_sizes_that_are_known_only_at_run_time():
    program = pir.Program()
    with pir.Builder(program.block):
        x, w = pd_op.data("x", [-1], "float64"), pd_op.data("w", [-1], "float64")
        loss = pd_op.where(x > 0, pd_op.sqrt(w) * pd_op.log(x), 0).sum()
        pd_op.fetch(pir.append_backward(loss)[w], "slope")
    core, x = pir.InterpreterCore(pir.pd_op_to_kernel(program)), np.array([np.e, -1.0])
    assert_allclose(core.run({"x": x, "w": np.array([4.0, 0.0])})["slope"], [0.25, 0])
    assert_allclose(core.run({"x": x, "w": np.array([4.0])})["slope"], [0.25])


def test_a_row_of_a_jacobian_leaves_the_other_results_out(jit):
    assert_array_equal(jit(pir.jacobian(pir.sqrt))(np.array([0.0, 4.0])), [[np.inf, 0], [0, 0.25]])


@pytest.mark.parametrize(
    ("f", "slope"),
    [
        (lambda x: pir.cos(pir.sqrt(x)), -0.5),
        (lambda x: pir.sqrt(x) ** 2, 1),
        (lambda x: pir.sqrt(x) * pir.sqrt(x), 1),
        (lambda x: pir.exp(pir.log(x)), 1),
        (lambda x: pir.sqrt(x * x * (x + 1)) + x, 2),
        (lambda x: pir.logaddexp(pir.log(x), 0), 1),
        (lambda x: pir.logsumexp(pir.log(pir.stack([x, 2 + 0 * x]))), 0.5),
        (lambda x: pir.softmax(pir.log(pir.stack([x, 2 + 0 * x])))[0], 0.5),
        (lambda x: pir.log(pir.softmax(pir.stack([x - 800, 0 * x]))[0]), 1),
        (lambda x: pir.prod(pir.stack([pir.sqrt(x)] * 2)), 1),
        (lambda x: pir.var(pir.stack([pir.sqrt(x), 0 * x])), 0.25),
        (lambda x: pir.grad(lambda y: pir.hypot(y, 0) ** 2)(x), 2),
        (lambda x: pir.grad(lambda y: pir.linalg.norm(y[None]) ** 2)(x), 2),
        (lambda x: pir.grad(lambda y: pir.linalg.norm(y[None], 3) ** 2)(x), 2),
        (lambda x: pir.grad(lambda y: pir.std(pir.stack([y, -y])) ** 2)(x), 2),
        (lambda x: pir.fori_loop(0, 2, lambda i, y: (y * y,), (x**0.25,))[0], 1),
    ],
)
def test_a_zero_from_arithmetic_gives_the_right_slope_or_nan(jit, f, slope):
    reverse, forward = jit(lambda x: (pir.grad(f)(x), pir.jvp(f, (x,), (1.0,))[1]))(0.0)
    assert np.isnan(reverse) or reverse == pytest.approx(slope)
    assert np.isnan(forward) or forward == pytest.approx(slope)


def test_polynomials_are_smooth_at_zero(jit):
    f = lambda x: pir.sum(x ** np.arange(4.0))
    assert jit(lambda x: (pir.grad(f)(x), pir.hessian(f)(x)))(0.0) == (1, 2)


def test_log_space_code_keeps_its_zeros(jit):
    """The forward algorithm of a chain that cannot reach its last state."""
    with np.errstate(divide="ignore"):
        moves = np.log([[0.5, 0.5, 0], [0, 1, 0], [0, 0, 1]])

    def likelihood(scores):
        step = lambda i, a: (pir.logsumexp(a[:, None] + moves, 0) + scores,)
        (last,) = pir.fori_loop(0, 3, step, (np.array([0, -np.inf, -np.inf]),))
        return pir.logaddexp(pir.logaddexp(last[0], last[2]), last[1])

    scores = np.array([0.1, -0.4, 0.3])
    assert jit(pir.grad(likelihood))(scores)[2] == 0
    pir.check_grads(likelihood, (scores,), order=2)


def diffuse(u, rate):
    step = lambda i, u: (u.at[1:-1].add(rate * (u[2:] - 2 * u[1:-1] + u[:-2])),)
    return pir.sum(pir.fori_loop(0, 9, step, (pir.sin(u),))[0] ** 2)


@pytest.mark.parametrize(
    "f",
    [
        diffuse,
        lambda u, rate: pir.sum(pir.tanh(u * rate)[::-1] ** 2),
        lambda u, rate: pir.sum(pir.exp(u[1:]) * rate),
    ],
)
def test_a_program_that_leaves_nothing_out_has_no_mask(f):
    program = pir.trace(pir.grad(f, (0, 1)), TAME, 0.1)
    assert not {"pd_op.where", "pd_op.logical_or"} & {op.name for op in program.walk()}
    assert "6xi1" not in str(program)


def scaled_in_place(x):
    x = x.copy()
    for i in range(1, len(x)):
        total = x[i]
        for k in range(i):
            total -= np.sin(total) * x[k]
        x[i] = total / x[i - 1]
    return x


def test_a_loop_that_reads_what_it_overwrites_carries_no_mask():
    loss = lambda x: np.sum(scaled_in_place(x))
    loops = [op for op in pir.trace(pir.grad(loss), TAME).walk() if op.name == "pd_op.while"]
    assert loops and "tensor<6xi1>" not in [str(x.type) for op in loops for x in op.results]
    pir.check_grads(loss, [TAME])


def test_an_element_that_is_overwritten_unread_is_left_out(jit):
    def loss(x):
        y = np.sqrt(x)
        for i in range(1, 3):
            y[i] = y[i - 1] * y[3]
        return np.sum(y[:4])

    assert_allclose(jit(pir.grad(loss))(WILD), pir.grad(loss)(TAME))
