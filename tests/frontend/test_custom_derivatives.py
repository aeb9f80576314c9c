"""`custom_root`, `custom_jvp`, the modes of `jacobian`, and the options of `scan` and `jit`."""

import dataclasses
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pir

BOTH = "reverse", "forward"


def newton(residual, x):
    while np.max(np.abs(residual(x))) > 1e-13:
        slope = pir.jacobian(residual)(x)
        x = x - (np.linalg.solve(slope, residual(x)) if np.ndim(x) else residual(x) / slope)
    return x


def bisect(residual, _):
    low, high = 0.0, 9.0
    for _ in range(60):
        middle = (low + high) / 2
        low, high = (low, middle) if residual(middle) > 0 else (middle, high)
    return low


@pytest.mark.parametrize("solver", [newton, bisect])
def test_a_root_has_the_derivatives_of_its_equation(solver):
    root = lambda a: pir.custom_root(lambda x: x * x - a, a, solver)
    slope = pir.grad(root)
    assert_allclose([root(4.0), slope(1.0)], [2, 1 / 2])  # from 1, Newton's method makes no step
    assert_allclose([pir.grad(slope)(4.0), pir.grad(pir.grad(slope))(4.0)], [-1 / 32, 3 / 256])
    assert_allclose(pir.jvp(root, (4.0,), (1.0,)), [2, 1 / 4])
    assert_allclose(pir.vmap(slope)(np.array([1.0, 4.0])), [1 / 2, 1 / 4])


def test_implicit_euler_steps_from_rest():
    coupling = np.array([[-2.0, 1.0], [0.5, -1.0]])

    def final(force):
        y = np.zeros(2)
        for _ in range(3):
            y = pir.custom_root(lambda z, y=y: z - y - (coupling @ z - z**3 + force), y, newton)
        return y

    step = np.linalg.inv(np.eye(2) - coupling)
    assert_allclose(pir.jacobian(final)(np.zeros(2)), step + step @ step + step @ step @ step)
    pir.check_grads(final, (np.array([0.3, 1.0]),), 2, BOTH)


def test_a_root_may_be_a_tree():
    def sides(area, perimeter):
        def solve(residual, guess):
            gap = np.sqrt(perimeter**2 / 16 - area)
            return {"long": perimeter / 4 + gap, "short": perimeter / 4 - gap}

        residual = lambda s: (s["long"] * s["short"] - area, 2 * sum(s.values()) - perimeter)
        return pir.custom_root(residual, None, solve)

    pir.check_grads(sides, (6.0, 11.0), 2, BOTH)


def test_a_root_needs_an_equation_for_each_unknown():
    f = lambda a: pir.custom_root(lambda x: x.sum() - a, np.ones(2), lambda _, x: x)[0]
    with pytest.raises(pir.Error, match="has 1 elements, but the solution has 2"):
        pir.grad(f)(2.0)


def test_custom_jvp_serves_both_modes_to_any_order():
    @pir.custom_jvp
    def softplus(x):
        return np.log(1 + np.exp(x))

    @softplus.defjvp
    def _(primals, tangents):
        return softplus(*primals), tangents[0] / (1 + np.exp(-primals[0]))

    assert pir.grad(softplus)(1000.0) == pir.jvp(softplus, (1000.0,), (1.0,))[1] == 1
    pir.check_grads(softplus, (np.array([-1.0, 2.0]),), 3, BOTH)
    assert_allclose(pir.vmap(pir.grad(softplus))(np.zeros(2)), [0.5, 0.5])


def test_custom_jvp_with_fixed_and_complex_arguments():
    power = pir.custom_jvp(lambda n, z, w: w * z**n, nondiff_argnums=0)
    with pytest.raises(pir.Error, match="call its defjvp"):
        pir.grad(lambda x: power(2, x, 1.0))(1.0)
    power.defjvp(
        lambda n, x, t: (power(n, *x), n * x[1] * x[0] ** (n - 1) * t[0] + x[0] ** n * t[1])
    )
    pir.check_grads(lambda z, w: power(3, z, w), (np.array([1 + 2j]), 0.5), 2, BOTH)


@pytest.mark.parametrize("stops_by_itself", [False, True])
def test_forward_mode_through_a_gradient_rule_that_loops(stops_by_itself):
    """With a gradient of zero, the second rule would make no iteration."""
    matrix = np.array([[0.2, 0.3], [-0.1, 0.4]])
    solve = pir.custom_vjp(lambda b: np.linalg.solve(np.eye(2) - matrix, b))

    def backward(_, grad):
        total, term, count = grad, grad, 0
        while abs(term).max() > 1e-15 if stops_by_itself else count < 60:
            term = matrix.T @ term
            total, count = total + term, count + 1
        return (total,)

    solve.defvjp(lambda b: (solve(b), None), backward)
    assert_allclose(pir.jacfwd(solve)(np.ones(2)), np.linalg.inv(np.eye(2) - matrix))
    pir.check_grads(lambda b: np.sin(solve(b)), (np.ones(2),), 2, BOTH)


def spiral(p, q):
    points = []
    for k in range(4):
        points.append(np.sqrt(p["r"]) * np.cos(k * q))
    return {"points": np.array(points), "sum": q.sum()}


def test_the_modes_of_jacobian_agree():
    args = {"r": np.array([0.0, 4.0])}, np.array([0.3, 0.5])
    forward, reverse = (mode(spiral, (0, 1))(*args) for mode in (pir.jacfwd, pir.jacrev))
    pir.tree_map(lambda a, b: assert_allclose(a, b, strict=True), forward, reverse)
    assert_array_equal(forward["points"][0]["r"][0], [[np.inf, 0], [0, 0.25]])


