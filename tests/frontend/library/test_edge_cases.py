"""Where the library's functions are singular, large, or at the ends of their ranges."""

from functools import partial

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import fft, linalg, sparse, special

import pir

RNG = np.random.default_rng(0)


def test_a_sampler_rejects_a_matrix_that_is_not_positive_definite(jit):
    def log_density(rho):
        factor = pir.linalg.cholesky(np.array([[1, rho], [rho, 1]]), check=False)
        return np.log(factor[1, 1])

    def total(proposals):
        result = 0.0
        for rho in proposals:
            if not np.isnan(found := log_density(rho)):
                result += found
        return result

    proposals = np.array([0.6, 1.5, 1.0])
    value, grad = jit(pir.value_and_grad(total))(proposals)
    assert_allclose([value, *grad], [np.log(0.8), -0.6 / 0.64, 0, 0])
    assert_allclose(jit(pir.vmap(log_density))(proposals), [np.log(0.8), np.nan, np.nan])


def test_singular_matrices(jit):
    singular = np.array([[1.0, 2.0], [2.0, 4.0]])
    assert jit(lambda a: np.linalg.slogdet(a))(singular) == (0, -np.inf)
    assert np.isnan(jit(pir.grad(lambda a: np.linalg.det(a)))(singular)).any()
    for solve in (np.linalg.solve, lambda a, b: linalg.solve_triangular(a - 1, b)):
        with pytest.raises(np.linalg.LinAlgError, match="singular"):
            jit(lambda a, solve=solve: solve(a, a[0]))(singular)


def test_a_matrix_that_is_not_finite_gives_nan(jit):
    batch = np.array([np.eye(2), [[1, 0], [np.inf, 1]]])
    for f in (np.linalg.eigvalsh, np.linalg.svdvals):
        assert_array_equal(jit(lambda a, f=f: f(a))(batch), [[1, 1], [np.nan, np.nan]])


def test_repeated_eigenvalues_give_the_right_gradient_or_nan():
    def logarithm(a):
        w, v = np.linalg.eigh(a)
        return (v * np.log(w) @ v.T)[1, 0]

    turn = np.linalg.qr(RNG.normal(size=(3, 3))).Q
    for a in (np.eye(3), turn * [2, 2, 5] @ turn.T):
        assert np.isnan(pir.grad(logarithm)(a)).any()
    assert_array_equal(pir.grad(lambda a: np.linalg.eigh(a)[0].sum())(np.eye(3)), np.eye(3))
    direction = lambda u: np.linalg.eigh(np.outer(u, u))[1][:, -1] ** 2  # the others all are zero
    pir.check_grads(direction, (np.array([0.3, 1.1, 0.7]),))
    pir.check_grads(lambda a: np.linalg.pinv(a), (2 * turn[:, :2],), modes=("reverse", "forward"))


def test_least_squares_without_full_rank_has_no_residuals(jit):
    a, b = np.ones((3, 2)), np.arange(3.0)
    for found, expected in zip(jit(lambda a: np.linalg.lstsq(a, b))(a), np.linalg.lstsq(a, b)):
        assert_allclose(found, expected, atol=1e-15, strict=True)


def test_large_matrices_in_a_loop_go_to_lapack():
    def steps(a, x):
        for _ in range(2):
            factor = linalg.cho_factor(a @ a.T + np.outer(x, x))
            x = np.linalg.solve(a, x) + linalg.cho_solve(factor, x) + np.linalg.slogdet(a + x)[1]
        return x

    a, x = RNG.normal(size=(70, 70)) + 20 * np.eye(70), RNG.normal(size=70)
    assert_allclose(pir.jit(steps)(a, x), steps(a, x))
    pir.check_grads(lambda a, x: steps(a, x) / 99, (a, x))


