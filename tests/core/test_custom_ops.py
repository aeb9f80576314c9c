"""Ops that users add."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from xdsl.ir import Block

import pir
from pir.dialects import cf


def primitive(kernel):
    @pir.define_op("my.primitive")
    class Primitive(pir.OpDef):
        def infer(self, x):
            return x

        def kernel(self, xp, x):
            return kernel(x)

    return Primitive


def test_a_primitive_with_only_a_kernel_runs_between_native_regions():
    flipped = primitive(lambda x: x[::-1] + 1)
    f = lambda x: pir.exp(flipped(x * 2)) * 3
    x = np.arange(20.0) / 10
    core = pir.compile(pir.trace(f, x))
    kernels = [op.name for op in core.kernel_program().walk() if "kernel" in op.name]
    assert kernels == ["pd_kernel.jit_kernel", "pd_kernel.phi_kernel", "pd_kernel.jit_kernel"]
    assert_allclose(core.run({"x": x})["out"], np.exp(x[::-1] * 2 + 1) * 3)
    with pytest.raises(pir.Error, match=r"my.primitive.*no derivative"):
        pir.grad(lambda x: f(x).sum())(x)


def test_declaring_again_takes_effect(jit):
    f = jit(lambda x: op(x))
    for factor in (2, 3):
        op = primitive(lambda x, factor=factor: x * factor)
        assert f(1.0) == factor


def test_a_function_is_a_composite_with_types_gradients_and_text(jit):
    @pir.define_op("my.huber")
    def huber(x, *, delta=1.0):
        return pir.where(abs(x) < delta, x * x / 2, delta * (abs(x) - delta / 2))

    f = lambda x: huber(x, delta=2.0).sum()
    x = np.array([1.0, -5.0])
    assert f(x) == jit(f)(x) == 8.5
    assert_array_equal(jit(pir.grad(f))(x), [1, -2])
    text = str(pir.trace(f, x))
    assert "my.huber" in text and str(pir.parse(text)) == text


def test_an_elementwise_op_is_native_and_has_derivatives_of_any_order():
    @pir.define_op("my.bump")
    class Bump(pir.Elementwise):
        def scalar(self, m, x):
            return m.exp(-x * x)

        def partials(self, x, out):
            return -2 * x * out

    x = np.linspace(-1, 1, 19)
    assert "phi_kernel" not in str(pir.compile(pir.trace(Bump, x)).kernel_program())
    assert_allclose(pir.jit(Bump, native=False)(x), np.exp(-x * x))
    assert_allclose(pir.grad(pir.grad(Bump))(0.5), -np.exp(-0.25))


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (lambda x: x[1:], r"returned float64 of shape \[19\]"),
        (lambda x: x.astype("float32"), r"returned float32 of shape \[20\]"),
        (lambda x: (x, x), r"returned float64 of shape \[20\], float64"),
        (lambda x: None, "returned nothing"),
        (lambda x: np.add(x, 1, out=x), "read-only"),
    ],
)
def test_a_kernel_that_contradicts_its_type_rule_is_an_error(jit, kernel, message):
    op, x = primitive(kernel), np.zeros(20)
    with pytest.raises(pir.Error, match=f"(?s)test_custom_ops.py.*my.primitive.*{message}"):
        jit(lambda x: op(x) * 2)(x)
    assert not x.any()


def test_a_kernel_may_return_its_operand_or_an_array_that_it_keeps(jit):
    same = primitive(lambda x: x)

    def f(x):
        y = x + 1
        return same(y), y.at[0].set(9)

    assert_array_equal(jit(f)(np.zeros(20))[0], np.ones(20))
    kept = np.zeros(20)
    into_kept = primitive(lambda x: np.add(x, 1, out=kept))
    assert_array_equal(jit(lambda x: into_kept(x) - into_kept(x * 2))(np.ones(20)), -np.ones(20))


@pytest.mark.parametrize(
    ("name", "rules", "message"),
    [
        ("pd_op.add", lambda x: x, "one of pir's own ops"),
        ("plain", lambda x: x, "not an op name"),
        ("my.op", type("Plain", (), {}), "subclass of pir.OpDef"),
        ("my.op", type("Empty", (pir.OpDef,), {}), "needs the method `infer`"),
        ("my.op", type("Empty", (pir.Elementwise,), {}), "needs the method `scalar`"),
    ],
)
def test_faulty_declarations_are_named(name, rules, message):
    with pytest.raises(pir.Error, match=message):
        pir.define_op(name)(rules)


def test_a_registered_kernel_is_checked_too():
    op = primitive(lambda x: x)
    pir.register_kernel(op, dtypes=["float32"])(lambda xp, x: x[:1])
    with pytest.raises(pir.Error, match="does not return what `infer` promises"):
        pir.jit(lambda x: op(x))(np.zeros(3, "float32"))


def test_out_stands_for_all_results_in_a_vjp(jit):
    @pir.define_op("my.sin_cos")
    class SinCos(pir.OpDef):
        result_names = ("sin", "cos")

        def infer(self, x):
            return x, x

        def kernel(self, xp, x):
            return xp.sin(x), xp.cos(x)

        def vjp(self, grad, out):
            return grad[0] * out.cos - grad[1] * out.sin

    f = lambda x: SinCos(x).sin + 2 * SinCos(x).cos
    assert_allclose(jit(pir.grad(f))(0.3), np.cos(0.3) - 2 * np.sin(0.3))
    pir.check_grads(f, (0.3,), order=2, modes=("forward", "reverse"))


def test_a_vjp_that_names_an_unknown_value_is_an_error():
    with pytest.raises(pir.Error, match="takes `result`, which is no operand or result"):

        @pir.define_op("my.misspelt")
        class Misspelt(pir.OpDef):
            def infer(self, x):
                return x

            def vjp(self, grad, result):
                return grad * result

        pir.grad(Misspelt)(1.0)


@pytest.mark.parametrize("is_operand", [False, True])
def test_a_gradient_by_what_a_region_captures_is_an_error(is_operand):
    @pir.define_op("my.scope")
    class Scope(pir.OpDef):
        region_count = 1

        def infer(self, x):
            return x

        def vjp(self, grad):
            return grad

    def f(w):
        x = w if is_operand else pir.ones(())
        op = Scope.create([x], [x.type], {}, [Block()])
        with pir.Builder(op.blocks[0]):
            cf.yield_.create([w * w], (), {})
        return pir.Value.of(op.results[0])

    with pytest.raises(pir.Error, match="that the region of this op captures"):
        pir.trace(pir.grad(f), 2.0)
