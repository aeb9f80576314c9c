"""Comparing derivatives with finite differences."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pir.core.building.builder import state
from pir.core.building.operands import as_array
from pir.core.diagnostics.errors import Error
from pir.core.ir.types import Array
from pir.core.support.dlpack import on_host
from pir.frontend.capture.arguments import is_numeric
from pir.frontend.capture.callables import Function, require_callable
from pir.frontend.capture.tracing import as_value, as_weak_as, users
from pir.frontend.jit import jit
from pir.frontend.transformations.linearisation import jvp, vjp
from pir.frontend.trees import flatten, tree_map
from pir.lowering.places import CPUPlace


class WrongDerivativeError(Error, AssertionError):
    """A derivative disagrees with finite differences."""


def check_grads(
    function: Function,
    args: Sequence[Any],
    order: int = 1,
    modes: Sequence[str] = ("reverse",),
    *,
    native: bool = True,
    step: float | None = None,
    tolerance: float | None = None,
) -> None:
    """Raise unless the derivatives of `function` at `args`, up to `order`, match differences.

    Each float array in `args` is moved along a random direction of its own. `modes` may hold
    "reverse" and "forward". The defaults of `step` and of the relative `tolerance` follow from
    the least precise dtype, so float64 gives by far the sharper check. Where that step is too
    long for elements near zero, they get one in proportion to their size.
    """
    require_callable(function, "check_grads")
    if not isinstance(args, tuple | list):
        raise Error("check_grads takes the arguments as a tuple", hint="for one, write (x,)")
    if order < 1 or not modes or not set(modes) <= {"reverse", "forward"}:
        raise Error('check_grads needs an order from 1 up, and modes from "reverse" and "forward"')
    leaves, structure = flatten(tree_map(on_host, args))
    floats = {
        k: as_array(x)
        for k, x in enumerate(leaves)
        if is_numeric(x) and as_array(x).dtype.kind in "fc"
    }
    if not floats:
        raise Error("no argument is a float, so there is no derivative to check")
    argnums = [k for k, arg in enumerate(args) for _ in flatten(arg)[0]]

    def of_floats(*arrays: Any) -> list[Any]:
        given = {k: as_weak_as(x.copy(), leaves[k]) for k, x in zip(floats, arrays)}
        returned, _ = flatten(users(function, is_inline=True)(*structure.build_with(leaves, given)))
        results = [x for x in (as_value(y, "a result") for y in returned) if x.type.is_inexact]
        if not results:
            raise Error("no result is a float, so there is no derivative to check")
        return results

    checker = _Checker(list(floats.values()), [argnums[k] for k in floats], native, step, tolerance)
    checker.check(of_floats, order, modes, ())


@dataclass
class _Checker:
    arrays: list[Array]
    #: For each array, the position of the argument that holds it.
    argnums: list[int]
    native: bool
    step: float | None
    tolerance: float | None
    random: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))

    def jit(self, f: Function) -> Any:
        """For the CPU. Arrays that `f` closes over become constants, also those on a GPU."""

        def without_capture(*args: Any, **kwargs: Any) -> Any:
            state.as_input = None
            return f(*args, **kwargs)

        return jit(without_capture, self.native, CPUPlace())

    def noise(self, arrays: Sequence[Array]) -> list[Array]:
        def like(x: Array) -> Array:
            real, imag = self.random.standard_normal((2, *x.shape))
            return np.asarray(real + 1j * imag if x.dtype.kind == "c" else real, x.dtype)

        return list(map(like, arrays))

    def check(self, f: Function, order: int, modes: Sequence[str], before: tuple[str, ...]) -> None:
        compiled = self.jit(f)
        outputs = compiled(*self.arrays)
        weights, directions = self.noise(outputs), self.noise(self.arrays)
        epsilon = max(float(np.finfo(x.dtype).eps) for x in (*self.arrays, *outputs))
        step, tolerance = self.step or epsilon ** (1 / 3), self.tolerance or epsilon ** (1 / 3)

        def reverse(*arrays: Any) -> list[Any]:
            return list(vjp(f, *arrays)[1](weights))

        def forward(*arrays: Any, tangents: Sequence[Any] = directions) -> Any:
            return jvp(f, arrays, tangents)[1]

        grads = self.jit(reverse)(*self.arrays) if "reverse" in modes else ()
        tangent_of = self.jit(forward)

        def disagreement(k: int, direction: Array, ulps: int = 10) -> Error | None:
            ahead, behind = (
                compiled(*self.arrays[:k], np.asarray(moved), *self.arrays[k + 1 :])
                for moved in (self.arrays[k] + step * direction, self.arrays[k] - step * direction)
            )
            with np.errstate(all="ignore"):
                slopes = [(_in_double(a) - b) / (2 * step) for a, b in zip(ahead, behind)]
            expected, scale = _dot(slopes, weights), np.sqrt(_dot(slopes, slopes))
            rounding = ulps * epsilon * np.sqrt(_dot(ahead, ahead)) / step
            for mode in modes:
                if mode == "reverse":
                    found = _dot([grads[k]], [direction])
                else:
                    only = [direction if j == k else 0 * x for j, x in enumerate(directions)]
                    found = _dot(tangent_of(*self.arrays, tangents=only), weights)
                if not abs(found - expected) <= tolerance * scale + rounding < np.inf:
                    return WrongDerivativeError(
                        f"the derivative by argument {self.argnums[k]} is wrong in "
                        f"{' over '.join((mode, *before))} mode",
                        f"along a random direction it is {found:.9g}",
                        f"finite differences give       {expected:.9g}",
                        hint="a kink or a jump near the arguments also looks like this",
                    )
            return None

        for k, (array, direction) in enumerate(zip(self.arrays, directions)):
            size = max(1.0, float(np.abs(array).mean()) if array.size else 1.0)
            error = disagreement(k, np.asarray(direction * size))
            is_tiny = (array != 0) & (np.abs(array) < 10 * step**0.5 * size)
            if error and is_tiny.any():
                # The step may be too long for tiny elements, so retry those with a relative one.
                # That gets no allowance for rounding, which would let anything pass.
                error = disagreement(k, np.where(is_tiny, 0, direction * size))
                error = error or disagreement(k, np.where(is_tiny, direction * array, 0), ulps=0)
            if error:
                raise error
        for mode in modes if order > 1 else ():
            self.check(reverse if mode == "reverse" else forward, order - 1, modes, (mode, *before))


def _dot(xs: Sequence[Array], ys: Sequence[Array]) -> float:
    return float(sum(np.vdot(_in_double(x), _in_double(y)).real for x, y in zip(xs, ys)))


def _in_double(x: Array) -> Array:
    return x.astype(np.promote_types(x.dtype, float))