@pytest.mark.parametrize("a", [0.01, 0.7, 5, 300])
@pytest.mark.parametrize("quantile", [1e-3, 0.3, 0.6, 1 - 1e-9])
def test_slopes_of_incomplete_functions_by_their_shapes(a, quantile):
    x, y = special.gammaincinv(a, quantile), special.betaincinv(a, 2.5, quantile)
    with mpmath.workdps(40):
        expected = [
            mpmath.diff(lambda a: mpmath.gammainc(a, 0, x, regularized=True), a),
            mpmath.diff(lambda a: mpmath.betainc(a, 2.5, 0, y, regularized=True), a),
        ]
    slopes = pir.jit(
        pir.jacobian(lambda a: [special.gammainc(a, x), special.betainc(a, 2.5, y)]), False
    )
    assert_allclose(slopes(float(a)), np.array(expected, float), 1e-8)


def test_slopes_where_a_formula_would_divide_by_zero():
    for f, x, slope in [
        (special.j1, 0.0, 0.5),
        (special.i1, 0.0, 0.5),
        (special.log_ndtr, -1e9, 1e9),
        (special.log_ndtr, 50.0, 0),
        (pir.grad(special.log_ndtr), -1e9, -1),
        (special.erfcx, 1e8, -1e-16 / np.sqrt(np.pi)),
        (special.dawsn, -1e8, -0.5e-16),
        (special.rgamma, 0.0, 1),
        (special.rgamma, -3.0, -6),
        (pir.grad(special.exprel), 0.0, 1 / 3),
        (lambda x: special.xlogy(x, 2.0), 0.0, np.log(2)),
        (lambda a: special.gammainc(a, 0.0), 2.0, 0),
        (pir.grad(lambda x: np.sinc(x)), 0.0, -(np.pi**2) / 3),
        (lambda x: np.interp(x, [0, 1, 2], [0, 2, 4]), 1.0, 2),
    ]:
        assert_allclose(pir.grad(lambda x, f=f: f(x))(x), slope)


def test_a_sparse_matrix_is_read_again_when_it_has_changed():
    matrix = sparse.csr_array(np.eye(2))
    as_argument = partial(pir.jit(lambda a, x: a @ x), matrix)
    for product in (pir.jit(lambda x: matrix @ x), as_argument):
        for _ in range(2):
            matrix.data *= 2
            assert_array_equal(product(np.ones(2)), matrix.data)


def test_wide_unsigned_integers(jit):
    def f(x, n):
        signed = x.astype(int)
        hashed = (x ^ x >> 33) * 0xFF51AFD7ED558CCD
        ordered = np.sort(np.tile(x, 5))
        return hashed, x // 3, x > n, signed < x, x.astype(float).astype(x.dtype), ordered, x.sum()

    x = np.array([2**64 - 2**12, 5, 2**63, 0], np.uint64)
    for found, expected in zip(jit(f)(x, -1), f(x, -1), strict=True):
        assert_array_equal(found, expected, strict=True)
    with pytest.raises(pir.Error, match="does not fit"):
        jit(lambda x: int(x[0]))(x)


def test_functions_that_write(jit):
    def f(x, k):
        np.put(x, k, [7, 8])
        np.put_along_axis(x, k[:, None], -1, axis=1)
        np.putmask(x, x < 0, x * 2)
        x[0].partition(1)

    found, expected = (np.arange(6.0).reshape(2, 3) for _ in range(2))
    jit(f)(found, np.array([2, 0]))
    f(expected, np.array([2, 0]))
    assert_array_equal(found, expected)


def test_a_users_op_gives_its_own_batching_rule():
    calls = []

    @pir.define_op("test.running_median")
    class RunningMedian(pir.OpDef):
        def infer(self, x):
            return x

        def kernel(self, xp, x):
            calls.append(x.shape)
            return np.median([np.roll(x, k, -1) for k in (-1, 0, 1)], axis=0)

        def vmap(self, x):
            return self(x.value)

    twice = lambda x: pir.fori_loop(0, 2, lambda i, x: (RunningMedian(x) + 1,), (x,))[0]
    batch = RNG.normal(size=(3, 5))
    found = pir.vmap(twice)(batch)
    assert calls == [(3, 5)] * 2
    assert_array_equal(found, [twice(x) for x in batch])


