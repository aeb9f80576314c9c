"""Running on a CUDA place from tests that expect NumPy's arrays."""

import sys
from functools import partial

import numpy as np

import pir
from pir.frontend.trees import tree_map

#: `.get()` also shows that every result was on the device.
fetched = partial(tree_map, lambda x: x.get())


class Core:
    def __init__(self, core):
        self.core, self.kernel_program = core, core.kernel_program

    def run(self, feed=None):
        return fetched(self.core.run(feed))


def compiled(program, place):
    return Core(pir.compile(program, place))


def plainly(program, place):
    """Not optimised, and by way of its text."""
    return Core(pir.InterpreterCore(pir.parse(str(pir.pd_op_to_kernel(program, place)))))


def jit(function, place, **options):
    jitted = pir.jit(function, place=place, **options)
    return lambda *args, **kwargs: fetched(jitted(*args, **kwargs))


def counted(machine, function, *args, place=pir.CUDAPlace(0)):  # noqa: B008
    """What a second call asks of the machine, with its arrays already on the device."""
    cupy, jitted = sys.modules["cupy"], pir.jit(function, place=place)
    given = [cupy.asarray(x) if isinstance(x, np.ndarray) else x for x in args]
    jitted(*given)
    machine.counts.clear()
    found, counts = jitted(*given), machine.counts.copy()
    np.testing.assert_allclose(fetched(found), pir.jit(function, native=False)(*args), 1e-12)
    return counts


def slope(function):
    return pir.grad(lambda x, *rest: pir.sum(function(x, *rest) ** 2))


def assert_same_on_both(function, *args, place, rtol=0):
    """NaNs, infinities and the signs of zeros included."""
    found, expected = jit(function, place)(*args), pir.jit(function, native=False)(*args)
    np.testing.assert_allclose(found, expected, rtol, strict=True)
    np.testing.assert_array_equal(np.signbit(found)[found == 0], np.signbit(expected)[found == 0])
