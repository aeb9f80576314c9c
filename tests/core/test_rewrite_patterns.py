"""The pattern language, and the fusions that are written in it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pir
from pir.core.definition import OpDef
from pir.dialects import builtin, pd_op
from pir.patterns import Decline, PatternSet, Rest, Splat, Var, op, rewrite
from tests.support.program_building import build, computing_ops, random_feed, transformed

X, Y = Var("x"), Var("y")


def after(patterns, function, *shapes, **options):
    patterns = patterns if isinstance(patterns, list) else [patterns]
    return computing_ops(transformed(build(function, *shapes, **options), PatternSet(*patterns)))


def explained(pattern, function, *shapes):
    program = build(function, *shapes)
    text = str(program)
    fetch = next(x for x in program.walk() if x.name == "pd_op.fetch")
    reason = pattern.explain(fetch.operands[0].owner)
    assert str(program) == text
    return reason


@rewrite(op.log(op.exp(X)))
def log_exp(x):
    return x


def test_a_chain_is_replaced_and_its_intermediate_removed():
    assert after(log_exp, lambda x: pir.sin(pir.log(pir.exp(x))), [3]) == ["sin"]
    assert "log_exp matches pd_op.log" in explained(log_exp, lambda x: pir.log(pir.exp(x)), [3])


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: pir.sin(x), "its root is pd_op.log"),
        (lambda x: pir.log(x * x), "expected pd_op.exp, but found <pd_op.multiply"),
        (lambda x: (pir.log(e := pir.exp(x)), e), "pd_op.exp is fetched"),
        (lambda x: (pir.log(e := pir.exp(x)), -e), "has another user: pd_op.negative at"),
    ],
)
def test_a_declined_match_is_explained(function, reason):
    assert reason in explained(log_exp, function, [3])
    assert after(log_exp, function, [3]) == computing_ops(build(function, [3]))


def test_a_shared_intermediate_may_have_other_users():
    shared = rewrite(op.log(op.exp(X).shared()))(lambda x: x)
    assert after(shared, lambda x: (pir.log(e := pir.exp(x)), e), [3]) == ["exp"]


def test_patterns_work_inside_regions_but_pull_nothing_into_them():
    def looped(x, outside):
        e = pir.exp(x) if outside else None
        step = lambda i, y: (y + pir.log(e if outside else pir.exp(y)),)
        return pir.fori_loop(0, 3, step, (x,))

    assert "log" not in after(log_exp, lambda x: looped(x, False), [3])
    assert "log" in after(log_exp, lambda x: looped(x, True), [3])


def test_a_dag_needs_the_same_value_on_both_paths():
    total = X + Y

    @rewrite(op.sin(total) * op.cos(total))
    def double_angle(x, y):
        return pir.sin(2 * (x + y)) / 2

    same = lambda x, y: pir.sin(t := x + y) * pir.cos(t)
    assert after(double_angle, same, [3], [3]) == ["add", "multiply", "sin", "divide"]
    assert "cos" in after(double_angle, lambda x, y: pir.sin(x + y) * pir.cos(x + y), [3], [3])
    square = rewrite(X * X)(lambda x: x**2)
    assert after(square, lambda x, y: (x * x, x * y), [3], [3]) == ["pow", "multiply"]


class SinCos(OpDef):
    result_names = ("sin", "cos")

    def infer(self, x):
        return x, x

    def kernel(self, xp, x):
        return xp.sin(x), xp.cos(x)


sincos = SinCos("test.sincos")


@rewrite(op.sin(X), op.cos(X))
def join_sin_and_cos(x):
    return sincos(x)


def test_a_pattern_can_have_several_outputs():
    used_early = lambda x: (pir.exp(pir.cos(x)), pir.sin(x))
    assert after(join_sin_and_cos, used_early, [3]) == ["sincos", "exp"]
    unrelated = lambda x, y: (pir.sin(x), pir.cos(y))
    assert after(join_sin_and_cos, unrelated, [3], [3]) == ["sin", "cos"]


def test_outputs_that_depend_on_each_other_are_declined():
    @rewrite(op.sin(X), X + Y)
    def both(x, y):
        return pir.cos(np.pi / 2 - x), y - -x

    assert "sin" not in after(both, lambda x, y: (pir.sin(x), x + y), [3], [3])
    tangled = lambda x: (s := pir.sin(x), x + pir.exp(s))
    assert "is needed before" in explained(both, tangled, [3])


def test_a_replacement_cannot_read_what_comes_after_a_user_of_an_output():
    @rewrite(op.sin(X), op.cos(op.exp(X).named("e")))
    def shifted(x, e):
        return 2 * pir.sin(x / 2) * pir.cos(x / 2), pir.sin(np.pi / 2 - e)

    early = lambda x: (s := pir.sin(x), -s, pir.cos(pir.exp(x)))
    assert "needed before the input from pd_op.exp" in explained(shifted, early, [3])
    assert "shifted matches" in explained(shifted, lambda x: (pir.sin(x), pir.cos(pir.exp(x))), [3])
    swapped = rewrite(op.sin(X), X + Y)(lambda x, y: (x, y))
    assert "input from pd_op.sin" in explained(swapped, lambda x: (s := pir.sin(x), x + s), [3])


@pytest.mark.parametrize(
    ("term", "function", "dtype", "matches"),
    [
        (X * 0.1, lambda x: x * 0.1, "float32", True),
        (X * 0.1, lambda x: x * np.float32(0.1), "float32", True),
        (X * 0.1, lambda x: x * float(np.float32(0.1)), "float64", False),
        (1 - X, lambda x: 1 - x, "int32", True),
        (1 - X, lambda x: x - 1, "int32", False),
        (X * 2.5, lambda x: x * 2, "int32", False),
        (X + -0.0, lambda x: x + -0.0, "float64", True),
        (X + -0.0, lambda x: x + 0.0, "float64", False),
        (op.where(X > 0, X, 0), lambda x: pir.where(x > 0, x, 0), "float64", True),
        (op.where(X > 0, X, 0), lambda x: pir.where(x >= 0, x, 0), "float64", False),
        (op.softmax(X, axis=0), lambda x: pd_op.softmax(x, 0), "float64", True),
        (op.softmax(X, axis=0), lambda x: pd_op.softmax(x, (0, 1)), "float64", False),
        (op.transpose(X, perm={(1, 0), (0, 2, 1)}), lambda x: x.T, "float64", True),
        (op.transpose(X, perm={(0, 2, 1)}), lambda x: x.T, "float64", False),
    ],
)
def test_numbers_and_attributes_match_as_they_are_written(term, function, dtype, matches):
    result = build(function, [3, 3], dtype=dtype).fetches["out0"]
    assert ("> matches" in rewrite(term)(lambda x: x).explain(result)) == matches


def test_the_root_may_have_alternatives_and_the_function_any_parameters():
    @rewrite(abs(-X) | -abs(abs(X)).named("twice"))
    def one_abs(*, x, twice, unrelated=pir.abs):
        return unrelated(x) if twice is None else -unrelated(x)

    assert after(one_abs, lambda x: (abs(-x), -abs(abs(x))), [3]) == ["abs", "abs", "negative"]
    both = explained(PatternSet(one_abs, log_exp), pir.sin, [3]).splitlines()
    assert [line.rpartition(" is ")[2] for line in both] == [
        "pd_op.abs or pd_op.negative",
        "pd_op.log",
    ]


def test_a_later_result_is_matched_by_position():
    cosine = rewrite(-op(sincos)(X)[1])(lambda x: -pir.cos(x))
    assert after(cosine, lambda x: -sincos(x).cos, [3]) == ["cos", "negative"]
    assert after(cosine, lambda x: -sincos(x).sin, [3]) == ["sincos", "negative"]


def test_alternatives_constants_and_operand_order():
    @rewrite((op.abs(X).named("size") | op.exp(X)) * Splat("factor").where(lambda c: c == 2))
    def doubled(x, size):
        value = pir.exp(x) if size is None else abs(x)
        return value + value

    found = after(doubled, lambda x: (abs(x) * 2, pir.exp(x) * 2, abs(x) * 3, 2 * abs(x)), [3])
    assert [name for name in found if name in ("add", "multiply")] == ["add"] * 2 + ["multiply"] * 2
    anyhow = rewrite((X * Splat()).either_order())(lambda x: x + x)
    assert after(anyhow, lambda x: (2 * x, x * 2), [3]) == ["add", "add"]


def test_a_list_operand_is_matched_by_its_items():
    @rewrite(op.add_n(-X, Rest("others")))
    def subtract_first(x, others):
        return pd_op.add_n(others) - x

    listed = lambda x, y: pd_op.add_n(builtin.combine([-x, y, y]))
    assert after(subtract_first, listed, [3], [3]) == ["add_n", "subtract"]


def test_attribute_ranges_and_versions(monkeypatch):
    @rewrite(op.sum(-X, axis=range(2), keepdims=False).versions(1))
    def negate_last(root, x):
        return -pd_op.sum(x, **root.attrs)

    shape = [2, 2, 2]
    assert after(negate_last, lambda x: (-x).sum((0, 1)), shape) == ["sum", "negative"]
    assert "axis in range(0, 2)" in explained(negate_last, lambda x: (-x).sum((0, 2)), shape)
    assert "keepdims = False" in explained(negate_last, lambda x: (-x).sum(0, keepdims=True), shape)
    monkeypatch.setattr(type(pd_op.sum), "version", 2)
    assert "version 2, not in [1]" in explained(negate_last, lambda x: (-x).sum(0), shape)


def test_the_replacement_can_decline_and_must_keep_the_type():
    @rewrite(op.exp(X))
    def picky(x):
        total = x.sum()
        return Decline("too long") if x.size > 3 else total

    assert "too long" in explained(picky, pir.exp, [4])
    assert "replacement has types [tensor<f64>]" in explained(picky, pir.exp, [3])
    assert after(picky, pir.exp, [3]) == ["exp"]


def test_overlaps_go_to_the_earlier_root_then_to_the_larger_pattern():
    pair = rewrite(op.abs(op.abs(X)))(lambda x: pir.maximum(x, -x))
    assert after(pair, lambda x: abs(abs(abs(x))), [3]) == ["negative", "maximum", "abs"]
    small = rewrite(op.log(X))(lambda x: None if x.op.name != "pd_op.exp" else pir.log(x * 1))
    assert after([small, log_exp], lambda x: pir.log(pir.exp(x)), [3]) == []


def test_a_match_is_found_once_another_rewrite_frees_its_intermediate():
    drop = rewrite(op.exp(X).shared() * Splat())(lambda x: pir.exp(x + np.log(2)))
    function = lambda x: (pir.log(e := pir.exp(x)), e * 2)
    assert after([log_exp, drop], function, [3]) == ["add", "exp"]


@pytest.mark.parametrize("body", [lambda x, y: y + x, lambda x, y: (x + y) + (x + x) * 0])
def test_a_rewrite_that_never_converges_is_stopped_and_named(body):
    def restless(x, y):
        return body(x, y)

    program = build(lambda x, y: x + y, [3], [3])
    text = str(program)
    with pytest.raises(pir.Error, match="does not converge: restless"):
        pir.PassManager([PatternSet(rewrite(X + Y)(restless))]).run(program)
    assert str(program) == text


def test_a_rewrite_that_only_takes_long_can_be_allowed_more():
    def chain(x):
        for _ in range(4):
            x = pir.tanh(-x)
        return x

    sink = rewrite(op.tanh(-X))(lambda x: -pir.tanh(x))
    transformed(build(chain, [3]), (sink, {"most_rewrites": 10}))
    with pytest.raises(pir.Error, match="after 9 rewrites"):
        transformed(build(chain, [3]), (sink, {"most_rewrites": 9}))


def test_a_set_of_patterns_can_be_registered_again():
    for patterns in (PatternSet(join_sin_and_cos), log_exp):
        assert pir.register_pass(patterns, "tidy") is patterns
    program = build(lambda x: pir.log(pir.exp(x)), [3])
    assert pir.PassManager("tidy").run(program)[0].changes == 1


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: op.exq(X), "did you mean pd_op.exp"),
        (lambda: op.sum(X, axes=0), "no attribute axes"),
        (lambda: X * "y", "'y' is not a term"),
        (lambda: op.sum(X, 0), r"takes \(x\), not 2 operands"),
        (lambda: rewrite((-X | abs(X)).named("y"))(lambda y: y), "name and test each side"),
        (lambda: after(rewrite((-X).named("y"))(lambda y: y * 1), lambda x: -x, []), "it replaces"),
        (lambda: rewrite(X)(lambda x: x), "outputs must be ops"),
        (lambda: rewrite(-X)(lambda z: z), "takes z, which nothing binds"),
        (lambda: PatternSet(len), "not a pattern"),
        (lambda: after(rewrite(-X)(lambda x: 1 / 0), lambda x: -x, []), "ZeroDivisionError"),
        (lambda: after(rewrite(-X)(lambda x: 3), lambda x: -x, []), "it returned 3"),
    ],
)
def test_mistakes_in_patterns_are_named(mistake, message):
    with pytest.raises(pir.Error, match=message):
        mistake()


def channels_first(x, y, shape=(-1, 2, 3, 8), perm=(0, 3, 1, 2)):
    return (x + y).reshape(shape).transpose(perm)


@pytest.mark.parametrize(
    ("function", "is_fused"),
    [
        (channels_first, True),
        (lambda x, y: channels_first(x, y, (3, 1, 3, 16)), True),
        (lambda x, y: channels_first(x, y, (3, 3, 4, 4)), False),
        (lambda x, y: channels_first(x, y, (3, -1, 3, 8)), False),
        (lambda x, y: channels_first(x, y, (3, 2, -1, 8)), False),
        (lambda x, y: channels_first(x, y, (3, 2, 3, -1)), False),
        (lambda x, y: channels_first(x, y, (-1, 8), (1, 0)), False),
        (lambda x, y: channels_first(x, y, perm=(0, 3, 2, 1)), False),
        (lambda x, y: channels_first(x, builtin.parameter("w", np.ones(8))), False),
        (lambda x, y: channels_first(builtin.parameter("w", np.ones(8)), y), False),
        (lambda x, y: ((r := (x + y).reshape(-1, 2, 3, 8)).transpose(0, 3, 1, 2), r), False),
    ],
)
def test_when_add_reshape_and_transpose_fuse(function, is_fused):
    program = transformed(build(function, [-1, 6, 8], [-1, 6, 8]), "elementwiseadd_transpose")
    assert (computing_ops(program) == ["fuse_eleadd_transpose"]) == is_fused
    assert ("transpose" in computing_ops(program)) != is_fused


def test_the_fused_op_carries_its_attributes_and_a_gradient(run):
    program = transformed(build(channels_first, [-1, 6, 8], [8]), "elementwiseadd_transpose")
    (fused,) = (x for x in program.walk() if x.definition is pd_op.fuse_eleadd_transpose)
    assert fused.attrs == {"axis": -1, "output_shape": (-1, 2, 3, 8)}
    with pir.Builder(program.block):
        out, y = pir.Value.of(fused.results[0]), pir.Value.of(fused.operands[1])
        pd_op.fetch(pir.append_backward(out * out)[y], "slope")
    feed = random_feed(program)
    assert_allclose(run(program, feed)["slope"], 2 * (feed["x0"] + feed["x1"]).sum((0, 1)))


@pytest.mark.parametrize(
    ("function", "bias", "is_fused"),
    [
        (lambda x, w, b: pir.tanh(x @ w + b), [4], True),
        (lambda x, w, b: pd_op.sigmoid(b + x @ w), [4], True),
        (lambda x, w, b: pd_op.relu(x @ w + b), [4], True),
        (lambda x, w, b: pd_op.silu(x @ w + b), [4], True),
        (lambda x, w, b: pd_op.gelu(x @ w + b), [4], True),
        (lambda x, w, b: pd_op.gelu(x @ w + b, approximate=True), [4], False),
        (lambda x, w, b: pir.sin(x @ w + b), [4], False),
        (lambda x, w, b: pir.tanh(x @ w + b), [2, 1, 4], False),
        (lambda x, w, b: (pir.tanh(z := x @ w + b), z), [4], False),
    ],
)
def test_when_matmul_bias_and_activation_fuse(function, bias, is_fused):
    program = transformed(build(function, [-1, 5], [5, 4], bias), "matmul_bias_activation")
    assert (computing_ops(program) == ["fused_gemm_epilogue"]) == is_fused


def test_native_code_expands_fused_ops():
    program = build(lambda x, w, b: pir.tanh(x @ w + b), [2, 5], [5, 4], [4])
    plain = str(pir.compile(program).kernel_program())
    transformed(program, "matmul_bias_activation")
    assert str(pir.compile(program).kernel_program()) == plain
