"""Writes the source of a random, terminating, type-stable function `f`, and draws its inputs."""

import ast
import random
import re
from textwrap import indent

import numpy as np

from tests.fuzzing.python_functions.grammar import (
    COMPOUNDS,
    KIND_OF_PREFIX,
    LEAVES,
    SEARCHES,
    STATEMENTS,
)

_MAX_NESTING = 4
_PLACEHOLDER = re.compile(r"<([A-Za-z]+)(\d?)>")
# How often a group is used, if not 0.6.
_RARER = {"errors": 0.25, "prints": 0.2, "aliases": 0.4, "words": 0.3, "matches": 0.3}
_WEIGHTS = {"errors": 0.5, "returns": 0.5, "jumps": 3, "branches": 2}  # of a statement, if not 1
_JUMPS = ["break", "continue"]
_CLASS = "class State:\n def __init__(self, level, data):\n  self.level, self.data = level, data"
_LOCALS = [  # how often `f` starts with a line, and what that brings into scope
    (0.7, "t = 0.5", {"Float": ["t"]}),
    (0.4, "u = np.zeros(#)", {"Vector": ["u"]}),
    (0.2, "B = np.ones((#, #))", {"Matrix": ["B"]}),
    (0.3, "items = [s]", {"List": ["items"]}),
    (0.15, "rows = [[s, 0.5]]", {"Rows": ["rows"]}),
    (0.15, "states = [y * 0.5]", {"Vectors": ["states"]}),
    (0.25, "mode = 'low'", {"Word": ["mode"]}),
    (0.15, "pair = s, 1", {"Pair": ["pair"]}),
    (0.15, "d = {'gain': 1.0, 'hits': 0}", {"Float": ["d['gain']"], "Int": ["d['hits']"]}),
    (0.2, "state = State(s, y * 0.5)", {"Float": ["state.level"], "Vector": ["state.data"]}),
]


def checks_gradient(seed):
    return seed % 4 == 0


def size_of(seed):
    """Comprehensions over more than 16 items are loops, and shorter ones are unrolled."""
    return 17 if seed % 11 == 5 else 3 + seed % 3


def draw_inputs(seed):
    """Three sets of arguments. The first has no ties, for gradients; the others have many."""
    rng, size = np.random.default_rng(seed), size_of(seed)

    def arguments(floats, count):
        arrays = floats(size), floats(size), floats((size, size)), rng.integers(-3, 6, size)
        return *arrays, float(floats(())), int(rng.integers(-2, 5)), int(count)

    anywhere = lambda shape: rng.uniform(-2, 2, shape)
    on_a_grid = lambda shape: rng.integers(-8, 9, shape) / 4
    return list(map(arguments, [anywhere, on_a_grid, on_a_grid], rng.permutation(5)))


def extended(scope, **kinds):
    """A copy of `scope`, which maps each kind to the names or templates of that kind."""
    return {kind: [*scope.get(kind, ()), *kinds.get(kind, ())] for kind in [*scope, *kinds]}


