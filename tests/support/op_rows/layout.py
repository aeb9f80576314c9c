import numpy as np

from pir.dialects import pd_op
from tests.support.op_rows import LARGE, SHAPES, SMALL, Case, Row


def listed(function):
    """For a function that takes its operands as one list."""
    return lambda *xs, **options: function(xs, **options)


ROWS = [
    Row(
        "transpose",
        lambda x, perm=None: np.transpose(x, perm),
        [*map(Case, SHAPES), Case((2, 1, 3), perm=(1, -1, 0)), Case((3, 5, 7), perm=(2, 0, 1))],
    ),
    Row(
        "unsqueeze",
        np.expand_dims,
        [Case((), axis=0), Case(SMALL, axis=-1), Case(LARGE, axis=(0, 2))],
    ),
    Row(
        "squeeze",
        np.squeeze,
        [Case((1,), axis=0), Case((0, 1), axis=1), Case((1, 5, 1, 19), axis=(0, -2))],
    ),
    Row(
        "expand",
        np.broadcast_to,
        [
            Case((), shape=()),
            Case((1,), shape=(3, 0)),
            Case((2, 1), shape=SMALL),
            Case((5, 1), shape=(2, 5, 19)),
        ],
    ),
    Row(
        "reshape",
        lambda x, shape: x.T.reshape(shape),
        [
            Case((), shape=(1, 1)),
            Case((0, 3), shape=(0,)),
            Case(SMALL, shape=-1),
            Case((6, 7), shape=(2, -1, 7)),
        ],
        call=lambda x, shape: pd_op.reshape(x.T, shape),
    ),
    Row(
        "expand_as",
        lambda x, like: np.broadcast_to(x, like.shape),
        [Case((), ()), Case((3,), (0, 3)), Case((2, 1), SMALL), Case((19,), LARGE)],
    ),
    Row(
        "reshape_as",
        lambda x, like: x.reshape(like.shape),
        [Case((1,), ()), Case((0,), (0, 3)), Case((6,), SMALL), Case(LARGE, (19, 5))],
    ),
    Row(
        "check_sizes",
        lambda x, like, axis: x,
        [Case((0, 3), (0,), axis=0), Case(SMALL, (1, 3), axis=1), Case(LARGE, LARGE, axis=None)],
        call=lambda x, like, axis: pd_op.check_sizes(x, like, axis, "they differ"),
    ),
    Row(
        "concat",
        listed(np.concatenate),
        [
            Case((), (2,), axis=None),
            Case((0, 3), SMALL),
            Case(SMALL),
            Case(LARGE, (5, 1), (5, 3), axis=-1),
        ],
        call=listed(pd_op.concat),
    ),
    Row(
        "stack",
        listed(np.stack),
        [
            Case((), ()),
            Case((0, 3), (0, 3), axis=1),
            Case(SMALL, SMALL),
            Case(LARGE, LARGE, axis=-1),
        ],
        call=listed(pd_op.stack),
    ),
    Row(
        "split_as",
        lambda x, first, second: np.split(x, [first.shape[1]], 1),
        [Case(SMALL, (2, 0), SMALL), Case(LARGE, (5, 2), (5, 17))],
        call=lambda x, *likes: pd_op.split_as(x, likes, 1),
    ),
]
