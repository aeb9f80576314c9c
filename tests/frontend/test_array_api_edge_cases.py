"""Ways of calling the array functions that are seldom used, and so could go wrong unnoticed."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pir
from pir.core.definition import unpack
from pir.dialects import pd_op

SINGLES, BYTES = np.float32([1, 2, 3]), np.int8([100, -128, 7])
MATRIX = np.arange(12.0).reshape(3, 4)


@pytest.mark.parametrize(
    ("f", "arguments"),
    [
        (lambda xp, a, x: xp.dot(a, x), (2.0, SINGLES)),
        (lambda xp, a, x: xp.dot(x, a), (2, BYTES)),
        (lambda xp, a, x: xp.tensordot(a, x, 0), (2, BYTES)),
        (lambda xp, a, x: xp.einsum(",i", a, x), (2, BYTES)),
        (lambda xp, a, x: xp.asarray([a, x[0]]), (0.1, SINGLES)),
        (lambda xp, x: xp.square([x[0], 300]), (BYTES,)),
        (lambda xp, x: xp.tensordot(x, x, np.array([[1], [1]])), (MATRIX,)),
        (lambda xp, n: xp.arange(n) * 2, (np.uint8(200),)),
        (lambda xp, x: xp.arange(x[0], 5), (SINGLES,)),
        (lambda xp, n: xp.linspace(-n, n, 7), (2,)),
        (lambda xp, n: xp.linspace(-n, n, 7, dtype="int64"), (2,)),
        (lambda xp, x: xp.diff(x[:, :0], prepend=1.0, append=3.0), (MATRIX,)),
        (lambda xp, x: xp.linalg.solve(xp.diag(SINGLES[:2]), x[:2]), (BYTES,)),
        (lambda xp, x: (x.sum(0, "float32"), x.mean(1, float), x.max(0, None, True)), (MATRIX,)),
        (lambda xp, x: x[x > 4].sum() / np.size(x[x > 4]), (MATRIX,)),
        (lambda xp, x, n: SINGLES * np.size(x[:n], 0), (MATRIX, 2)),
        (lambda xp, x, i: x[i : i + 2], (SINGLES, np.uint8(1))),
    ],
)
def test_it_gives_what_numpy_does_traced_or_not(jit, f, arguments):
    for call in (f, jit(lambda xp, *given: f(pir, *given))):
        found = call(pir if call is f else None, *arguments)
        for pair in zip(unpack(found), unpack(f(np, *arguments)), strict=True):
            assert_array_equal(*pair, strict=True)


def test_norms_and_rounding_at_their_limits():
    assert pir.linalg.vector_norm(np.zeros((2, 0)), 1, ord=np.inf).tolist() == [0, 0]
    assert pir.round(np.array([1.5]), -400).tolist() == [0]


def test_a_python_number_that_scan_stacks_takes_the_dtype_of_the_other_rows(jit):
    f = lambda x: pir.scan(lambda total, row: (total + row, total), 0, x)[1]
    for call in (f, jit(f)):
        assert_array_equal(call(SINGLES), np.float32([0, 1, 3]), strict=True)


@pytest.mark.parametrize(
    "f",
    [
        lambda x, n: x[x > 4].sum() / x[x > 4].size,
        lambda x, n: x * (1.0 / x[x > 4].size),
        lambda x, n: [x[k] for k in range(x[:n].shape[0])],
        lambda x, n: x / np.sqrt(np.shape(x[:n])[0]),
        lambda x, n: x.sum() / (x[:n].shape[0] - 1),
        lambda x, n: x * (1 / x[:n].shape[0]),
        lambda x, n: pir.arange(x[:n].shape[0]),
        lambda x, n: x[: x[:n].shape[0] // 2],
        lambda x, n: x + x[:n].shape[0],
        lambda x, n: np.tensordot(x[:n, :n], x[:, :n].T[:, :n], ([1, 0], [0, 1])),
        lambda x, n: np.linalg.matrix_power(x[:n, :n], 3),
        lambda x, n: np.lexsort((-x[0, :n], x[1, :n] * 0)),
        lambda x, n: np.nansum(x[:n], where=x[0] > x[0, 0]),
    ],
)
def test_a_dynamic_size_is_a_traced_integer(jit, f):
    assert_allclose(jit(f)(MATRIX, np.array(2)), f(MATRIX, np.array(2)))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda x, n: pir.at(x)[0][n].set(0.0), "takes one subscript"),
        (lambda x, n: np.add(x, x, casting="no"), "unexpected keyword argument 'casting'"),
        (lambda x, n: pir.vecdot(x, x[:, :n]), "vectors differ in size"),
        (lambda x, n: np.inner(x[0], x[0, :n]), "vectors differ in size"),
        (lambda x, n: np.tensordot(x[:n], x), "vectors differ in size"),
        (lambda x, n: np.lexsort((x[0, 1:], x[0])), "same shape"),
        (lambda x, n: np.lexsort((x[0, :n], x[0])), "same shape"),
        (lambda x, n: np.sum(x[0], where=x > 0), "broadcast"),
        (lambda x, n: np.nanmax(x[:n], where=x > 0, initial=0), "broadcast"),
        (lambda x, n: np.any(x[:n], where=x > 0), "broadcast"),
        (lambda x, n: np.repeat(np.arange(4), n << 62), "does not fit in 64 bits"),
        (lambda x, n: np.linalg.matrix_power(x[:n, :2], 1), "square matrix"),
        (lambda x, n: np.quantile(x[0, : n - 1], 0.5), "no elements"),
        (lambda x, n: pir.einsum("ii", x[:n]), "differ in size"),
        (lambda x, n: pir.cross_entropy(x, pir.arange(n)), "sizes of the logits"),
        (lambda x, n: pir.cross_entropy(x, x[:n]), "sizes of the logits"),
        (lambda x, n: pir.searchsorted(x[0], 1.0, sorter=[0, 1]), "an index for each"),
        (lambda x, n: pir.asarray([int(n) + 299], "int8"), "does not fit in int8"),
        (lambda x, n: pir.zeros(300)[(i := pir.asarray(n, "uint8")) - 2 : i], "wrapped round"),
        (lambda x, n: pir.tril(x, 0.5), "tril: a diagonal is named by one integer"),
        (lambda x, n: pir.eye(3, k=n / 2), "eye: a diagonal is named by one integer"),
        (lambda x, n: pir.cumulative_sum(x), "cumulative_sum: a tensor of rank 2 needs an axis"),
        (lambda x, n: pir.vecdot(x, x, axis=2), "vecdot: axis 2 is out of range"),
    ],
)
def test_what_would_be_wrong_is_refused(jit, mistake, message):
    with pytest.raises(pir.Error, match=message):
        jit(mistake)(MATRIX, np.array(1))


def test_a_max_pool_tells_minus_infinity_from_padding(jit):
    x = np.array([[[[-np.inf, -np.inf, 5, -np.inf]]]])
    pool = lambda x, padding=1: pd_op.pool2d(x, (1, 2), paddings=(0, padding))
    for call in (pool, jit(pool)):
        assert call(x).ravel().tolist() == [-np.inf, 5, -np.inf]
    least = np.finfo(x.dtype).min
    assert jit(lambda x: pool(x, 2))(x).ravel().tolist() == [least, -np.inf, 5, least]
    assert_allclose(jit(pir.grad(lambda x: pool(x).sum()))(x).ravel(), [1, 0, 1, 1])


def test_a_dynamic_size_can_be_compared_and_passed_on_in_a_shape():
    with pir.Builder(pir.Program().block):
        x = pir.dialects.pd_op.data("x", [-1, 6], "float32")
        assert (x.shape, repr(x.shape), x.size < 0) == ((-1, 6), "(-1, 6)", True)
        assert x.reshape(x.shape[0], 2, 3).type.shape == (-1, 2, 3)
        assert pir.dialects.pd_op.data("y", x.shape, x.dtype).type == x.type
        assert pir.TensorType(x.shape, x.dtype) == x.type


@pytest.mark.parametrize("stop", [1e-300, 0.0, -1e-300])
@pytest.mark.parametrize("step", [np.inf, -np.inf, 1e300, -1e300])
def test_a_step_far_past_the_end_leaves_the_start(jit, stop, step):
    ranges = jit(lambda by: (pir.arange(0, stop, by), pir.arange(0, stop, step)))(np.array(step))
    for found in ranges:
        np.testing.assert_array_equal(found, np.arange(0, stop, step), strict=True)
