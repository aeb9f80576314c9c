"""Complex numbers in loops, files and gradients."""

import cmath

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pir
from pir.dialects import pd_kernel, pd_op

Z = np.array([0.3 + 0.4j, -0.9 + 0.1j, 0.2 - 1.1j])


def names_at_top(f, *args):
    core = pir.compile(pir.trace(f, *args))
    return [op.name for op in core.kernel_program().block.ops]


def escape_time(c):
    z, count = 0, 0
    while abs(z) < 2 and count < 50:
        z, count = z * z + c, count + 1
    return count, z, cmath.exp(z).conjugate().imag


def test_python_numbers_become_complex_in_a_loop(jit):
    for c in (0.3 + 0.6j, -1j, 2 + 0j):
        assert_allclose(jit(escape_time)(c), escape_time(c))


def test_a_python_complex_adopts_the_precision_of_an_array(jit):
    x = np.float32([1, 2])
    assert_array_equal(jit(lambda x, c: x * c + 1j * c.real)(x, 2j), x * 2j, strict=True)


def orbit(z):
    history = np.zeros((4, 3), complex)
    for k in range(4):
        z = np.fft.fft(np.tan(z)) / 3 if z[0].real > 0 else z @ np.outer(z, z.conj()) + 0.5
        history[k] = z
        history[k, 0] *= 1j
    return abs(history).sum()


def test_a_loop_with_kernels_and_its_tape_stay_native():
    assert_allclose(pir.jit(orbit)(Z), orbit(Z))
    pir.check_grads(orbit, (Z,), 2, ("reverse", "forward"))
    assert "pd_op.while" not in names_at_top(pir.grad(orbit), Z)


def test_a_step_against_the_gradient_lowers_the_loss():
    target = 1 - 2j
    assert_allclose(pir.grad(lambda z: abs(z - target) ** 2)(3 + 1j), 2 * (3 + 1j - target))
    assert_allclose(pir.vjp(lambda z: 1j * z, 1 + 0j)[1](1 + 0j), [-1j])
    with pytest.raises(pir.Error, match="must return one float"):
        pir.grad(lambda z: z * z)(1j)


def test_a_custom_gradient_follows_the_same_convention():
    cube = pir.custom_vjp(lambda z: z**3)
    cube.defvjp(lambda z: (cube(z), z), lambda z, grad: (grad * np.conj(3 * z * z),))
    pir.check_grads(cube, (Z,), 2, ("reverse", "forward"))


def test_users_ops_take_complex_numbers_inside_native_loops():
    @pir.define_op("test.turn")
    class Turn(pir.Elementwise):
        def scalar(self, m, z):
            return m.exp(z) * 0.5j

    @pir.define_op("test.reverse")
    class Reverse(pir.OpDef):
        def infer(self, z):
            return z

        def kernel(self, xp, z):
            return z[::-1]

    f = lambda z: pir.fori_loop(0, 3, lambda i, z: (Reverse(Turn(z)),), (z,))[0]
    assert_allclose(pir.jit(f)(Z), f(Z))
    assert "pd_op.while" not in names_at_top(f, Z)


def test_writes_reach_a_complex_argument(jit):
    def shift(z):
        z[1:] += z[0].conjugate()

    jit(shift)(found := Z.copy())
    assert_array_equal(found, Z + np.array([0, 1, 1]) * Z[0].conjugate())


@pytest.mark.parametrize("name", ["exp", "log", "sqrt", "sin", "cosh", "abs", "reciprocal"])
@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_accuracy_on_the_axes_and_far_out(name, dtype):
    parts = np.array(
        [0.0, 1e-30, 1e-8, 0.7, 1, 1 + 1e-6, 30, 1e30 if name in "log sqrt abs reciprocal" else 80]
    )
    parts = np.concatenate([parts, -parts])
    z = np.stack(np.meshgrid(parts, parts), -1).astype(np.finfo(dtype).dtype).view(dtype).ravel()
    f, z = getattr(np, name), z[z != 0]
    assert_allclose(pir.jit(lambda z: f(z))(z), f(z), 8 * np.finfo(dtype).eps, strict=True)


def test_text_and_files_keep_complex_constants(tmp_path):
    program = pir.Program()
    with pir.Builder(program.block):
        z = pd_op.data("z", [-1], "complex64")
        pd_op.fetch(z * complex(-0.0, np.inf), "infinite")
        pd_op.fetch(z * Z.astype("complex64") + np.uint64([1, 2**63, 0]), "wide")
    assert "value = (-0.0, inf), dtype = complex<f32>" in str(program)
    assert str(pir.parse(str(program))) == str(program)
    pir.save(program, tmp_path / "z.pir")
    found = pir.compile(pir.load(tmp_path / "z.pir")).run({"z": [2.0]})
    assert_allclose(found["wide"], 2 * Z + [1, 2.0**63, 0], 1e-6)


def test_an_op_for_real_numbers_says_so():
    with pytest.raises(pir.Error, match="not defined for complex numbers"):
        pir.softmax(Z)


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
@pytest.mark.parametrize("shape", [(), (0,), (3,), (40, 3)])
def test_functions_with_no_formula_call_numpys_loops(dtype, shape, monkeypatch):
    def iterate(z, w):
        for _ in range(5):
            z = np.arcsinh(z**w) + 0.1 * np.tan(z)
        return z

    z, w = np.resize(Z, shape).astype(dtype), np.asarray(0.3 + 0.1j, dtype)
    monkeypatch.setattr(type(pd_kernel.call_on_pairs), "kernel", None)  # it would call Python
    assert_allclose(pir.jit(iterate)(z, w), iterate(z, w), rtol=10 * np.finfo(dtype).eps)
