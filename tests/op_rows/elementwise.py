import numpy as np

from op_rows import FLOATS, INTEGERS, LARGE, NUMBERS, SHAPES, Case, Drawn, Row, binary, unary
from pir.dialects import pd_op

POSITIVE = (0.5, 3)
BITS = (*INTEGERS, "bool")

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
    unary("sqrt", np.sqrt, domain=POSITIVE),
    unary("exp", np.exp),
    unary("log", np.log, domain=POSITIVE),
    unary("sin", np.sin),
    unary("cos", np.cos),
    unary("tanh", np.tanh),
    unary("sigmoid", lambda x: 1 / (1 + np.exp(-x)), FLOATS),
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
    unary("assign", np.copy),
    unary("stop_gradient", np.copy, differentiable=False),
]
