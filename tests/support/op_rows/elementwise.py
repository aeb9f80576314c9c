import numpy as np
from scipy import special

from pir.dialects import pd_op
from tests.support.op_rows import (
    FLOATS,
    INTEGERS,
    LARGE,
    NUMBERS,
    SHAPES,
    Case,
    Drawn,
    Row,
    binary,
    unary,
)

POSITIVE = (0.5, 3)
BITS = (*INTEGERS, "bool")
FEW = (*FLOATS, "int16")  # other integers are cast just as this one is


def formula(op, reference, domain=(-3, 3), **options):
    """The row of a function of floats, with its defaults and then with `options`."""

    def rounded_once(x, **options):
        return reference(x.astype(np.promote_types(x.dtype, float)), **options).astype(
            np.exp(x).dtype
        )

    cases = [Case(Drawn(s, *domain)) for s in SHAPES] + [Case(Drawn(LARGE, *domain), **options)]
    return Row(op, rounded_once, cases, FEW)


def gelu(x, approximate=False):
    if approximate:
        return x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))
    return x * special.ndtr(x)


def softplus(x, beta=1, threshold=np.inf):
    return np.where(beta * x > threshold, x, np.logaddexp(0, beta * x) / beta)


def leaky_relu(x, negative_slope=0.01):
    return np.maximum(x, negative_slope * x)


def hardsigmoid(x, slope=1 / 6, offset=0.5):
    return np.clip(slope * x + offset, 0, 1)


def scaled(x, scale, bias, bias_after_scale):
    return x * scale + bias if bias_after_scale else (x + bias) * scale


ROWS = [
    binary("add", np.add),
    binary("subtract", np.subtract, NUMBERS),
    binary("multiply", np.multiply),
    binary("absorbing_multiply", np.multiply, FLOATS),
    binary("divide", np.divide, right=POSITIVE),
    binary("floor_divide", np.floor_divide),
    binary("remainder", np.remainder),
    binary("pow", np.power, NUMBERS, left=POSITIVE, right=(0, 3)),
    binary("maximum", np.maximum),
    binary("minimum", np.minimum),
    unary("negative", np.negative, NUMBERS),
    unary("abs", np.abs),
    unary("sign", np.sign, NUMBERS),
    Row(
        "add_n",
        lambda x, y, z: x + y + z,
        [Case(s, s, s) for s in SHAPES],
        call=lambda *xs: pd_op.add_n(xs),
    ),
    binary("less_than", np.less),
    binary("less_equal", np.less_equal),
    binary("greater_than", np.greater),
    binary("greater_equal", np.greater_equal),
    binary("equal", np.equal),
    binary("not_equal", np.not_equal),
    binary("bitwise_and", np.bitwise_and, BITS),
    binary("bitwise_or", np.bitwise_or, BITS),
    binary("bitwise_xor", np.bitwise_xor, BITS),
    unary("bitwise_not", np.invert, BITS),
    Row("where", np.where, [Case(Drawn(s, dtype="bool"), s, s[1:]) for s in SHAPES]),
    binary("bitwise_left_shift", np.left_shift, BITS, (-99, 99), (-3, 70)),
    binary("bitwise_right_shift", np.right_shift, BITS, (-99, 99), (-3, 70)),
    *(binary(op, getattr(np, op)) for op in ("logical_and", "logical_or", "logical_xor")),
    *(unary(op, getattr(np, op)) for op in ("logical_not", "isnan", "isinf", "isfinite")),
    *(unary(op, getattr(np, op)) for op in ("floor", "ceil", "trunc", "rint", "signbit", "square")),
    *(unary(op, getattr(np, op), NUMBERS) for op in ("round", "positive")),
    unary("reciprocal", np.reciprocal, domain=POSITIVE),
    binary("fmod", np.fmod),
    *(binary(op, getattr(np, op), FEW) for op in ("copysign", "nextafter", "hypot", "atan2")),
    binary("logaddexp", np.logaddexp, FEW),
    Row("clip", np.clip, [Case(s, s[1:], Drawn((), 1, 2)) for s in SHAPES]),
    *(unary(op, getattr(np, op)) for op in ("exp", "sin", "cos", "tanh")),
    *(unary(op, getattr(np, op), FEW) for op in ("exp2", "expm1", "sinh", "cosh", "asinh", "atan")),
    *(unary(op, getattr(np, op), FEW, (-0.9, 0.9)) for op in ("tan", "asin", "acos", "atanh")),
    *(unary(op, getattr(np, op), FEW, POSITIVE) for op in ("sqrt", "log", "log2", "log10")),
    *(unary(op, getattr(np, op), FEW, (1.1, 5)) for op in ("log1p", "acosh")),
    formula("rsqrt", lambda x: x**-0.5, domain=POSITIVE),
    formula("erf", special.erf),
    formula("erfc", special.erfc),
    formula("sigmoid", special.expit),
    formula("sigmoid_slope", lambda x: special.expit(x) * special.expit(-x)),
    formula("silu", lambda x: x * special.expit(x)),
    formula("swish", lambda x: x * special.expit(x)),
    formula("gelu", gelu, approximate=True),
    formula("elu", lambda x, alpha=1: np.where(x > 0, x, alpha * np.expm1(x)), alpha=0.3),
    formula("softplus", softplus, beta=2, threshold=1),
    formula("leaky_relu", leaky_relu, negative_slope=0.2),
    formula("hardsigmoid", hardsigmoid, (-5, 5), slope=0.2, offset=0.4),
    formula("hardswish", lambda x: x * hardsigmoid(x), (-5, 5)),
    unary("relu", lambda x: np.maximum(x, 0), NUMBERS),
    unary("relu6", lambda x: np.clip(x, 0, 6), NUMBERS, (-3, 9)),
    Row(
        "scale",
        scaled,
        [Case(s, scale=2, bias=3, bias_after_scale=k % 2 == 0) for k, s in enumerate(SHAPES)],
        NUMBERS,
    ),
    Row(
        "lerp",
        lambda x, y, weight: x + (y - x) * weight,
        [Case(s, s[1:], s) for s in SHAPES],
        FLOATS,
    ),
    Row(
        "cast",
        lambda x, dtype: x.astype(dtype),
        [Case((2, 3), dtype=dtype) for dtype in ("bool", "int32")] + [Case(LARGE, dtype="float64")],
    ),
    Row(
        "narrow",
        lambda x, dtype: x.astype(dtype),
        [Case(s, dtype="int8") for s in SHAPES],
        ("int64",),
    ),
    Row(
        "exact",
        lambda x, estimate: x,
        [Case(s, Drawn(s, dtype="float64")) for s in SHAPES],
        ("int64",),
    ),
    Row(
        "check_count",
        lambda count: count,
        [*map(Case, SHAPES)],
        ("int64",),
        call=lambda count: pd_op.check_count(count, count < 9, problem="too many"),
    ),
    Row(
        "check_index",
        lambda index: np.arange(40)[index],
        [*map(Case, SHAPES)],
        ("int64",),
        call=lambda index: pd_op.check_index(index, 40),
    ),
    unary("assign", np.copy),
    unary("stop_gradient", np.copy, differentiable=False),
]
