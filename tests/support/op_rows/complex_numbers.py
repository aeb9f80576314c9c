import numpy as np

from tests.support.op_rows import COMPLEX, FLOATS, Case, Row, binary, unary


def transform(name):
    """NumPy's function, with the attributes of the op."""

    def reference(x, axis, norm, inverse=False, size=None):
        shape = size and [*(x.shape[k] for k in axis[:-1]), size]
        return getattr(np.fft, "i" * inverse + name)(x, shape, axis, norm)

    return reference


def as_pairs(z):
    return np.stack([z.real, z.imag], -1)


ROWS = [
    unary("real", np.real, COMPLEX),
    unary("imag", np.imag, COMPLEX),
    unary("conj", np.conj, (*COMPLEX, "float32")),
    binary("complex", lambda x, y: x + 1j * y, FLOATS[:2]),
    unary("as_real", as_pairs, COMPLEX),
    Row("as_complex", lambda x: x[..., 0] + 1j * x[..., 1], [Case((2,)), Case((5, 2))], FLOATS[:2]),
    Row(
        "fft_c2c",
        transform("fftn"),
        [
            Case((5,), axis=(0,), norm="backward", inverse=False),
            Case((2, 3, 4), axis=(2, 0), norm="ortho", inverse=True),
        ],
        COMPLEX,
    ),
    Row(
        "fft_r2c",
        transform("rfftn"),
        [Case((5,), axis=(0,), norm="forward"), Case((4, 2, 3), axis=(2, 0), norm="backward")],
        FLOATS[:2],
        dynamic=False,
    ),
    Row(
        "fft_c2r",
        transform("irfftn"),
        [
            Case((3,), axis=(0,), norm="backward", size=5),
            Case((3, 2, 3), axis=(2, 0), norm="ortho", size=4),
        ],
        COMPLEX,
        dynamic=False,
    ),
]
