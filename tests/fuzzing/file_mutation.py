"""Damages files at random. Each must give a `pir.Error`, or a program that prints and runs."""

import argparse
import json
import random
import re
import resource
import shutil
import signal
import sys
import tempfile
import traceback
import warnings
import zipfile
from collections import Counter
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import numpy as np

import pir
from pir.core.ir.registry import DEFINITIONS
from pir.core.ir.types import TensorType
from tests.support.paddle_cases import ARCHIVE
from tests.support.program_building import run_plainly

NUMBERS = [-1, 0, 1, 2, 3, -2, 7, 2**31, 2**62, -(2**63), 10**30]
VALUES = [*NUMBERS, None, 0.5, 1e300, True, False, "", "SAME", [], [0], [2, 2], [[1, 0]], {}]
WORDS = [
    "none",
    "true",
    "nan",
    "0.5",
    '""',
    '"::0"',
    "[]",
    "[[]]",
    "[1, 1]",
    "f16",
    "i1",
    "!cf.stack",
]
TOKEN = re.compile(r'"[^"\n]*"|%\w+|\w+\.[a-z]\w+|-?\d+(?:\.\d+)?|\[[^][]*\]|[a-z]+\d*|\S')


def kind_of(token):
    return token[0] if token[0] in '%"[' else "0" if token[-1].isdigit() else "." in token


def mutate_bytes(data, rng):
    start = rng.choice([rng.randrange(len(data)), rng.randrange(min(len(data), 130))])
    stop = start + rng.choice([0, 1, 1, 1, 4, 40, len(data)])
    return data[:start] + rng.randbytes(rng.choice([min(stop - start, 4), 0, 1])) + data[stop:]


def mutate_text(data, rng):
    lines = data.decode().split("\n")
    line = rng.choice([k for k, text in enumerate(lines) if 0 < len(text) < 999])
    token, other = rng.choice(list(TOKEN.finditer(lines[line]))), rng.choice(lines)
    alike = [x for x in TOKEN.findall("\n".join(lines)[:9999]) if kind_of(x) == kind_of(token[0])]
    new = rng.choice([NUMBERS, WORDS, sorted(DEFINITIONS), [""], *[alike or WORDS] * 3])
    changed = f"{lines[line][: token.start()]}{rng.choice(new)}{lines[line][token.end() :]}"
    value = rf"(?<= = )(\[[^=]*\]|{TOKEN.pattern})(?=[,}}])"
    attribute = re.sub(
        value, lambda x: rng.choice([x[0], x[0], str(rng.choice(NUMBERS + WORDS))]), lines[line]
    )
    lines[line] = rng.choice([changed] * 4 + [attribute] * 4 + ["", other])
    return "\n".join(lines).encode()


def places(node):
    """Each (container, key) in a JSON document."""
    keys = node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ()
    for key in keys:
        yield node, key
        yield from places(node[key])


def mutate_json(data, rng):
    """Most often a leaf takes another's value, which gets furthest into the importer."""
    spots = list(places(root := json.loads(data)))
    leaves = [(node, key) for node, key in spots if not isinstance(node[key], dict | list)]
    node, key = rng.choice(rng.choice([spots, [x for x in leaves if x[1] != "N"]]))
    alike = [other[k] for other, k in spots if k == key and type(other[k]) is type(node[key])]
    node[key] = json.loads(json.dumps(rng.choice(rng.choice([VALUES, NUMBERS, alike, alike]))))
    if rng.random() < 0.1:
        del node[key]
    return json.dumps(root).encode()


def mutate_member(data, rng, path):
    """The zip itself stays sound, checksums included."""
    path.write_bytes(data)
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    name = rng.choice([*members, "program.mlir", "manifest.json"])
    mutate = {".mlir": mutate_text, ".json": mutate_json}.get(Path(name).suffix, mutate_bytes)
    members[name] = mutate(members[name], rng)
    with zipfile.ZipFile(path, "w", rng.choice([zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])) as out:
        for name, contents in members.items():
            out.writestr(name, contents)
    return path.read_bytes()


