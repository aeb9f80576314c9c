"""`vmap` gives what a Python loop over the elements gives."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pir
from pir.dialects import cf, pd_op
from tests.support.control_flow_programs import PROGRAMS

pytestmark = pytest.mark.also_on_cuda

RANDOM = np.random.default_rng(0)
XS, WS = RANDOM.uniform(0.2, 1.2, (2, 5, 3))


@pytest.mark.parametrize("f", PROGRAMS)
def test_control_flow(f, jit):
    loss = lambda x, w: pir.sum(f(x, w))
    each = jit(pir.value_and_grad(loss, (0, 1)))
    values, grads = zip(*(each(x, WS[0]) for x in XS))
    found, found_grads = jit(pir.vmap(pir.value_and_grad(loss, (0, 1)), (0, None)))(XS, WS[0])
    assert_allclose(found, values)
    assert_allclose(np.stack(found_grads, 1), grads, atol=1e-12)
    total = lambda xs, w: pir.sum(pir.vmap(loss, (0, None))(xs, w))
    by_xs, by_w = jit(pir.grad(total, (0, 1)))(XS, WS[0])
    assert_allclose(by_xs, np.array(grads)[:, 0], atol=1e-12)
    assert_allclose(by_w, np.sum(grads, 0)[1], atol=1e-12)


FAMILIES = [
    lambda a, v, i: a * v + i,
    lambda a, v, i: (a @ v, v @ a, v @ v, a @ a, a[None] @ v, v @ a[None]),
    lambda a, v, i: (a.sum(0) + a.max(), a.mean(1, keepdims=True), pd_op.add_n([v, a[0]])),
    lambda a, v, i: (a.T.reshape(-1)[1::2], pd_op.expand(v, (2, 3)), pd_op.roll(a, 1, 1)),
    lambda a, v, i: (pir.concat([a, v[None]]), pir.stack([v, a[1]], -1)),
    lambda a, v, i: (
        a[i],
        a[:, i],
        a[i, 0],
        a[i, ::-1],
        a[pir.stack([i, 0])],
        a[i, np.array([2, 0])],
    ),
    lambda a, v, i: (
        a.at[i].set(v),
        a.at[:, i].add(v),
        a.at[1].set(v[i]),
        a.at[pir.stack([i, 0])].add(v),
    ),
    lambda a, v, i: pir.grad(lambda a: pir.max(a[i] * v) * pir.sum(a @ v))(a),
]


@pytest.mark.parametrize("axes", [(0, 0, 0), (0, None, None), (None, 0, None), (None, None, 0)])
@pytest.mark.parametrize("f", FAMILIES)
def test_op_families(f, axes):
    arrays = RANDOM.random((4, 3, 3)), RANDOM.random((4, 3)), np.array([2, 0, -1, 1])
    args = [x if axis == 0 else x[0] for x, axis in zip(arrays, axes)]
    elements = [
        pir.jit(f, native=False)(*(x[k] if axis == 0 else x for x, axis in zip(args, axes)))
        for k in range(4)
    ]
    pir.tree_map(
        lambda found, *rows: assert_allclose(found, np.stack(rows), strict=True),
        pir.vmap(f, axes)(*args),
        *elements,
    )


def test_an_element_that_has_finished_neither_raises_nor_leaks_nan(jit):
    def walk(x, w, n):
        return pir.fori_loop(0, n, lambda i, y: (pir.sqrt(y - 1) * x[i] @ w,), (x + 5,))[0]

    counts, w = np.array([3, 0, 1]), np.ones((3, 3))
    xs = np.array([[1.0, 2, 3], [-9, -9, -9], [-1, 0, 1]])
    f = lambda w: pir.sum(pir.vmap(walk, (0, None, 0))(xs, w, counts))
    assert np.isfinite(jit(pir.grad(f))(w)).all()
    pir.check_grads(f, (w,))
    with pytest.raises(IndexError):
        pir.vmap(walk, (0, None, 0))(xs, w, counts + 1)


def test_elements_run_in_step_under_a_mask_where_that_is_safe():
    halvings = lambda x: pir.while_loop(lambda n, x: x > 1, lambda n, x: (n + 1, x / 2), (0, x))[0]
    x = np.array([0.5, 8, 3, np.nan])
    assert_array_equal(pir.vmap(halvings)(x), [0, 3, 2, 0])
    assert str(pir.trace(pir.vmap(halvings), x)).count("pd_op.while") == 1


def rooted(x, w):
    """Once an element has finished, another iteration would give NaN."""
    step = lambda y: (pir.cond(y[1] > 2, lambda: pir.sqrt(y - 1) * w, lambda: y - w),)
    return pir.sum(pir.while_loop(lambda y: y.min() > 1, step, (9 * x,))[0] ** 3)


def chained(x, w):
    """And here it would raise, or put NaN through a matmul."""

    def step(i, y):
        a = pir.diag(w + 2 - i) + pir.eye(3, k=1) / 9
        (z,) = pir.while_loop(lambda z: z.max() > 1, lambda z: (pir.sqrt(z) * w[i] / 2,), (9 * y,))
        return (pir.cond(z[0] > 0.5, lambda: pir.log(z[0] - 0.5) ** 2 * w @ a, lambda: z) + x[i],)

    return pir.sum(pir.sin(pir.fori_loop(0, (x[0] * 3).astype(int), step, (x,))[0]))


def solving(x, w):
    def solved():
        return pir.linalg.solve(pir.diag(pir.maximum(x - 0.4, 0) * w), x).sum()

    never = lambda: pir.sqrt(-w) @ pir.outer(w, w) @ x + w[(w[0] + 7).astype(int)]
    return pir.cond(x.min() > 0.4, solved, lambda: pir.cond(x[0] > 9, never, lambda: x @ w))


@pytest.mark.parametrize("f", [rooted, chained, solving])
def test_derivatives_in_elements_that_part(f, jit):
    slopes = pir.vmap(pir.grad(f, (0, 1)), (0, None))
    total = lambda xs, w: pir.vmap(f, (0, None))(xs, w).sum()
    weighed = lambda xs, w: sum(pir.sum(slope * WS) for slope in slopes(xs, w))
    each, w, (dxs, dw) = pir.jit(pir.grad(f, (0, 1)), native=False), WS[0], (WS[::-1], XS[1])
    assert_allclose(np.stack(jit(slopes)(XS, w), 1), [each(x, w) for x in XS])
    for g in (total, weighed):
        value, h = jit(g), 1e-6
        difference = (value(XS + h * dxs, w + h * dw) - value(XS - h * dxs, w - h * dw)) / (2 * h)
        by_xs, by_w = jit(pir.grad(g, (0, 1)))(XS, w)
        assert_allclose(np.sum(by_xs * dxs) + by_w @ dw, difference, 1e-5)


def test_only_elements_that_take_part_can_raise(jit):
    def f(start, stop, w):
        never = lambda: pir.fori_loop(0, 9, lambda i, total: (total + w[i],), (0.0,))[0]
        (total,) = pir.fori_loop(start, stop, lambda i, total: (total + w[i],), (0.0,))
        return pir.cond(total > 99, never, lambda: total)

    mapped, w = jit(pir.vmap(f, (0, 0, None))), np.array([1.0, 2, 4])
    assert_array_equal(mapped(np.array([0, 2, 7]), np.array([3, 3, 5]), w), [7, 4, 0])
    for stops, scale in (([3, 4, 5], 1), ([3, 3, 5], 20)):
        with pytest.raises(IndexError):
            mapped(np.array([0, 2, 7]), np.array(stops), w * scale)


def test_a_gradient_in_each_element_of_two_maps(jit):
    g = pir.vmap(pir.vmap(pir.grad(rooted), (0, None)), (None, 0))
    assert_allclose(jit(g)(XS, WS), [[pir.grad(rooted)(x, w) for x in XS] for w in WS])


def test_one_long_element_lengthens_only_the_tape_of_its_group():
    def f(x, n):
        return pir.while_loop(lambda k, y: k < n, lambda k, y: (k + 1, y * x), (0, x))[1]

    g, x, n = pir.vmap(pir.grad(f)), np.linspace(0.99, 1, 1000), np.arange(1000) % 7
    n[990] = 2000
    assert "tensor<16xf64>" in str(pir.trace(g, x, n))
    pir.set_tape_limit(1 << 20)
    try:
        assert_allclose(g(x, n), (n + 1) * x**n)
    finally:
        pir.set_tape_limit(None)


def test_a_check_for_nan_does_not_see_elements_that_have_finished():
    f = lambda x: pir.while_loop(lambda y: y > 1, lambda y: (pir.sqrt(y - 1),), (x,))[0]
    for g in (pir.vmap(f), pir.vmap(pir.grad(f))):
        assert_allclose(pir.debug.stop_at_nan(g)(x := np.array([1.5, 99])), g(x))


def test_each_element_has_a_stack_of_its_own(jit):
    def last_above_one(x):
        _, inlet, outlet = cf.stack_create(tape=True)
        pir.while_loop(lambda y: y > 1, lambda y: (cf.tuple_push(inlet, [y]) or y / 2,), (x,))
        return cf.tuple_pop(outlet)[0]

    assert_array_equal(jit(pir.vmap(last_above_one))(np.array([3.0, 20])), [1.5, 1.25])


def test_axes_and_nesting():
    outer = pir.vmap(
        pir.vmap(lambda p: {"y": p["a"] * p["b"], "one": 1.0}, ({"a": None, "b": 0},)),
        ({"a": -1, "b": None},),
        {"y": 1, "one": 0},
    )
    found = outer({"a": XS[0], "b": WS[:, 0]})
    assert_allclose(found["y"], np.outer(WS[:, 0], XS[0]))
    assert_array_equal(found["one"], np.ones((3, 5)))
    assert pir.vmap(PROGRAMS[1])(XS[:0], WS[:0]).shape == (0, 3)
    with pytest.raises(pir.Error, match=r"different numbers of rows: \[3, 5\]"):
        pir.vmap(pir.add)(XS, XS[0])


def test_a_result_that_is_the_same_in_all_elements_need_not_be_stacked():
    def f(x, w):
        return pir.value_and_grad(lambda x: (PROGRAMS[0](x, w).sum(), 2 * w), has_aux=True)(x)[0]

    values, twice = pir.vmap(f, (0, None), (0, None))(XS, WS[0])
    assert values.shape == (5,)
    assert_array_equal(twice, 2 * WS[0], strict=True)
    with pytest.raises(pir.Error, match="out_axes is None for a result that depends"):
        pir.vmap(f, (0, None), None)(XS, WS[0])


@pytest.mark.parametrize("checkpoints", [None, 2])
def test_a_masked_branch_between_the_two_ends_of_a_tape(checkpoints, jit):
    def f(x):
        y = pir.cond(x[0] > 0.7, lambda: pir.sin(x), lambda: x * x)
        test, step = lambda z: z.sum() < 9, lambda z: (z + pir.cos(z) ** 2 + y,)
        (z,) = pir.while_loop(test, step, (y,), checkpoints)
        return pir.cond(z[0] > 3, lambda: z, lambda: -z).sum()

    assert_allclose(jit(pir.vmap(pir.grad(f)))(XS), [pir.grad(f)(x) for x in XS])


RAGGED = [
    lambda x: pir.sum(pir.sin(x[x > 0.6])),
    lambda x: x[: pir.argmax(x)].sum() + pir.arange(pir.argmin(x)).sum() + pir.mean(x[x > 0]),
    lambda x: pir.fori_loop(0, 2, lambda i, y: (y * pir.prod(y[y > 0.5]),), (x,))[0].sum(),
    lambda x: pir.cond(x.ndim * pir.ones(()) > 0, lambda: x[x > 0.6], lambda: x[x < 0.6]).sum(),
]


@pytest.mark.parametrize("f", RAGGED)
def test_intermediates_whose_size_differs_between_rows(f, jit):
    each = [pir.value_and_grad(f)(x) for x in XS]
    values, grads = map(np.array, zip(*each))
    assert_allclose(jit(pir.vmap(pir.grad(f)))(XS), grads)
    for mapped in (pir.vmap(f), lambda xs: pir.scan(lambda _, x: (None, f(x)), None, xs)[1]):
        found, pullback = pir.vjp(mapped, XS)
        assert_allclose(found, values)
        assert_allclose(pullback(np.ones(5))[0], grads)


@pytest.mark.parametrize(
    "over", [pir.vmap, lambda f: lambda xs: pir.scan(lambda _, x: (0, f(x)), 0, xs)[1]]
)
def test_results_of_dynamic_shape(over, run):
    program = pir.Program()
    with pir.Builder(program.block):
        xs = pd_op.data("xs", [-1, -1], "float64")
        squares = over(lambda x: pir.cond(x[0] > 0.7, lambda: x * x, lambda: x))(xs)
        pd_op.fetch(pir.append_backward(squares)[xs], "grad")
        pd_op.fetch(over(lambda x: x[x > 0])(xs), "positive")
    for rows in (0, 1, 5):
        out = run(program, {"xs": XS[:rows]})
        assert_allclose(out["grad"], np.where(XS[:, :1] > 0.7, 2 * XS, 1)[:rows], strict=True)
        assert_array_equal(out["positive"].ravel(), XS[:rows].ravel())
    with pytest.raises(pir.Error, match=r"cannot be stacked.*pir\.where"):
        run(program, {"xs": np.array([[1.0, 1.0], [1.0, -1.0]])})


def test_a_scan_with_rows_of_dynamic_shape_prints_once_for_each(capsys):
    def step(carry, x):
        pir.debug.print("a row")
        return carry, x[x > 0]

    pir.jit(lambda xs: pir.scan(step, None, xs))(XS)
    assert capsys.readouterr().out.count("a row") == 5


@pytest.mark.parametrize("rows", [-1, 5])
def test_dynamic_numbers_of_rows_must_agree(rows, run):
    program = pir.Program()
    with pir.Builder(program.block):
        xs, ws = pd_op.data("xs", [-1, 3], "float64"), pd_op.data("ws", [rows, 3], "float64")
        pd_op.fetch(pir.vmap(pir.add)(xs, ws), "sums")
    assert_allclose(run(program, {"xs": XS, "ws": WS})["sums"], XS + WS)
    with pytest.raises(pir.Error, match="different numbers of rows"):
        run(program, {"xs": XS[:1], "ws": WS})


def test_a_dynamic_number_of_rows(run):
    program = pir.Program()
    with pir.Builder(program.block):
        xs = pd_op.data("xs", [-1, 3], "float64")
        pd_op.fetch(pir.vmap(PROGRAMS[1], (0, None))(xs, WS[0]), "mapped")
        sums = pir.scan(lambda total, x: (total + x, total + x), np.zeros(3), xs)[1]
        pd_op.fetch(pir.append_backward(sums)[xs], "grad")
    for rows in (0, 1, 4):
        out = run(program, {"xs": XS[:rows]})
        assert_allclose(out["mapped"], pir.vmap(PROGRAMS[1], (0, None))(XS[:rows], WS[0]))
        assert_array_equal(out["grad"], np.ones((rows, 3)) * np.arange(rows, 0, -1)[:, None])