class Author:
    """Writes one module. `attempt` gives another for the same seed."""

    def __init__(self, seed, attempt=0):
        self.seed, self.random = seed, random.Random(f"{seed}/{attempt}")
        self.groups = [g for g in STATEMENTS if g == "numbers" or self.chance(_RARER.get(g, 0.6))]
        if checks_gradient(seed) and "prints" in self.groups:
            self.groups.remove("prints")
        self.leaks = self.chance(0.15)
        self.variable_count = self.statements_left = 0

    def chance(self, probability):
        return self.random.random() < probability

    def usable(self, templates, scope):
        has = lambda kind, n: kind.islower() or len(scope.get(kind, ())) >= int(n or 1)
        return [t for t in templates if all(has(*x) for x in _PLACEHOLDER.findall(t))]

    def expand(self, text, scope, depth, chosen):
        """Fill the placeholders of `text`. `chosen` remembers the numbered ones."""

        def fill(match):
            kind, number = match.groups()
            if match[0] in chosen:
                return chosen[match[0]]
            if not kind.islower():
                names = [x for x in scope[kind] if not number or x not in chosen.values()]
                result = self.expand(self.random.choice(names), scope, 0, {})
            else:
                is_compound = depth > 0 and kind in COMPOUNDS and self.chance(0.55)
                templates = self.usable((COMPOUNDS if is_compound else LEAVES)[kind], scope)
                result = f"({self.expand(self.random.choice(templates), scope, depth - 1, {})})"
            if number:
                chosen[match[0]] = result
            return result

        return _PLACEHOLDER.sub(fill, text)

    def statement(self, scope, nesting):
        """The lines of one statement. Adds the variables that it binds to `scope`."""
        self.statements_left -= 1
        may_nest = nesting < _MAX_NESTING and self.statements_left > 0
        templates = []
        while not templates:
            [group] = self.random.choices(self.groups, [_WEIGHTS.get(g, 1) for g in self.groups])
            templates = self.usable(STATEMENTS[group], scope)
            templates = [t for t in templates if may_nest or not re.search("<block>|<loop>", t)]
        return self.instantiate(self.random.choice(templates), scope, nesting)

    def instantiate(self, template, scope, nesting):
        self.variable_count += 1
        suffix, lines, chosen, loop_variables = str(self.variable_count), [], {}, {}
        for line in template.splitlines():
            if line.strip() == "<block>":
                lines.append(indent(self.block(scope, nesting), line.removesuffix(" <block>")))
            elif line == " <loop>":
                lines.append(self.block(scope, nesting, Jump=_JUMPS, **loop_variables))
            else:
                lines.append(self.expand(line.replace("$", suffix), scope, 2, chosen))
                for prefix in re.findall(r"(\w+)\$", line) if line[0] != " " else ():
                    bound = loop_variables if line.startswith("for ") else scope
                    bound.setdefault(KIND_OF_PREFIX[prefix[0]], []).append(prefix + suffix)
        return "\n".join(lines)

    def block(self, scope, nesting, **added):
        inner, lines = extended(scope, **added), []
        for _ in range(max(1, min(self.random.randint(1, 3), self.statements_left))):
            lines.append(self.statement(inner, nesting + 1))
        if self.leaks and self.chance(0.5):  # later code may then read a variable that is unbound
            scope.update({kind: inner[kind] for kind in KIND_OF_PREFIX.values() if kind in inner})
        return indent("\n".join(lines), " ")

    def function(self, header, prologue, scope, result, length, first=None):
        scope, lines = extended(scope) | {"Result": [result]}, list(prologue)
        self.statements_left = length
        if first:
            lines.append(self.instantiate(first, scope, 0))
        while self.statements_left > 0:
            lines.append(self.statement(scope, 0))
        lines.append(self.expand("return <Result>", scope, 0, {}))
        return header + "\n" + indent("\n".join(lines), " ")

    def helpers(self, scope):
        """Yields definitions, and adds their calls to `scope`. Each may call those before it."""
        for name, kind, result in [
            ("measure", "FloatCall", "<float> + <Float>"),
            ("update", "VectorCall", self.random.choice(["<Vector>", "x", "<fresh>"])),
        ]:
            if self.chance(0.3):
                inner = extended(scope, Vector=["x"], Float=["s"], Int=["n"])
                yield self.function(f"def {name}(x, s, n):", [], inner, result, 2)
                scope[kind] = [f"{name}(<view>, <float>, <int>)"]
        for name, kind, result in [
            ("holds", "BoolCall", "<truth>"),
            ("rank", "IntCall", "<digit>"),
        ]:
            if self.chance(0.2):
                inner = extended(scope, Vector=["x"], Float=["s"], Int=["n"])
                search = self.random.choice(SEARCHES)
                yield self.function(f"def {name}(x, s, n):", [], inner, result, 0, search)
                scope[kind] = [f"{name}(<fresh>, <float>, <int>)"]

    def module(self):
        size, scope = size_of(self.seed), {}
        floats = lambda count: [self.random.randint(-8, 8) / 4 for _ in range(count)]
        lines = [
            "import math",
            "import numpy as np",
            f"SCALE = {floats(1)[0]}",
            f"COUNT = {self.random.randint(0, 3)}",
            "CALLS, LOG = 0, []",
            f"WEIGHTS = np.array({floats(size)})",
            f"TABLE = np.array({floats(2 * size)})",
            f"ORDER = np.array({self.random.sample(range(size), size)})",
        ]
        if not checks_gradient(self.seed) and self.chance(0.08):
            scope["Global"] = ["WEIGHTS", "TABLE[::2]"]
        lines += self.helpers(scope)
        prologue, places = ["total = 0.0"], {"Float": ["s"], "Int": ["n"], "Vector": ["x", "y"]}
        for probability, line, kinds in _LOCALS:
            if self.chance(probability):
                prologue.append(line)
                places = extended(places, **kinds)
        outer = {}
        if not checks_gradient(self.seed) and self.chance(0.2):
            prologue += ["global CALLS", "CALLS += 1"]
            outer["Tally"] = ["CALLS"]
        if not checks_gradient(self.seed) and self.chance(0.1):
            prologue.append("LOG.append(x[0])")
            outer["Log"] = ["LOG"]
        if "state.level" in places["Float"]:
            inner = extended(scope, Float=["self.level", "s"], Int=["n"], Vector=["self.data"])
            step = self.function("def step(self, s, n):", [], inner, "<Float>", 2)
            lines += [_CLASS, indent(step, " ")]
            scope = extended(scope, FloatCall=["state.step(<float>, <int>)"])
        if self.chance(0.2):
            inner = extended(scope, Float=["s"], Int=["n"], Vector=["x"], Element=["e"])
            prologue.append(
                self.function("def bump(e):", ["nonlocal s, n, x"], inner, "<float>", 2)
            )
            scope = extended(scope, FloatCall=["bump(<float>)"])
        if self.chance(0.1):
            prologue.append("scaled = lambda e: e * s + y[0]")
            scope = extended(scope, FloatCall=["scaled(<float>)"])
        scope = extended(scope, Total=["total"], Matrix=["A"], Ints=["k"], Counter=["m"])
        results = ["total", "<float>", "<vector>"]
        for kind, names in places.items():
            results += [self.result_of(kind, name) for name in names]
        header, length = "def f(x, y, A, k, s, n, m):", self.random.randint(5, 12)
        scope = extended(scope, **places, **outer)
        lines.append(self.function(header, prologue, scope, ", ".join(results), length))
        return ast.unparse(ast.parse("\n".join(lines).replace("#", str(size)))) + "\n"

    def result_of(self, kind, name):
        if kind in ("List", "Rows", "Vectors"):
            if checks_gradient(self.seed):  # whose weights need a static shape
                return f"sum({name})" if kind == "List" else f"np.sum(np.array({name}))"
            return self.random.choice([name, f"np.array({name})"])
        return f"{name}[0], {name}[1]" if kind == "Pair" else name
