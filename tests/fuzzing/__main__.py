"""A long run: `python -m tests.fuzzing FIRST COUNT`. Each failure is shrunk and printed."""

import argparse
import gc
import multiprocessing
import signal
import sys
import traceback
import warnings
from collections import Counter

import scipy.special  # noqa: F401  # like the warm-up, it saves each child the time

from tests.fuzzing.oracle import judge
from tests.fuzzing.program_generator import Author
from tests.fuzzing.recipes import Recipe, Step, draw, shrink

_MAX_SECONDS = 120  # of processor time, for one program
# Warm up, so that no child has to load LLVM or compile the runtime.
_WARM_UP = Recipe(0, (300, 300), "float64", (Step("smooth", 1), Step("solved", 2)), 1)


def _report(recipe, pipe):
    signal.setitimer(signal.ITIMER_PROF, _MAX_SECONDS)
    try:
        pipe.send((None, judge(recipe, "--only-dynamic" in sys.argv)))
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        kind = f"{type(error).__name__} in {frame.name} {' '.join(getattr(error, '__notes__', ()))}"
        pipe.send((kind, "".join(traceback.format_exception(error, limit=-5))))


def trial(recipe):
    """The kind of failure and its details, or None and what `judge` gave. A crash is a failure."""
    ours, theirs = multiprocessing.Pipe()
    child = multiprocessing.get_context("fork").Process(target=_report, args=(recipe, theirs))
    child.start()
    theirs.close()
    try:
        return ours.recv()
    except EOFError:
        child.join()
        return signal.Signals(-child.exitcode).name, ""
    finally:
        child.join()


def explain(recipe, kind):
    small = shrink(recipe, lambda smaller: trial(smaller)[0] == kind)
    print(small, trial(small)[1], sep="\n")
    if "run" in kind or kind.startswith("SIG"):
        print(repr(Author(small._replace(derivatives=0)).program))


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzzing", description=__doc__)
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("count", type=int)
    parser.add_argument("--no-shrinking", action="store_true")
    parser.add_argument("--only-dynamic", action="store_true", help="skip code for static sizes")
    options, tally = parser.parse_args(), Counter()
    warnings.simplefilter("error")
    judge(_WARM_UP)
    gc.disable()  # a child is short-lived, and collecting would copy all that it shares
    for seed in range(options.first, options.first + options.count):
        kind, details = trial(recipe := draw(seed))
        tally.update(["programs", *(["failed"] if kind else (f"with blunt {x}" for x in details))])
        if kind:
            print(f"seed {seed}: {kind}", flush=True)
            print(details) if options.no_shrinking else explain(recipe, kind)
        if tally["programs"] % 100 == 0 or tally["programs"] == options.count:
            print(", ".join(f"{count} {what}" for what, count in tally.items()), flush=True)
    sys.exit(bool(tally["failed"]))


main()
