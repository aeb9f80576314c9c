"""What cannot be captured is a `pir.Error` at the user's line, with the construct and a way out."""

import traceback

import numpy as np
import pytest

import pir
from tests.support.like_python import X, Y, define, numpy_jit

PRELUDE = "import pir\nrng, log = np.random.default_rng(0), []\ndef f(x, y):\n"

# For each body, what the message must say. The line that it must blame ends in `#`.
REFUSED = {
    "if x > 0: #\n return x": ("ambiguous", "any()"),
    "z = x if x[0] > 0 else 1.0 #\nreturn z + 1 #": ("on one path", "one type and shape"),
    "mode = 'p' if x[0] > 0 else 'q'\nreturn mode.upper() #": ("which of", "compared"),
    "d = {}\nif x[0] > 0: #\n d['p'] = x\nreturn d": ("entry 'p' is created", "beforehand"),
    "return {1: 2}[int(x[0])] #": ("as a key", "in an array"),
    "return [np.sin, np.cos][int(x[0])](x) #": ("list or tuple is indexed", "`if`"),
    "return x.reshape(int(x[2]), -1).sum(int(x[0])) #": ("as a Python number", "must not depend"),
    "text = f'{x[0]}' #": ("make text", "inside the call of print"),
    "x.shape = 2, 3 #": ("`.shape` of an array", "reshape"),
    "while x[0] < 9:\n x = x + rng.random() #": ("Generator", "pir.random"),
    "if x[0] > 0:\n x = x + np.random.rand() #": ("RandomState", "pir.random"),
    "if x[0] > 0:\n log.append(1)\nreturn len(log) #": ("an outer list is used", "extend it"),
    "def g():\n for k in 0, 1:\n  y[0] += 1\n  yield k\nfor k in g(): #\n if x[k] > 0: break": (
        "a generator that writes",
    ),
    "def g():\n for k in range(3):\n  print(k)\n  yield k\nfor k in g(): #\n if x[k] > 0: break": (
        "a generator that writes or prints",
    ),
    "items = iter([1, 2, 3])\nfor k, _ in enumerate(items): #\n if x[k] > 0: break": (
        "used again",
    ),
    "p, q = [], []\nfor v in x:\n if v > 0: q.append(v) #\n elif q: p.append(sum(q)); q = [] #": (
        "do not settle",
    ),
    "s = [1.0]\nwhile s and x[0] < 9:\n x[0] += s.pop() #": ("a list changes", "in an array"),
    "s = []\nwhile x[0] < 9:\n s.append(x[0])\n s.append(x) #\n x = x + 1": ("several kinds",),
    "try:\n if x[0] > 0: raise KeyError #\nexcept KeyError:\n pass": ("`except`", "`if`"),
    "try:\n if x[0] > 0: raise KeyError #\nfinally:\n y[0] = 1": ("`finally`", "`if`"),
    "import contextlib\nwith contextlib.suppress(KeyError):\n if x[0] > 0: raise KeyError #": (
        "KeyError is raised depends",
    ),
    "try:\n return 1 / float(x[0]) #\nexcept ZeroDivisionError:\n pass": ("ZeroDivisionError",),
    "try:\n return math.sqrt(x[0]) #\nexcept ValueError:\n pass": ("catch a ValueError",),
    "import logging\nlogging.debug('%s', x[0]) #": ("debug needs a value", "use print"),
    "for _ in iter(int, 1): #\n if x[0] > 0: break": ("over 2,000 iterations", "over a range"),
    "print(f'{x[0]}'.rjust(9)) #": ("text of a traced value", "as a format"),
    "return sorted(x, key=abs) #": ("sorted",),
    "match x[0], 1:\n case 1, _: pass #": ("a `case`",),
    "mode = 'p' if x[0] > 0 else 'q'\nreturn {'p': 1}.get(mode) #": ("which of ['p', 'q']",),
    "def g():\n if x[0] > 0: #\n  yield 1\nreturn list(g())": ("a generator", "pir.cond"),
    "v = x[:2] if x[0] > 0 else x[2:4] #\nv += 1\nreturn x.sum()": ("share memory", ".copy()"),
    "p, q = [1.0], [2.0]\nr = p if x[0] > 0 else q #\nr[0] = 3.0": ("another name", "copy it"),
    "def body(i, s):\n y[0] = s #\n return (s,)\npir.fori_loop(0, 2, body, (x[0],))": (
        "belongs outside",
        "Python's own `for`",
    ),
    "np.negative.at(x, [0]) #": ("negative.at", "pir.define_op"),
    "return math.ulp(x[0]) #": ("needs the value of a number", "function of NumPy"),
    "for i in range(x[0]): #\n pass": ("range takes integers, not float64",),
    "k = np.arange(6)\nk += x #": ("cannot cast", "float64 to int64"),
    "x[:2] = y[:3] #": ("[3] does not broadcast to [2]",),
    "for i in range(7):\n x[i] = 0 #": ("index 6 is out of bounds",),
    "p = 1\nwhile x[0] < 99:\n p *= 10 #\n x[0] += 1\nreturn p": ("64 bits", "floats"),
}