@pytest.mark.parametrize("is_tall", [True, False])
def test_a_jacobian_takes_memory_like_its_result(is_tall):
    t = np.linspace(0, 1, 50_000)
    f = (lambda p: np.sin(p[0] * t) * p[1]) if is_tall else (lambda t: np.sin(t[:2] + t.sum()))
    tracemalloc.start()
    jacobian = pir.jacobian(f)(np.ones(2) if is_tall else t)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert jacobian.size == 100_000
    assert peak < 50 * jacobian.nbytes


def test_jacobians_of_complex_numbers():
    assert_allclose(pir.jacobian(lambda t: np.exp(1j * t))(0.0), 1j)
    assert_allclose(pir.jacobian(lambda z: abs(z) * np.ones(2))(3 + 4j), [0.6 + 0.8j] * 2)
    with pytest.raises(pir.Error, match="needs real results"):
        pir.jacobian(np.exp)(1j)


@pytest.mark.parametrize("call", [lambda f: f, pir.jit], ids=["eager", "jit"])
def test_scan_backwards_and_without_inputs(call):
    returns = lambda r: pir.scan(lambda later, r: (r + later / 2,) * 2, 0.0, r, reverse=True)
    total, each = call(returns)(np.array([1.0, 2.0, 4.0]))
    assert (total, list(each)) == (3, [3, 4, 4])
    doubled = lambda x, **options: pir.scan(lambda c, _: (2 * c, c), x, **options)[1]
    assert_array_equal(call(lambda x: doubled(x, length=3, reverse=True))(1.0), [4, 2, 1])
    assert call(lambda x: doubled(x, length=0))(1.0).shape == (0,)
    with pytest.raises(pir.Error, match="different numbers of rows"):
        call(lambda x: doubled(x, xs=np.ones(2), length=3))(1.0)


def test_static_argnames():
    f = pir.jit(static_argnames="n")(lambda x, n=1, *, other=0: x * n + other)
    assert [f(1.0, 2), f(3.0, 2), f(1.0, 3), f(1.0, n=4), f(1.0, n=5)] == [2, 6, 3, 4, 5]
    assert f.trace_count == 4
    with pytest.raises(pir.Error, match="'m', which is no parameter"):
        pir.jit(lambda x, n: x, static_argnames=["n", "m"])


def test_ravel_tree():
    @dataclasses.dataclass
    class Model:
        name: str
        weights: np.ndarray
        bias: float

    vector, unravel = pir.ravel_tree([Model("a", np.float32([[1, 2]]), 3.0)])
    assert_array_equal(vector, [1.0, 2.0, 3.0], strict=True)
    (model,) = unravel(2 * vector)
    assert (model.name, model.bias) == ("a", 6)
    assert_array_equal(model.weights, np.float32([[2, 4]]), strict=True)
    loss = lambda v: unravel(v)[0].weights.sum() * unravel(v)[0].bias
    assert_array_equal(pir.grad(loss)(vector), [3, 3, 3])
    assert_array_equal(pir.jit(lambda m: pir.ravel_tree(m)[0])(model), 2 * vector)
    with pytest.raises(pir.Error, match="vector of size 3"):
        unravel(np.ones(4))


@pytest.mark.parametrize(
    "method, ufunc", [("max", np.maximum), ("min", np.minimum), ("multiply", np.multiply)]
)
@pytest.mark.parametrize("key", [np.s_[1:, 0], np.s_[[2, 0, 2], 1], np.s_[[True, False, True], 1]])
def test_updates_combine_once_for_each_index(method, ufunc, key):
    x = np.array([[0.5, 2.0], [1.5, 0.0], [3.0, 1.0]])
    values = np.array([1.75, 0.0, 0.25])[: len(x[key])]
    ufunc.at(expected := x.copy(), key, values)

    def in_place(x, values):
        ufunc.at(x := x.copy(), key, values)
        return x

    update = lambda x, values: getattr(pir.at(x)[key], method)(values)
    for f in (update, pir.jit(update), pir.jit(in_place)):
        assert_array_equal(f(x, values), expected)
    pir.check_grads(update, (x, values), 2, BOTH)


def test_a_complex_root_whose_equation_is_not_holomorphic():
    def iterate(residual, z):
        for _ in range(60):
            z = z - residual(z)
        return z

    def field(drive, detuning):
        residual = lambda z: z * (1 + 0.1j * (detuning + abs(z) ** 2)) - drive
        return pir.custom_root(residual, drive, iterate)

    pir.check_grads(field, (np.array([0.5 + 0.2j, -0.3j]), 0.7), 2, BOTH)


def test_a_rule_that_ignores_its_tangents_must_give_zero():
    square = pir.custom_jvp(lambda x: x * x)
    square.defjvp(lambda primals, _: (square(*primals), 2 * primals[0]))
    for mode in (pir.jacrev, pir.jacfwd):
        with pytest.raises(pir.Error, match="must multiply by its tangents"):
            mode(square)(3.0)
    square.defjvp(lambda primals, _: (square(*primals), 0 * primals[0]))
    assert pir.grad(square)(3.0) == 0
    assert pir.jvp(square, (3.0,), (1.0,)) == (9, 0)


def test_an_integer_may_have_a_tangent_of_none():
    peak = pir.custom_jvp(lambda x: (x.max(), x.argmax()))
    peak.defjvp(lambda x, t: (peak(*x), (t[0][x[0].argmax()], None)))
    assert_array_equal(pir.grad(lambda x: peak(x)[0])(np.array([1.0, 3.0])), [0, 1])
    with pytest.raises(pir.Error, match=r"a tangent.*None"):
        pir.jvp(lambda x: x, (2.0,), (None,))
