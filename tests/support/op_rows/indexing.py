import numpy as np
from numpy import s_

import pir
from tests.support.op_rows import FEW, LARGE, SMALL, Case, Drawn, Row, indices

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


def integer(low, high):
    return Drawn((), low, high, "int32")


def mask(shape):
    return Drawn(shape, dtype="bool")


def set_at(x, value, *operands, key):
    return pir.at(x)[key(*operands)].set(value)


def add_at(x, value, *operands, key):
    return pir.at(x)[key(*operands)].add(value)


# These have static shapes, so they stay native.
MASKED_UPDATES = [
    Case(SMALL, (), mask(SMALL), key=lambda m: m),
    Case(CUBE, (7,), mask((5,)), key=lambda m: s_[:, m]),
    Case(LARGE, (), mask((19,)), key=lambda m: s_[..., m]),
]
UPDATES = [
    Case((5,), (2,), integer(-5, -3), key=lambda i: s_[i : i + 2]),
    Case(LARGE, (5, 1), integer(0, 1), key=lambda i: s_[:, i * 9 : (i + 1) * 9]),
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
            Case((5,), integer(3, 5), key=lambda i: s_[i - 3 : i]),
            Case(LARGE, integer(0, 1), key=lambda i: s_[1:, i * 9 : i * 9 + 9 : 2]),
            Case(CUBE, integer(0, 1), indices((2,), 7), key=lambda i, j: s_[1, i : 2 + i, j]),
            Case(SMALL, indices((), 3), key=lambda i: s_[:, i]),
            Case((4,), indices(LARGE, 4), key=lambda i: i),
            Case(CUBE, indices((4, 1), 3), indices((2,), 7), key=lambda i, j: s_[i, :, j]),
            Case(CUBE, indices((4,), 5), key=lambda i: s_[:, i, 2]),
            Case(LARGE, indices((), 5), key=lambda i: i),
            Case(LARGE, indices((7,), 5), key=lambda i: i),
        ],
        call=read,
    ),
    Row("index_put", put, UPDATES, call=set_at),
    Row("index_add", add, UPDATES, call=add_at),
    Row("masked_set", put, MASKED_UPDATES, ("float64", "bool"), call=set_at),
    Row("masked_add", add, MASKED_UPDATES, FEW, call=add_at),
    Row("nonzero", np.argwhere, [Case((0, 3)), Case((3,)), Case(LARGE)], native=False),
    Row(
        "dynamic_read",
        read,
        [
            Case(SMALL, mask(SMALL), key=lambda m: m),
            Case(SMALL, key=lambda: s_[:, [True, False, True]]),
            Case(CUBE, mask((5, 7)), key=lambda m: s_[None, 1, m]),
            Case(LARGE, integer(0, 4), integer(5, 30), key=lambda i, j: s_[i:, i:j]),
        ],
        FEW,
        call=read,
        native=False,
    ),
    Row(
        "dynamic_write",
        put,
        [
            Case((3,), (2,), np.array([True, False, True]), key=lambda m: m),
            Case(LARGE, (), mask((5,)), integer(0, 30), key=lambda m, j: s_[m, :j]),
        ],
        FEW,
        call=set_at,
        native=False,
    ),
]
