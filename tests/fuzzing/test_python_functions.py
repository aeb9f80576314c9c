"""A quick run of the fuzzer of Python functions, and proof that its checks can fail."""

import contextlib
import inspect
import io
import re
from copy import deepcopy
from functools import cache

import numpy as np
import pytest

import pir
from tests.fuzzing.python_functions.oracle import draw, is_valid, judge, loaded
from tests.fuzzing.python_functions.shrinking import shrink

SEEDS = range(60)
source_of = cache(draw)


def test_jit_does_what_random_functions_do():
    verdicts = {seed: judge(source_of(seed), seed) for seed in SEEDS}
    having = lambda outcome: {seed: x.kind for seed, x in verdicts.items() if x.outcome == outcome}
    assert having("disagree") == {}
    assert len(having("refused")) < 0.1 * len(SEEDS), having("refused")


def identity(f, native):
    return f


def numerical_grad(loss, argnums):
    def partial(arguments, position, index):
        def at(step):
            moved = list(deepcopy(arguments))
            moved[position] = np.array(moved[position])
            moved[position][index] += step
            moved[position] = moved[position][()]
            return loss(*moved)

        return (at(1e-6) - at(-1e-6)) / 2e-6

    def gradient(arguments, position):
        shape = np.shape(arguments[position])
        return np.reshape([partial(arguments, position, i) for i in np.ndindex(shape)], shape)

    return lambda *arguments: [gradient(arguments, position) for position in argnums]


def test_python_agrees_with_itself():
    assert {judge(source_of(x), x, identity, numerical_grad).outcome for x in SEEDS} == {"agree"}


def rewriting(pattern, replacement):
    """A `jit` that runs a wrongly edited copy of the source."""

    def jit(f, native):
        if f.__name__ != "f":
            return f
        with loaded(re.sub(pattern, replacement, "".join(inspect.findsource(f)[0]))) as module:
            module.update({name: x for name, x in f.__globals__.items() if name.isupper()})
            return module["f"]

    return jit


def without_write_back(f, native):
    return lambda *arguments: f(*deepcopy(arguments))


def silenced(f, native):
    def run(*arguments):
        with contextlib.redirect_stdout(io.StringIO()):
            return f(*arguments)

    return run


def refusing(f, native):
    def run(*arguments):
        raise pir.Error("cannot capture `x`")

    return run


@pytest.mark.parametrize(
    ("stand_in", "failure"),
    [
        (rewriting(r" (\w+) \+= (.*)", r" \1 = \1 + (\2)"), ("disagree", "an argument differs")),
        (rewriting(r"\[::-1\]", "[::-1].copy()"), ("disagree", "a result differs")),
        (rewriting("continue", "break"), ("disagree", "a result differs")),
        (rewriting(r"(raise|assert) .*", "pass"), ("disagree", "an exception is lost")),
        (rewriting(r"(WEIGHTS|TABLE)(?! =)", r"\1.copy()"), ("disagree", "a global differs")),
        (rewriting(r"total = 0.0", "total = 0 / 0"), ("disagree", "ZeroDivisionError in f")),
        (without_write_back, ("disagree", "an argument differs")),
        (silenced, ("disagree", "the output differs")),
        (refusing, ("refused", "cannot capture _")),
    ],
)
def test_a_wrong_jit_is_found(stand_in, failure):
    assert failure in (judge(source_of(x), x, stand_in)[:2] for x in range(1, 400, 2))


def test_a_wrong_gradient_is_found():
    skewed = lambda loss, argnums: numerical_grad(lambda *xs: 1.001 * loss(*xs), argnums)
    assert judge(source_of(0), 0, identity, skewed).kind == "a gradient differs"


def test_shrinking_keeps_only_what_fails():
    fails = lambda x: is_valid(x, 1) and judge(x, 1, without_write_back).outcome == "disagree"
    assert fails(source_of(1))
    assert len(shrink(source_of(1), fails).splitlines()) <= 5
