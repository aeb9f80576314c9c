import numpy as np

from pir.dialects import pd_op
from tests.support.op_rows import FEW, LARGE, SMALL, Case, Row, indices

MODES = ("edge", "reflect", "symmetric", "wrap")


def with_value(pad):
    return lambda x, value, pad_width: pad(x, pad_width, constant_values=value)


ROWS = [
    Row(
        "take",
        np.take,
        [Case(SMALL, indices((), 6)), Case(LARGE, indices(SMALL, 19), axis=1)],
        FEW,
    ),
    Row(
        "take_along_axis",
        np.take_along_axis,
        [
            Case(SMALL, indices((2, 0), 3), axis=1),
            Case((1, 3), indices(SMALL, 3), axis=-1),
            Case(LARGE, indices((7, 19), 5), axis=0),
        ],
        FEW,
    ),
    Row("flip", np.flip, [Case(()), Case(SMALL), Case(LARGE, axis=-1)], FEW),
    Row("tril", np.tril, [Case(SMALL), Case((2, 5, 19), k=2)], ("float64", "bool")),
    Row("triu", np.triu, [Case(SMALL), Case(LARGE, k=-1)], FEW),
    Row(
        "tile",
        lambda x, repetitions: np.tile(x, repetitions),
        [
            Case((), repetitions=3),
            Case(SMALL, repetitions=(0, 2)),
            Case(LARGE, repetitions=(2, 1, 2)),
        ],
        FEW,
    ),
    Row(
        "pad",
        with_value(np.pad),
        [
            Case((0,), (), pad_width=1),
            Case((2,), (), pad_width=(0, 3)),
            Case(LARGE, (), pad_width=((1, 0), (2, 3))),
        ],
        call=with_value(pd_op.pad),
    ),
    Row(
        "pad_by_copying",
        np.pad,
        [
            Case(shape, pad_width=width, mode=mode)
            for shape, width in (((1, 3), (2, 7)), (LARGE, ((0, 0), (1, 2))))
            for mode in MODES
        ],
        FEW,
        call=pd_op.pad,
    ),
]
