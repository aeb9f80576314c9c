import numpy as np

from tests.support.op_rows import LARGE, SMALL, Case, Row

ROWS = [
    Row(
        "roll",
        np.roll,
        [
            Case((0, 3), shift=1, axis=0),
            Case(SMALL, shift=-4, axis=1),
            Case((70,), shift=33, axis=0),
            Case(LARGE, shift=2, axis=0),
            Case(LARGE, shift=-1, axis=-1),
        ],
    )
]
