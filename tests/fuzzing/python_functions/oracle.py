"""Runs a function in plain Python and under `jit`, and compares all that can be observed."""

import io
import itertools
import linecache
import re
import sys
import traceback
from contextlib import contextmanager, redirect_stdout
from copy import deepcopy
from typing import NamedTuple

import numpy as np

import pir
from pir.core.diagnostics.errors import OutOfRangeError
from tests.fuzzing.python_functions.generator import Author, checks_gradient, draw_inputs

_MAX_LINES = 1500  # that one call may execute
_MAX_MAGNITUDE = 1e3  # of a variable, so that rounding stays below the absolute tolerance
_PARAMETERS = "x", "y", "A", "k", "s", "n", "m"
_DIFFERENTIABLE = 0, 1, 2, 4
_file_numbers = itertools.count()


class Verdict(NamedTuple):
    outcome: str  # "agree", "refused" or "disagree"
    kind: str = ""  # what failures are grouped by, and what shrinking preserves
    details: str = ""


class Mismatch(Exception):
    """Its arguments are the kind and the details of a disagreement."""


class Run(NamedTuple):
    result: object
    error: Exception | None
    arguments: tuple
    printed: str


@contextmanager
def loaded(source):
    """A new module's globals. `inspect` and tracebacks find its source while this is open."""
    name = f"fuzzed_{next(_file_numbers)}.py"
    linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
    try:
        exec(compile(source, name, "exec"), namespace := {"__name__": name[:-3]})
        yield namespace
    finally:
        linecache.cache.pop(name, None)


def call(function, arguments):
    """Call `function` on copies of `arguments`."""
    arguments, result, error = deepcopy(arguments), None, None
    with redirect_stdout(io.StringIO()) as stdout:
        try:
            result = function(*arguments)
        except Exception as raised:
            error = raised
    return Run(result, error, arguments, stdout.getvalue())


def _magnitude(value):
    if isinstance(value, int | float | np.number):
        return abs(value)
    if isinstance(value, np.ndarray):
        return abs(value).max(initial=0)
    if type(value).__name__ == "State":
        value = vars(value)
    parts = value.values() if isinstance(value, dict) else value
    return max(map(_magnitude, parts), default=0) if isinstance(value, dict | list | tuple) else 0