class Samples:
    """The Paddle models with these names, and the files that pir makes of them."""

    def __init__(self, folder, names=None):
        shutil.unpack_archive(ARCHIVE, models := folder / "models")
        self.folder, self.models = folder, [models / x for x in names or sorted(models.iterdir())]

    def damaged(self, rng):
        """What to give `pir.load`: a program's file, and its weights if they are separate."""
        model, path = rng.choice(self.models), self.folder / "damaged"
        weights, form = model / "model.pdiparams", rng.choice(["json", "mlir", "mlir", "pir"])
        if form == "json" and weights.exists() and rng.random() < 0.1:
            path.write_bytes(mutate_bytes(weights.read_bytes(), rng))
            return model / "model.json", path
        stage = rng.choice(["loaded", "loaded", "backward", "lowered"])
        data = (model / "model.json" if form == "json" else saved(model, form, stage)).read_bytes()
        if rng.random() < 0.15:
            path.write_bytes(mutate_bytes(data, rng))
        elif form == "pir":
            mutate_member(data, rng, path)
        else:
            path.write_bytes((mutate_json if form == "json" else mutate_text)(data, rng))
        return path, weights if form == "json" else None


@cache
def saved(model, form, stage):
    program = pir.load(model / "model.json")
    if stage == "backward":
        with pir.Builder(program.block), suppress(pir.Error):  # not every model has a gradient
            x, out = (next(iter(each.values())) for each in (program.feeds, program.fetches))
            pir.dialects.pd_op.fetch(pir.append_backward(out, [x])[x], "slope")
    elif stage == "lowered":
        program = pir.compile(program).kernel_program(feed_for(program))
    pir.save(program, path := model / f"{stage}.{form}")
    return path


def feed_for(program):
    types = {name: x.type for name, x in program.feeds.items()}
    return {k: np.ones([6 if n < 0 else n for n in x.shape], x.dtype) for k, x in types.items()}


def is_small(program):
    types = (x.type for op in program.walk() for x in op.results if isinstance(x.type, TensorType))
    return all(abs(np.prod(kind.shape, dtype=float)) < 1e6 for kind in types)


@contextmanager
def cpu_limit(seconds):
    """Raises `TimeoutError`, as Ctrl-C would raise its own."""

    def stop(*_):
        raise TimeoutError

    before = signal.signal(signal.SIGVTALRM, stop)
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)


def outcome(samples, seed, runs=True):
    """Raises unless the file of this seed gives a `pir.Error` or a working program."""
    path, weights = samples.damaged(rng := random.Random(seed))
    try:
        with cpu_limit(10):
            program = pir.load(path, weights)
    except pir.Error as error:
        assert str(error).startswith(str(samples.folder)), error
        return "refused"
    text = str(program)
    assert str(pir.parse(text)) == text
    if not (runs and is_small(program)):
        return "loaded"
    try:
        with cpu_limit(3):
            if "pd_kernel." in text:
                run_plainly(program, feed_for(program))
            else:
                pir.compile(program, native=rng.random() < 0.5).run(feed_for(program))
    except (pir.Error, MemoryError, TimeoutError):  # a changed loop may never end
        return "stopped"
    return "ran"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("count", type=int)
    options = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))
    warnings.simplefilter("error")
    outcomes = Counter()
    with tempfile.TemporaryDirectory() as folder:
        samples = Samples(Path(folder))
        for seed in range(options.first, options.first + options.count):
            try:
                outcomes[outcome(samples, seed)] += 1
            except Exception:
                outcomes["failed"] += 1
                print(f"seed {seed}:", traceback.format_exc(-3), flush=True)
    print(dict(outcomes))
    return outcomes["failed"] > 0


if __name__ == "__main__":
    sys.exit(main())
