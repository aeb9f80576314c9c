import numpy as np
from scipy import special

from tests.support.op_rows import FLOATS, LARGE, SMALL, Case, Drawn, Row


def in_float64(reference):
    return lambda x, *rest, **options: reference(x.astype(float), *rest, **options).astype(x.dtype)


def layer_norm(x, scale=1, bias=0, axis=-1, epsilon=1e-5):
    spread = np.sqrt(x.var(axis, keepdims=True) + epsilon)
    return (x - x.mean(axis, keepdims=True)) / spread * scale + bias


def cross_entropy(logits, labels, axis=-1):
    logs = special.log_softmax(logits, axis)
    if labels.dtype.kind == "f":
        return -(labels * logs).sum(axis)
    return -np.take_along_axis(logs, np.expand_dims(labels, axis), axis).squeeze(axis)


def labels(shape, classes):
    return Drawn(shape, 0, classes - 1, "int32")


LINES = [Case((0, 3), axis=1), Case(SMALL, axis=None), Case(LARGE, axis=0), Case(LARGE, axis=-1)]

ROWS = [
    Row("softmax", in_float64(special.softmax), LINES, FLOATS),
    Row("log_softmax", in_float64(special.log_softmax), LINES, FLOATS),
    Row(
        "logsumexp",
        in_float64(special.logsumexp),
        [*LINES[1:], Case(LARGE, axis=1, keepdims=True)],
        FLOATS,
    ),
    Row(
        "layer_norm",
        in_float64(layer_norm),
        [Case((0, 3)), Case(SMALL, axis=(0, 1), epsilon=0.1), Case(LARGE, (19,), (19,))],
        FLOATS,
    ),
    Row(
        "cross_entropy",
        in_float64(cross_entropy),
        [
            Case((3,), labels((), 3)),
            Case(SMALL, Drawn(SMALL, 0, 1)),
            Case(LARGE, labels((19,), 5), axis=0),
            Case(LARGE, labels((5,), 19)),
        ],
        FLOATS,
    ),
    Row(
        "check_label",
        lambda label, classes: label.astype("int64"),
        [Case(labels(shape, 3), np.array(3)) for shape in ((), LARGE)],
        ("int64",),
    ),
    Row(
        "fc",
        lambda x, weight, bias=0: special.expit(x @ weight + bias),
        [Case(SMALL, (3, 2)), Case(LARGE, (19, 3), (3,))],
        FLOATS[:2],
    ),
]
