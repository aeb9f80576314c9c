import numpy as np

from op_rows import LARGE, SMALL, Case, Row

NONEMPTY = [
    Case(()),
    Case((0, 3), axis=1),
    Case(SMALL, axis=0, keepdims=True),
    Case((3, 5, 7), axis=(0, -1)),
    Case((37, 19), axis=0),
    Case(LARGE, axis=-1),
]
CASES = [Case((0, 3), axis=0), Case(SMALL, axis=()), *NONEMPTY]


def widening(reference):
    """NumPy folds uint8 as uint64, which pir lacks, and rounds float16 at every step."""

    def fold(x, **options):
        if x.dtype == np.float16:
            return reference(x.astype("float32"), **options).astype("float16")
        return reference(x.astype("int64") if x.dtype == np.uint8 else x, **options)

    return fold


ROWS = [
    Row("sum", widening(np.sum), CASES),
    Row("mean", np.mean, NONEMPTY),
    Row("max", np.max, NONEMPTY),
    Row("min", np.min, NONEMPTY),
    Row("any", np.any, CASES),
    Row("all", np.all, CASES),
    Row("numel", np.size, [Case(()), Case((0, 3)), Case(LARGE, axis=1)], ("float64",)),
    Row(
        "reduce_as",
        lambda x, like: x.sum(0, x.dtype).reshape(like.shape),
        [Case((1,), ()), Case((0, 3), (3,)), Case(SMALL, (1, 3)), Case(LARGE, (19,))],
    ),
]
