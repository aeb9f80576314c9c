import numpy as np

from tests.support.op_rows import FLOATS, Case, Row

ACTIVATIONS = {"tanh": np.tanh, "sigmoid": lambda x: 1 / (1 + np.exp(-x))}

ROWS = [
    Row(
        "fuse_eleadd_transpose",
        lambda x, y, output_shape: (x + y).reshape(output_shape).transpose(0, 3, 1, 2),
        [
            Case((1, 2, 2), (2,), output_shape=(1, 1, 2, 2)),
            Case((2, 6, 8), (2, 6, 8), output_shape=(-1, 2, 3, 8)),
        ],
    ),
    Row(
        "fused_gemm_epilogue",
        lambda x, y, bias, activation: ACTIVATIONS[activation](x @ y + bias),
        [
            Case((3,), (3, 2), (2,), activation="sigmoid"),
            Case((2, 4, 2), (2, 19), (19,), activation="tanh"),
        ],
        FLOATS,
        dynamic=False,
    ),
]
