import numpy as np

from op_rows import ALL, SHAPES, Case, Row
from pir.dialects import pd_op

ROWS = [
    Row("full", lambda x: np.full(x.shape, 1, x.dtype), [*map(Case, SHAPES)], call=pd_op.ones_like),
    Row(
        "assign_value",
        lambda values: values,
        [Case(values=np.arange(n).astype(dtype)) for n in (0, 3, 19) for dtype in ALL],
        ("bool",),
    ),
    Row("positions", lambda x: np.arange(x.size).reshape(x.shape), [*map(Case, SHAPES)], ("bool",)),
]
