"""Only what computes as a plain array does is taken for one."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import pir

X = np.array([[1.0, 2.0], [3.0, 4.0]])


class Column:
    """No array, but NumPy can read it, as it can a dataset in a file."""

    def __array__(self, dtype=None, copy=None):
        return X


class Frame(Column):
    """Like pandas', it has operators, and they yield to an operand of higher priority."""

    __pandas_priority__ = 4000

    def __mul__(self, other):
        yields = getattr(other, "__pandas_priority__", 0) > self.__pandas_priority__
        return NotImplemented if yields else Frame()


class Quantity(np.ndarray):
    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        return NotImplemented


class Tagged(np.ndarray):
    tag = "metres"


def after_a_plain_call(f):
    return lambda a: (f(X), f(a))[1]


def fed(a):
    core = pir.compile(pir.trace(lambda x: x * x, X))
    return after_a_plain_call(lambda a: core.run({"x": a})["out"])(a)


# Each gives the squares of the elements.
WAYS_IN = {
    "jit": after_a_plain_call(pir.jit(lambda a: a * a)),
    "nested": lambda a: pir.jit(lambda tree: tree["a"][0] ** 2)({"a": [a]}),
    "grad": lambda a: pir.grad(lambda x, a: pir.sum(x * a * a))(X, a),
    "vjp": lambda a: pir.vjp(lambda a: a * a, a)[0],
    "tangent": lambda a: pir.jvp(lambda x: x * x / 2, (X,), (a,))[1],
    "vmap": pir.vmap(lambda a: a * a),
    "scan": lambda a: pir.scan(lambda carry, row: (carry, row * row), 0.0, a)[1],
    "closed over, on the right": lambda a: pir.jit(lambda x: x * a)(X),
    "closed over, on the left": lambda a: pir.jit(lambda x: a * x)(X),
    "feed": fed,
    "scope": lambda a: pir.Scope({"a": a})["a"] ** 2,
    "outside jit": pir.square,
}


@pytest.mark.parametrize("way", WAYS_IN)
@pytest.mark.parametrize("array", [X.view(np.matrix), Frame()], ids=type)
def test_a_type_with_arithmetic_of_its_own_is_refused(array, way):
    with pytest.raises(pir.Error, match=r"(?s)(matrix|Frame).*np\.asarray.*\.to_numpy\(\)"):
        WAYS_IN[way](array)


@pytest.mark.parametrize("way", WAYS_IN)
def test_a_masked_array_is_refused(way):
    # On the left, its own operator asks for the elements of the traced value.
    message = "cannot become a NumPy array" if "left" in way else r"(?s)lose its mask.*filled"
    with pytest.raises(pir.Error, match=message):
        WAYS_IN[way](np.ma.array(X, mask=X > 2))


def test_a_subclass_that_overrides_ufuncs_is_refused():
    with pytest.raises(pir.Error, match="of a Quantity"):
        pir.jit(lambda a: a)(X.view(Quantity))


@pytest.mark.parametrize("way", WAYS_IN)
def test_what_only_holds_elements_is_taken(way, tmp_path):
    np.save(tmp_path / "x.npy", X)
    for array in (X.view(Tagged), np.load(tmp_path / "x.npy", mmap_mode="r"), Column()):
        assert_array_equal(WAYS_IN[way](array), X * X, strict=True)
