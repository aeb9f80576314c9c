import numpy as np

from op_rows import Case, Row

ROWS = [
    Row(
        "matmul",
        np.matmul,
        [
            Case((3,), (3,)),
            Case((2, 0), (0, 3)),
            Case((0, 2), (2, 3)),
            Case((2, 3), (3, 2)),
            Case((19,), (2, 19, 5)),
            Case((2, 5, 19), (19,)),
            Case((2, 1, 3, 4), (3, 4, 5)),
            Case((7, 5), (5, 19)),
        ],
    ),
]
