"""Running a recipe in every way, and telling a bug from rounding."""

from contextlib import nullcontext
from functools import cached_property

import numpy as np

import pir
from pir.core.building.builder import derived_from
from pir.core.building.value import Value
from pir.core.operation import replace_uses
from pir.lowering.pipeline import lower
from pir.transforms.specialise import specialise
from tests.fuzzing.guard_pages import fenced
from tests.fuzzing.program_generator import Author
from tests.support.codegen_options import compiling_for, in_fragments_of, targets

_ULPS = 4  # that an op may be off by
_ACCUMULATING = {"sum", "prod", "matmul", "cumsum", "cumprod", "recurrence", "index_add"}
_SHAKEN_RUNS = 24
_ROUNDING = {"float64": 1e-12, "float32": 4e-6, "float16": 4e-3}


def judge(recipe, only_dynamic=False):
    """Raise on a mismatch. Returns the checks that were weakened to allow for rounding."""
    author = Author(recipe)
    program, feed = author.program, author.arrays
    for array in feed.values():
        array.flags.writeable = False
    twin = Author(recipe, plainly=True) if author.is_mapped else author
    reference = Reference(twin.program, twin.arrays)

    def check(way, core):
        try:
            return reference.check(_repeatable(core, feed))
        except Exception as error:
            error.add_note(f"when run {way}")
            raise

    target = targets()[recipe.seed // 3 % len(targets())]
    # A pop that comes before a push has the sizes that it was built with.
    stacks = (op for op in program.walk() if op.name == "cf.stack_create")
    has_stacks = any("mirrored" not in op.attrs for op in stacks)
    shapes = {} if has_stacks else some_sizes_dynamic(feed, recipe.seed)
    widened = lower(program, shapes, pir.CPUPlace(), True)
    with in_fragments_of(60) if recipe.seed % 5 == 0 else nullcontext():
        with compiling_for(target), fenced(at_end=recipe.seed % 3 > 0):
            check("as fenced native code for any sizes", pir.InterpreterCore(widened))
        if recipe.seed % 8 == 0:
            check("as native code for any sizes", pir.InterpreterCore(widened))
    if only_dynamic:
        return reference.blunted

    text = str(program)
    reparsed = pir.parse(text)
    assert str(reparsed) == text, "the text changes when it is parsed and printed"
    passes = ["simplify"] * (recipe.seed % 2) + ["pd_op_to_kernel", "inplace", "memory_optimize"]
    pir.PassManager(",".join(passes)).run(reparsed)
    check("reparsed, with memory reuse", pir.InterpreterCore(reparsed))
    check("on optimised array kernels", pir.compile(program, native=False))
    with in_fragments_of(60) if recipe.seed % 5 == 0 else nullcontext():
        check("as native code", pir.compile(program))
        with compiling_for(target), fenced(at_end=recipe.seed % 3 > 0):
            check("as fenced native code", pir.compile(program))
    if recipe.derivatives and not recipe.special:
        reference.check_slopes(twin.directions)
    return reference.blunted


def some_sizes_dynamic(feed, seed):
    """Shapes for the feeds, in which one size in two is dynamic, or all are."""
    rng, share = np.random.default_rng(seed), 0.5 if seed % 2 else 1
    return {k: tuple(-1 if rng.random() < share else n for n in x.shape) for k, x in feed.items()}


def outcome(core, feed):
    try:
        return core.run(feed)
    except IndexError:
        return {"raised IndexError": np.array(True)}
    except np.linalg.LinAlgError:
        return {"raised LinAlgError": np.array(True)}


def _repeatable(core, feed):
    """Neither the thread count nor overwriting earlier results may change a single bit."""
    try:
        pir.set_num_threads(3)
        first = outcome(core, feed)
        kept = {name: array.copy() for name, array in first.items()}
        for array in first.values():
            array[...] = 77
        pir.set_num_threads(1)
        for name, array in outcome(core, feed).items():
            assert np.array_equal(array, kept[name], equal_nan=True), f"{name} changes on a rerun"
    finally:
        pir.set_num_threads(None)
    return kept


def _distance(found, expected):
    """Infinite where only one is NaN, or where they are different infinities."""
    with np.errstate(all="ignore"):
        distance = abs(found.astype("float64") - expected)
    is_same = (found == expected) | ((found != found) & (expected != expected))
    return np.where(is_same, 0, np.nan_to_num(distance, nan=np.inf, posinf=np.inf) + 1e-300)


class Reference:
    """The program's plain lowering: an array kernel for each op, with nothing optimised."""

    def __init__(self, program, feed):
        self.program, self.feed, self.blunted = program, feed, set()
        self.core = pir.InterpreterCore(pir.pd_op_to_kernel(program))
        self.expected = outcome(self.core, feed)
        self.reach = {name: np.zeros(x.shape) for name, x in self.expected.items()}
        self.shakes = 0

    def check(self, found):
        assert found.keys() == self.expected.keys(), f"{list(found)} for {list(self.expected)}"
        for name, expected in self.expected.items():
            got = found[name]
            assert (got.shape, got.dtype) == (expected.shape, expected.dtype), f"{name}'s type"
            distance = _distance(got, expected) - _rounding(expected)
            while (wrong := distance > 8 * self.reach[name]).any() and self.shakes < _SHAKEN_RUNS:
                self._shake()
            far = 10 * _rounding(expected) + 1e-3
            # In a chaotic program, a few perturbed runs miss some sensitive elements.
            assert not wrong.any() or (self.reach[name] > far).mean() > 0.5, (
                f"{name} differs at {wrong.sum()} of {wrong.size} elements, from "
                f"{np.argwhere(wrong)[0]}: {got[wrong][:4]} for {expected[wrong][:4]}"
            )
            if (distance > far).any():
                self.blunted.add("values")

    def _shake(self):
        """See how far the results move when each op is a few ulp off, as any back end may be."""
        self.shakes += 1
        for name, x in outcome(self._shaken, self.feed).items():
            if name in self.reach:
                moved = _distance(x, self.expected[name])
                if x.dtype.kind != "f":  # an integer that moves at all may wrap round
                    moved = np.where(moved, np.inf, 0)
                self.reach[name] = np.maximum(self.reach[name], moved)

    @cached_property
    def _shaken(self):
        shapes = {name: x.shape for name, x in self.feed.items()}
        program = specialise(self.program, shapes, native=True)
        _Shake.noise = np.random.default_rng(0)
        for op in list(program.walk()):
            for x in map(Value.of, op.results):
                if isinstance(x.type, pir.TensorType) and x.type.is_float and op.operands:
                    with pir.Builder(op.parent) as builder, derived_from(op):
                        builder.set_insertion_point_after(op)
                        replace_uses(x.ssa, (shaken := _shake(x, ulps=_ulps(op))).ssa)
                        shaken.op.operands = [x.ssa]
        return pir.InterpreterCore(pir.pd_op_to_kernel(program))

    def check_slopes(self, directions):
        """Against finite differences, which need float64 throughout."""
        types = (kind for op in self.program.walk() for kind in op.result_types)
        if any(getattr(kind, "dtype", None) in ("float16", "float32") for kind in types):
            return
        for loss in (name for name in self.expected if name.startswith("loss")):
            self._check_slope(loss, self.expected[loss.replace("loss", "slope")], directions)

    def _check_slope(self, loss, slope, directions):
        def at(step):
            moved = {name: self.feed[name] + step * d for name, d in directions.items()}
            return outcome(self.core, self.feed | moved).get(loss, np.nan)

        here, estimates = self.expected[loss], []
        for step in (1e-6, 1e-7, 1e-5, 1e-8):
            ahead, behind = (at(step) - here) / step, (here - at(-step)) / step
            tolerance = 1e-5 * (1 + abs(slope)) + 1e-14 * abs(here) / step
            if abs((ahead + behind) / 2 - slope) <= tolerance:
                return
            estimates += [ahead, behind]
        # At a kink, at a jump or in chaos, the estimates disagree with each other too.
        typical, spread = np.median(estimates), np.ptp(estimates)
        is_settled = spread < 0.01 * (1 + abs(typical)) and not abs(typical - slope) < 4 * spread
        assert not is_settled, f"the slope of {loss} is {slope}; finite differences give {typical}"
        self.blunted.add("slopes")


def _rounding(expected):
    """The tolerance within which a difference is accepted without perturbed runs."""
    if expected.dtype.kind != "f":
        return 0
    sizes = np.nan_to_num(abs(expected.astype("float64")), posinf=0)
    return _ROUNDING[expected.dtype.name] * (sizes + sizes.sum() / max(sizes.size, 1))


def _ulps(op):
    """NumPy often sums sequentially, so its error grows with the number of terms."""
    if op.name.partition(".")[2] not in _ACCUMULATING:
        return _ULPS
    inputs, result = [x.type for x in op.inputs], op.results[0].type
    terms = max(max(x.size // max(result.size, 1), *x.shape, 1) for x in inputs)
    return _ULPS + min(terms / 16, 0.02 / float(np.finfo(result.dtype).eps))


class _Shake(pir.OpDef):
    has_effect = True

    def infer(self, x, *, ulps):
        return x

    def kernel(self, xp, x, *, ulps):
        # Equal elements round alike, so their errors need not cancel in a sum.
        noise = self.noise.uniform(-ulps, ulps, x.shape if self.noise.random() < 0.5 else ())
        return np.asarray(x + noise * np.nan_to_num(np.spacing(x), posinf=0) * (x != 0), x.dtype)


_shake = _Shake("fuzzing.shake")
