"""An op that implements an interface needs no rule in any pass."""

import numpy as np
from numpy.testing import assert_allclose
from xdsl.ir import Block

import pir
from pir.core.ir.interfaces import IfLike, LoopLike
from pir.dialects import cf


class Unchecked(cf.RegionOp):
    def verify(self, op):
        pass

    def check_yield(self, op, values):
        pass


class Repeat(Unchecked):
    region_count, interface = 1, LoopLike


class Either(Unchecked):
    region_count, interface = 2, IfLike


repeat, either = Repeat("test.repeat"), Either("test.either")


def halved(x):
    """Halves `x` until it is below 1, and then takes a square or a sine."""
    loop = repeat.create([x >= 1, x], [x.type], {}, [body := Block(arg_types=[x.type])])
    with pir.Builder(body):
        half = pir.Value.of(body.args[0]) / 2
        cf.yield_([half >= 1, half])
    y = pir.Value.of(loop.results[0])
    branch = either.create([y > 0.7], [y.type], {}, [Block(), Block()])
    for block, side in zip(branch.blocks, (pir.square, pir.sin)):
        with pir.Builder(block):
            cf.yield_([side(y)])
    return pir.Value.of(branch.results[0])


def test_a_custom_loop_and_branch_have_derivatives_vmap_and_code(jit):
    x, slopes = np.array([3.0, 5.0]), [2 * 0.75 / 4, np.cos(0.625) / 8]
    assert_allclose(jit(pir.vmap(halved))(x), [0.75**2, np.sin(0.625)])
    assert_allclose(jit(pir.vmap(pir.grad(halved)))(x), slopes)
    assert_allclose(jit(lambda x: pir.jvp(halved, (x,), (1.0,))[1])(3.0), slopes[0])
