"""A long run on all cores: `python -m tests.fuzzing.python_functions FIRST COUNT`."""

import argparse
import gc
import multiprocessing
import signal
import sys
import warnings
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor

from tests.fuzzing.python_functions.oracle import Verdict, draw, is_valid, judge
from tests.fuzzing.python_functions.shrinking import shrink

_MAX_SECONDS = 60  # for one function
_MAX_SHRUNK = 5  # disagreements
_FORK = multiprocessing.get_context("fork")
# Warm up, so that no child has to load LLVM or compile the runtime.
_WARM_UP = "def f(x, y, A, k, s, n, m):\n    return (A @ x * s,)\n"


def _report(source, seed, pipe):
    signal.alarm(_MAX_SECONDS)
    pipe.send(judge(source, seed))


def trial(source, seed):
    """`judge` in a child process, so that a crash or an endless loop is a disagreement too."""
    ours, theirs = multiprocessing.Pipe()
    child = _FORK.Process(target=_report, args=(source, seed, theirs))
    child.start()
    theirs.close()
    try:
        return ours.recv()
    except EOFError:
        child.join()
        code = child.exitcode
        return Verdict("disagree", signal.Signals(-code).name if code < 0 else f"exit code {code}")
    finally:
        child.join()


def run(seed):
    return trial(draw(seed), seed)[:2]


def explain(seed, failure):
    source = draw(seed)
    if failure[1] != "SIGALRM":  # each step would take the whole time limit
        source = shrink(source, lambda x: is_valid(x, seed) and trial(x, seed)[:2] == failure)
    return f"\nseed {seed}: {': '.join(failure)}\n\n{source}\n{trial(source, seed).details}"


def main():
    parser = argparse.ArgumentParser("python -m tests.fuzzing.python_functions", None, __doc__)
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("count", type=int)
    parser.add_argument("--refusals", action="store_true", help="shrink one of each refusal too")
    parser.add_argument("--jobs", type=int, help="how many functions to try at a time")
    options, tally, failures = parser.parse_args(), Counter(), defaultdict(list)
    seeds = range(options.first, options.first + options.count)
    warnings.simplefilter("error")
    judge(_WARM_UP, 0)
    gc.freeze()  # collecting would copy all that a child shares
    with ProcessPoolExecutor(options.jobs, mp_context=_FORK) as pool:
        for seed, (outcome, kind) in zip(seeds, pool.map(run, seeds, chunksize=4)):
            tally[outcome] += 1
            if outcome != "agree":
                failures[outcome, kind].append(seed)
            if outcome == "disagree":
                print(f"seed {seed}: {kind}", flush=True)
            if tally.total() % 500 == 0 or seed == seeds[-1]:
                print(*(f"{tally[x]} {x}" for x in ("agree", "refused", "disagree")), sep=", ")
                sys.stdout.flush()
        for failure, found in sorted(failures.items(), key=lambda x: (x[0][0], -len(x[1]))):
            print(f"{len(found):6} {': '.join(failure)} (seed {found[0]})", flush=True)
        # The first seed of each kind of disagreement, then the second of each, and so on.
        ranked = [(i, seed, x) for x, found in failures.items() for i, seed in enumerate(found)]
        chosen = [(seed, x) for _, seed, x in sorted(ranked) if x[0] == "disagree"][:_MAX_SHRUNK]
        if options.refusals:
            chosen += [(found[0], x) for x, found in failures.items() if x[0] == "refused"]
        for future in [pool.submit(explain, *example) for example in chosen]:
            print(future.result(), flush=True)
    sys.exit(bool(tally["disagree"]))


main()