def function_of(body):
    """The function, and the places that are marked in it."""
    source = PRELUDE + "".join(f" {line}\n" for line in body.splitlines())
    f, lines = define(source)["f"], enumerate(source.splitlines(), 1)
    return f, [f"{f.__code__.co_filename}:{k}" for k, line in lines if line.endswith("#")]


@pytest.mark.parametrize(("body", "words"), REFUSED.items(), ids=[x[0] for x in REFUSED.values()])
def test_what_is_refused(body, words):
    f, marked = function_of(body)
    with pytest.raises(pir.Error) as caught:
        numpy_jit(f)(X.copy(), Y.copy())
    assert [word for word in words if word not in str(caught.value)] == []
    assert caught.value.where in marked


def test_a_mistake_of_the_users_has_their_frames_in_its_traceback():
    def helper(v):
        return v.no_such_thing

    def f(x):
        for v in x:
            if v > 0:
                helper(v)

    with pytest.raises(AttributeError, match="no_such_thing") as caught:
        numpy_jit(f)(X)
    frames = [x for x in traceback.extract_tb(caught.tb) if x.filename == __file__][1:]
    assert {x.name for x in frames} == {"f", "helper"}
    assert [x.line for x in frames[-2:]] == ["helper(v)", "return v.no_such_thing"]


def test_a_raise_that_happens_at_run_time_says_where():
    f, (marked,) = function_of("if x[0] > 0:\n raise ValueError('positive') #")
    with pytest.raises(ValueError, match="positive") as caught:
        numpy_jit(f)(X, Y)
    assert marked in "".join(caught.value.__notes__)


def test_a_handler_for_everything_does_not_swallow_a_refusal():
    f, _ = function_of("try:\n return {1: x}[int(x[0])]\nexcept Exception:\n return y")
    with pytest.raises(pir.Error, match="as a key"):
        numpy_jit(f)(X, Y)


@pytest.mark.parametrize("second", [lambda x: x, lambda x: x[::-1]], ids=["same", "view"])
def test_written_arguments_that_overlap_are_refused_and_left_alone(second):
    f, _ = function_of("x[0] = 9\nreturn y[0]")
    with pytest.raises(pir.Error, match=r"(?s)shares memory.*copy"):
        numpy_jit(f)(x := X.copy(), second(x))
    np.testing.assert_array_equal(x, X)


def test_a_write_through_a_reshape_needs_a_contiguous_argument():
    f, _ = function_of("x.ravel()[1] = 9")
    with pytest.raises(pir.Error, match="ascontiguousarray"):
        numpy_jit(f)(np.ones((2, 3)).T, Y)


def test_an_object_that_is_no_tree_cannot_be_returned():
    f, _ = function_of("class Box: pass\nbox = Box()\nbox.x = x\nreturn box")
    with pytest.raises(pir.Error, match=r"(?s)a Box that holds.*register_tree"):
        numpy_jit(f)(X, Y)


def test_a_container_that_is_given_twice_cannot_be_changed():
    f, _ = function_of("x['gain'] = x['gain'] + 1\nreturn y['gain']")
    compiled, state = numpy_jit(f), {"gain": 1.0}
    assert compiled(dict(state), dict(state)) == 1
    with pytest.raises(pir.Error, match="a dict that it reaches in two ways"):
        compiled(state, state)
    assert state == {"gain": 1}


def test_a_write_to_a_read_only_argument_is_numpys_kind_of_error():
    f, _ = function_of("x[0] = 9")
    with pytest.raises(ValueError, match=r"(?s)read-only.*a copy"):
        numpy_jit(f)(np.broadcast_to(1.0, 3), Y)
