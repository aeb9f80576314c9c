"""What the op table's random operands never reach: extreme values, errors and the IR's form."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pir
from pir.dialects import pd_op

pytestmark = pytest.mark.also_on_cuda

INF = np.inf


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_softmax_and_its_relatives_at_the_limits_of_a_dtype(jit, dtype):
    big = np.finfo(dtype).max
    x = np.array([[big, big, -big], [-big, -big, -INF], [0, -1000, -INF]], dtype)
    labels, log2 = np.array([0, 1, 1]), np.log(2)

    def f(x):
        loss = pir.grad(lambda x: pir.sum(pir.cross_entropy(x, labels)))
        return (
            pir.softmax(x),
            pir.log_softmax(x),
            pir.logsumexp(x, 1),
            pir.cross_entropy(x, labels),
            loss(x),
        )

    shares, logs, totals, losses, slopes = jit(f)(x)
    assert_array_equal(shares, [[0.5, 0.5, 0], [0.5, 0.5, 0], [1, 0, 0]])
    assert_allclose(logs, [[-log2, -log2, -INF], [-log2, -log2, -INF], [0, -1000, -INF]], 1e-3)
    assert_array_equal(totals, [big, -big, 0])
    assert_allclose(losses, [log2, log2, 1000], 1e-3)
    assert_array_equal(slopes, shares - np.eye(3)[labels])


def test_masked_logits_get_no_gradient_and_spoil_no_other(jit):
    def f(x):
        entropy = pir.cross_entropy(x, pir.softmax(x))
        return entropy + pir.logsumexp(x) + pir.softmax(x)[0]

    x = np.array([0.3, -1.0, 2.0])
    value, slope = jit(pir.value_and_grad(f))(np.append(x, -INF))
    assert_allclose(value, f(x))
    assert_allclose(slope, np.append(pir.grad(f)(x), 0))
    pir.check_grads(f, (x,))


def test_logsumexp_of_infinite_and_empty_lines(jit):
    x = np.array([[-INF, -INF], [INF, 0]])
    assert_array_equal(jit(lambda x: pir.logsumexp(x, 1))(x), [-INF, INF])
    assert jit(pir.logsumexp)(np.zeros(0)) == -INF
    assert_array_equal(jit(pir.grad(pir.logsumexp))(x[0]), [0, 0])


@pytest.mark.parametrize(
    ("dtype", "scale"), [("float16", 1e4), ("float32", 1e38), ("float64", 1e307)]
)
def test_layer_norm_of_values_whose_squares_overflow(jit, dtype, scale):
    x = np.array([1.0, 3.0, -2.0, 2.5])
    lines = np.array([x * scale, x + 500, np.full(4, scale)], dtype)
    expected = (x - x.mean()) / x.std()
    assert_allclose(jit(pir.layer_norm)(lines), [expected, expected, np.zeros(4)], 2e-3)


def test_norms_and_spreads_have_zero_gradient_at_zero(jit):
    for f in (pir.linalg.vector_norm, pir.std, lambda x: pir.linalg.vector_norm(x, ord=3)):
        assert_array_equal(jit(pir.grad(f))(np.zeros(3)), np.zeros(3))


@pytest.mark.parametrize("label", [-1, 3])
def test_a_label_outside_the_classes_is_an_index_error(jit, label):
    with pytest.raises(IndexError, match="label"):
        jit(pir.cross_entropy)(np.zeros((20, 3)), np.array([0] * 19 + [label]))


@pytest.mark.cpu_only  # on CUDA, the error names the line of the wrapper in `on_cuda.jit`
@pytest.mark.parametrize("n", [2, 17])
def test_matrices_that_do_not_suit_are_errors(jit, n):
    for f, message in [
        (lambda a: pir.linalg.solve(a, a[0]), "singular"),
        (pir.linalg.cholesky, "not positive definite"),
    ]:
        compiled = jit(f)
        with pytest.raises(np.linalg.LinAlgError, match=f"test_op_edge_cases.py.*{message}"):
            compiled(np.ones((n, n)))
        assert np.isfinite(compiled(np.eye(n))).all()


def backward_ops(*bias, **options):
    program = pir.Program()
    with pir.Builder(program.block):
        x, weight = pd_op.data("x", [-1, 3]), pd_op.data("w", [3, 2])
        out = pd_op.fc(x, weight, *(pd_op.data("b", shape) for shape in bias), **options)
        pir.append_backward(out)
    return [op.name.removeprefix("pd_op.") for op in program.walk() if op.name.endswith("_grad")]


def test_the_backward_of_fc():
    assert backward_ops([2]) == ["sigmoid_grad", "add_grad", "matmul_grad"]
    assert backward_ops() == ["sigmoid_grad", "matmul_grad"]
    assert backward_ops([2], activation=None) == ["add_grad", "matmul_grad"]
    assert backward_ops(activation="relu") == ["relu_grad", "matmul_grad"]


@pytest.mark.parametrize("step", [1, 2])
def test_a_window_is_numpys_slice_or_an_error_where_that_would_shrink(jit, step):
    x = np.arange(6.0)
    read = jit(lambda x, i: x[i : i + 4 : step])
    write = jit(lambda x, i: x.at[i : i + 4 : step].set(-1))
    for i in [*range(-9, 9), 2**63 - 1, -(2**63)]:
        if len(expected := x[i : i + 4 : step]) == 4 // step and i >= -len(x):
            assert_array_equal(read(x, i), expected)
            assert_array_equal(write(x, i) < 0, np.isin(x, expected))
        else:
            for f in (read, write):
                with pytest.raises(IndexError, match="window that spans 4 runs out of axis 0"):
                    f(x, i)


def test_a_loop_over_windows_is_one_native_kernel_and_updates_in_place():
    def f(x):
        def body(i, y):
            block = x[i * 20 : (i + 1) * 20]
            return (y.at[20 * i : 20 * i + 20].set(pir.cumsum(block) * pir.arange(i, i + 20)),)

        return pir.sum(pir.fori_loop(0, 5, body, (pir.zeros_like(x),))[0] ** 2)

    x = np.linspace(0, 1, 100)
    program = pir.trace(pir.grad(f), x)
    assert "phi_kernel" not in str(pir.compile(program).kernel_program())
    kernels = str(pir.compile(program, native=False).kernel_program()).splitlines()
    updates = [line for line in kernels if "index_put" in line or "index_add" in line]
    assert len(updates) >= 2 and all("inplace" in line for line in updates)
    pir.check_grads(f, (x,))


def test_a_closed_over_mask_is_read_again_when_it_changes(jit):
    mask = np.array([True, False, False])
    f = jit(lambda x: (x[mask], x.at[mask].set(0)))
    for _ in range(2):
        picked, cleared = f(np.array([1, 2, 3]))
        assert_array_equal(picked, np.array([1, 2, 3])[mask])
        assert_array_equal(cleared, np.where(mask, 0, [1, 2, 3]))
        mask[2] = True


def test_a_mask_that_does_not_fit_a_dynamic_axis_is_an_error(jit):
    with pytest.raises(pir.Error):
        jit(lambda x: x[x > 0][np.array([True])])(np.ones(3))


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("size", [129, 256, 301])
def test_long_lines_are_sorted_natively_in_a_loop_and_by_numpy_outside_one(size, descending):
    def orders(x):
        return pir.sort(x, 0, descending=descending), pir.argsort(x, 0, descending=descending)

    def in_loop(x, iterations):
        return pir.fori_loop(
            0, iterations, lambda i, *_: orders(x + i), (x, pir.zeros_like(x, int))
        )

    x = np.random.default_rng(0).choice([*range(40), np.nan, INF, -INF], (size, 2))
    for f, args, is_native in [(orders, (x,), False), (in_loop, (x, 1), True)]:
        kernels = str(pir.compile(pir.trace(f, *args)).kernel_program())
        assert ("phi_kernel" not in kernels) == is_native
        for found, expected in zip(pir.jit(f)(*args), orders(x)):
            assert_array_equal(found, expected)


def test_vmap_over_the_ops_that_sweep_sort_and_solve(jit):
    def f(a, i):
        x = pir.linalg.solve(a @ a.T + pir.eye(4), pir.cumprod(a[0]))
        x = pir.sort(x) * pir.argmax(x) + pir.cumsum(pir.softmax(x)) + pir.logsumexp(a, 0)
        return (
            pir.pad(x, 1)[i : i + 2].prod() + pir.cross_entropy(x, i) + pir.var(a[pir.argsort(x)])
        )

    a, i = np.random.default_rng(0).normal(size=(3, 4, 4)), np.array([1, 0, 3])
    found = jit(pir.vmap(pir.grad(f)))(a, i)
    assert_allclose(found, [jit(pir.grad(f))(*element) for element in zip(a, i)], 1e-9)
    pir.check_grads(lambda a: f(a, pir.asarray(1)), (a[0],))


def test_a_write_into_an_empty_axis_is_out_of_range(jit):
    with pytest.raises(IndexError):
        jit(lambda x, i, v: x.at[:, i].set(v))(np.zeros((6, 0, 3)), 0, np.ones((6, 3)))


def test_adaptive_pooling_makes_nothing_much_larger_than_its_operand():
    x = np.ones((1, 1, 100, 100))
    program = pir.compile(pir.trace(lambda x: pd_op.adaptive_pool(x, 49), x), native=False)
    sizes = [y.type.size for op in program.kernel_program().walk() for y in op.results]
    assert max(sizes) <= 2 * x.size


@pytest.mark.parametrize("dtype", ["float16", "float32", "int8", "uint8", "int32", "int64"])
def test_native_sorting_of_any_bits(dtype):
    """Among them are NaNs of either sign. The greatest integer ties with what pads a line."""
    x = np.frombuffer(np.random.default_rng(0).bytes(1000 * np.dtype(dtype).itemsize), dtype).copy()
    x[:2] = (-np.nan, -INF) if x.dtype.kind == "f" else (np.iinfo(dtype).max, np.iinfo(dtype).min)
    in_loop = pir.jit(
        lambda x, iterations: pir.fori_loop(0, iterations, lambda i, x: (pir.sort(x),), (x,))
    )
    assert_array_equal(in_loop(x, 1)[0], x[np.argsort(x, kind="stable")], strict=True)