def _is_deliberate(error):
    """Whether the function's own `raise`, `assert` or unbound variable caused `error`."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    is_own = frame.filename.startswith("fuzzed_") and frame.line.startswith(("raise", "assert"))
    is_raised = is_own and type(error) in (ValueError, RuntimeError, AssertionError)
    return is_raised or isinstance(error, UnboundLocalError)


def is_valid(source, seed):
    """Whether plain Python runs `f` briefly, with small values and no accidental exception."""

    def watch(frame, event, argument):
        if not frame.f_code.co_filename.startswith("fuzzed_"):
            return None
        if next(lines) > _MAX_LINES or _magnitude(dict(frame.f_locals)) > _MAX_MAGNITUDE:
            raise OverflowError
        return watch

    previous = sys.gettrace()
    try:
        with loaded(source) as module, np.errstate(all="raise"):
            for arguments in draw_inputs(seed):
                lines = itertools.count()
                sys.settrace(watch)
                error = call(module["f"], arguments).error
                if error and not _is_deliberate(error):
                    return False
    except (SyntaxError, NameError, KeyError):  # shrinking deleted too much
        return False
    finally:
        sys.settrace(previous)
    return True


def draw(seed):
    """The source of a valid module that defines `f`."""
    sources = (Author(seed, attempt).module() for attempt in range(100))
    return next(source for source in sources if is_valid(source, seed))


def _compare(kind, name, actual, expected):
    if type(expected) is str and type(actual) is str and actual == expected:
        return
    is_numeric = all(np.asarray(x).dtype.kind in "iuf" for x in (actual, expected))
    fits = is_numeric and np.shape(actual) == np.shape(expected)
    if not (fits and np.allclose(actual, expected, rtol=1e-9, atol=1e-9)):
        raise Mismatch(kind, f"{name} is {actual!r}, not {expected!r}")


def _compare_runs(actual, expected):
    """Raises a `Mismatch`, or the exception that only `jit` raised."""
    if isinstance(expected.error, UnboundLocalError):  # the wording is Python's own
        same_error = isinstance(actual.error, UnboundLocalError)
    else:
        same_error = len({(type(run.error), str(run.error)) for run in (actual, expected)}) == 1
    if not same_error:
        if actual.error and expected.error:
            actual.error.add_note(f"Python raises {expected.error!r}")
        raise actual.error or Mismatch("an exception is lost", repr(expected.error))
    if actual.printed != expected.printed:
        raise Mismatch("the output differs", f"{actual.printed!r}, not {expected.printed!r}")
    if expected.error:
        return
    if type(actual.result) is not tuple or len(actual.result) != len(expected.result):
        raise Mismatch("a result differs", f"{actual.result!r}, not {expected.result!r}")
    for position, pair in enumerate(zip(actual.result, expected.result)):
        _compare("a result differs", f"result {position}", *pair)
    for name, *pair in zip(_PARAMETERS, actual.arguments, expected.arguments):
        _compare("an argument differs", name, *pair)


def slope_of(loss, arguments, position, direction):
    """The central difference, or None near a jump, a kink or an exception."""

    def at(step):
        moved = list(arguments)
        moved[position] = moved[position] + step * direction
        run = call(loss, moved)
        return np.nan if run.error else run.result

    centre, steps = at(0), (1e-5, -1e-5, 1e-6, -1e-6)
    slopes = [(at(step) - centre) / step for step in steps]
    coarse, fine = np.mean(slopes[:2]), np.mean(slopes[2:])
    is_smooth = np.allclose(slopes, fine, rtol=1e-3, atol=1e-3)
    return fine if is_smooth and np.isclose(coarse, fine, rtol=1e-6, atol=1e-6) else None


def _check_gradient(f, arguments, seed, differentiate):
    """Compare the gradient of a weighted sum with the slope along one direction per argument."""
    rng, plain = np.random.default_rng(seed), call(f, arguments)
    floats = [i for i, x in enumerate(plain.result or ()) if np.asarray(x).dtype.kind == "f"]
    weights = [(i, rng.uniform(0.5, 1.5, np.shape(plain.result[i]))) for i in floats]
    if not weights:
        return

    def loss(x, y, A, k, s, n, m):
        results = f(x, y, A, k, s, n, m)
        return sum([np.sum(results[i] * weight) for i, weight in weights])

    run = call(differentiate(loss), arguments)
    if run.error:
        raise run.error
    for position, gradient in zip(_DIFFERENTIABLE, run.result, strict=True):
        name, given = _PARAMETERS[position], arguments[position]
        _compare("grad writes an argument", name, run.arguments[position], given)
        direction = rng.uniform(-1, 1, np.shape(given))
        if (slope := slope_of(loss, arguments, position, direction)) is None:
            continue
        fits = np.shape(gradient) == np.shape(given)
        if not (fits and np.isclose(np.sum(gradient * direction), slope, rtol=1e-5, atol=1e-5)):
            details = f"{gradient!r} for {name}, whose slope along {direction!r} is {slope}"
            raise Mismatch("a gradient differs", details)


def _verdict_on(error, arguments):
    context = f"when called with {dict(zip(_PARAMETERS, arguments))}"
    if isinstance(error, Mismatch):
        return Verdict("disagree", error.args[0], f"{error.args[1]}\n{context}")
    details = "".join(traceback.format_exception(error, limit=-6)) + context
    # A valid function indexes nothing out of range, so to say that it does is a wrong answer.
    if isinstance(error, pir.Error) and not isinstance(error, OutOfRangeError):
        return Verdict("refused", re.sub(r"`[^`]*`|\d+", "_", error.message), details)
    place = traceback.extract_tb(error.__traceback__)[-1].name
    return Verdict("disagree", f"{type(error).__name__} in {place}", details)


def judge(source, seed, jit=pir.jit, grad=pir.grad):
    """The verdict on a valid source. `seed` decides the inputs and the checks."""
    native, inputs = seed % 10 == 0, draw_inputs(seed)
    with loaded(source) as plain, loaded(source) as captured:
        arrays = [name for name, value in plain.items() if isinstance(value, np.ndarray)]
        records = [name for name in ("CALLS", "LOG") if name in plain]  # shrinking may drop them
        jitted = jit(captured["f"], native=native)
        try:
            for arguments in inputs:
                expected = call(plain["f"], arguments)
                _compare_runs(call(jitted, arguments), expected)
                for name in arrays:
                    if expected.error:  # `jit` need not make the writes that came before it
                        captured[name][...] = plain[name]
                    _compare("a global differs", name, captured[name], plain[name])
                for name in records:
                    if expected.error:
                        captured[name] = deepcopy(plain[name])
                    _compare("a global counter or list differs", name, captured[name], plain[name])
            if checks_gradient(seed):
                differentiate = lambda loss: jit(grad(loss, _DIFFERENTIABLE), native=native)
                _check_gradient(captured["f"], arguments := inputs[0], seed, differentiate)
        except Exception as error:
            return _verdict_on(error, arguments)
    return Verdict("agree")
