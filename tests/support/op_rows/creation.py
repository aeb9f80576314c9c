import numpy as np

from pir.dialects import pd_op
from tests.support.op_rows import ALL, SHAPES, Case, Drawn, Row

ROWS = [
    Row("full", lambda x: np.full(x.shape, 1, x.dtype), [*map(Case, SHAPES)], call=pd_op.ones_like),
    Row(
        "assign_value",
        lambda values: values,
        [Case(values=np.arange(n).astype(dtype)) for n in (0, 3, 19) for dtype in ALL],
        ("bool",),
    ),
    Row(
        "scratch",
        lambda x: x,
        [*map(Case, SHAPES)],
        call=lambda x: pd_op.index_put(pd_op.scratch(shape=x.shape, dtype=x.dtype), ..., x),
        dynamic=False,
    ),
    Row("iota", np.arange, [Case(np.array(n)) for n in (-1, 0, 19)], ("int64",), native=False),
    Row(
        "arange",
        lambda bounds: np.arange(*bounds),
        [Case(bounds=b) for b in ([3], [5, 2], [19, -5, -2], [0.5, 3, 0.25], [0, 1, 0.1])],
        ("int64",),
        call=lambda bounds: pd_op.arange(*bounds),
    ),
    Row(
        "arange",
        np.arange,
        [Case(Drawn((), -3, 0), Drawn((), 9, 19), Drawn((), 1, 2))],
        ("float64", "int64"),
        native=False,
    ),
    Row("positions", lambda x: np.arange(x.size).reshape(x.shape), [*map(Case, SHAPES)], ("bool",)),
]
