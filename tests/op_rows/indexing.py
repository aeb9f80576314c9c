import numpy as np
from numpy import s_

import pir
from op_rows import LARGE, SMALL, Case, Row, indices

CUBE = (3, 5, 7)


def read(x, *operands, key):
    return x[key(*operands)]


def put(x, value, *operands, key):
    x = x.copy()
    x[key(*operands)] = value
    return x


def add(x, value, *operands, key):
    x = x.copy()
    np.add.at(x, key(*operands), value)
    return x


UPDATES = [
    Case((), (), key=lambda: ...),
    Case(SMALL, (3,), indices((0,), 2), key=lambda i: i),
    Case(SMALL, (), indices((), 3), key=lambda i: s_[:, i]),
    Case((4,), (9,), indices((9,), 4), key=lambda i: i),
    Case(LARGE, (6,), key=lambda: s_[::-2, 1::3]),
    Case(CUBE, (4, 1), indices((4,), 3), indices((), 7), key=lambda i, j: s_[i, :, j]),
    Case(LARGE, (7, 19), indices((7,), 5), key=lambda i: i),
]

ROWS = [
    Row(
        "slice",
        read,
        [
            Case((), key=lambda: None),
            Case(SMALL, key=lambda: s_[2:, ::-1]),
            Case(SMALL, key=lambda: s_[-1, 1]),
            Case(CUBE, key=lambda: s_[1, ..., None, 5:0:-2]),
            Case(LARGE, key=lambda: s_[1:, ::-1]),
        ],
        call=read,
    ),
    Row(
        "index",
        read,
        [
            Case(SMALL, indices((0,), 2), key=lambda i: i),
            Case(SMALL, indices((), 3), key=lambda i: s_[:, i]),
            Case((4,), indices(LARGE, 4), key=lambda i: i),
            Case(CUBE, indices((4, 1), 3), indices((2,), 7), key=lambda i, j: s_[i, :, j]),
            Case(CUBE, indices((4,), 5), key=lambda i: s_[:, i, 2]),
            Case(LARGE, indices((), 5), key=lambda i: i),
            Case(LARGE, indices((7,), 5), key=lambda i: i),
        ],
        call=read,
    ),
    Row("index_put", put, UPDATES, call=lambda x, v, *i, key: pir.at(x)[key(*i)].set(v)),
    Row("index_add", add, UPDATES, call=lambda x, v, *i, key: pir.at(x)[key(*i)].add(v)),
]