def test_what_is_missing_is_named():
    with pytest.raises(pir.Error, match=r"no counterpart of numpy\.linalg\.tensorinv\b"):
        pir.jit(lambda x: np.linalg.tensorinv(x))(np.eye(2))
    for f, name in (linalg.polar, "scipy.polar"), (fft.hfft2, "scipy.hfft2"):
        with pytest.raises(pir.Error, match=rf"test_edge_cases.py:\d+: {name}"):
            pir.jit(lambda x, f=f: f(x))(np.eye(2))
    with pytest.raises(pir.Error, match=r"scipy\.linalg\.eigh of a traced value.*'type'"):
        pir.jit(lambda x: linalg.eigh(x, x, type=2))(np.eye(2))


def test_large_decompositions_are_those_of_numpy(jit):
    def f(a):
        la = np.linalg
        return *la.eigh(a), la.eigvalsh(a), *la.qr(a[:, 1:]), *la.svd(a[:, 1:]), la.svdvals(a)

    a = RNG.normal(size=(70, 70))
    for found, expected in zip(jit(f)(a), f(a), strict=True):
        assert_allclose(abs(found), abs(expected), atol=1e-10)


def test_assigning_the_shape_and_the_parts_of_an_array(jit):
    def f(x):
        z = np.zeros(x.shape, complex)
        row, same = z[0], z
        z.shape = -1
        z.real, z.imag = x.ravel(), 2
        return row, same

    x = np.arange(6.0).reshape(2, 3)
    for found, expected in zip(jit(f)(x), f(x), strict=True):
        assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize(
    "view",
    [
        lambda x: np.linalg.diagonal(x, offset=1),
        lambda x: np.linalg.matrix_transpose(x),
        lambda x: np.linalg.matrix_power(x, 1),
        lambda x: np.polyder(x[0], 0),
        lambda x: x.conj(),
    ],
)
def test_a_view_shows_a_later_write(view):
    def f(x):
        seen = view(x)
        x[0, 1] = 5
        return seen

    assert_array_equal(pir.jit(f)(np.eye(2)), f(np.eye(2)))


def test_a_view_of_dynamic_size_is_not_read_after_a_write():
    def f(x):
        seen = np.trim_zeros(x)
        x[1] = 5
        return seen

    with pytest.raises(pir.Error, match="share memory"):
        pir.jit(f)(np.arange(3.0))


def test_statistics_at_the_ends_of_their_ranges(jit):
    many = np.tile(np.float16([1, 3]), 40_000)
    assert jit(lambda x: (np.nanmean(x), np.nanvar(x)))(many) == (2, 1)
    assert np.isnan(jit(lambda z: np.median(z))(np.array([1j, 2, np.nan])))
    assert jit(lambda x: np.quantile(x, 0))(np.array([-np.inf, 1])) == -np.inf


def test_the_condition_number_of_a_singular_matrix_is_infinite(jit):
    batch = np.array([np.ones((2, 2)), np.zeros((2, 2)), np.eye(2)])
    assert_array_equal(jit(lambda a: np.linalg.cond(a, 1))(batch), [np.inf, np.inf, 1])


def test_an_ill_conditioned_fit_has_a_small_residual(jit):
    t = np.linspace(0, 1, 60)
    a = np.vander(t, 16)
    assert_allclose(a @ jit(lambda a: np.linalg.lstsq(a, a.sum(1))[0])(a), a.sum(1), 1e-13)
    assert_allclose(np.polyval(jit(lambda t: np.polyfit(t, np.exp(t), 14))(t), t), np.exp(t), 1e-12)


def test_long_sums_in_float32(jit):
    def f(x):
        return np.correlate(x, x)[0], np.histogram(x, 1, weights=x * x)[0][0]

    for found in jit(f)(np.full(50_000, 0.1, np.float32)):
        assert_allclose(found, np.float32(500), 1e-6, strict=True)


def test_a_fit_has_the_rank_that_the_precision_of_its_points_allows(jit):
    rank = lambda t: np.polyfit(t, t, 2, full=True)[2]
    t = np.arange(1e4, 1e4 + 4, dtype=np.float32)
    assert jit(rank)(t) == rank(t) == 2
