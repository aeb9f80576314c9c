"""The two checks that only kernel programs from an earlier pir hold still run."""

import numpy as np
import pytest

import pir

UNFIT = "the sizes of its operands do not broadcast"
UNFIT_INDICES = "the sizes of its index arrays do not broadcast"


@pytest.fixture(params=["array kernel", "native"])
def parsed(request):
    """Gives a function that runs the op `name` on numbers of these dtypes."""

    def parsed(name, dtypes, attribute):
        values = [f"%x{k}" for k in range(len(dtypes))]
        operands = ", ".join(values)
        lines = [
            f'%x{k} = pd_op.data() {{name = "x{k}", shape = [], dtype = {t}}} : tensor<{t}>'
            for k, t in enumerate(dtypes)
        ]
        if request.param == "native":
            args = ", ".join(f"%a{k}: tensor<{t}>" for k, t in enumerate(dtypes))
            lines += [
                f"%y = pd_kernel.jit_kernel({operands}) : tensor<i64> {{ ^bb0({args}):",
                f"%z = {name}({operands.replace('x', 'a')}) {{{attribute}}} : tensor<i64>",
                "cf.yield(%z) }",
            ]
        else:
            attributes = f'kernel = "{name}:cpu:i64", {attribute}'
            lines += [f"%y = pd_kernel.phi_kernel({operands}) {{{attributes}}} : tensor<i64>"]
        text = "\n".join(["builtin.module {", *lines, 'pd_op.fetch(%y) {name = "y"}', "}"])
        core = pir.InterpreterCore(pir.parse(text))
        return lambda *xs: core.run({f"x{k}": np.asarray(x) for k, x in enumerate(xs)})["y"]

    return parsed


def test_check_index_counts_from_the_front_and_refuses_what_is_outside(parsed):
    check = parsed("pd_kernel.check_index", ["i64"] * 4, "axis = 1")
    assert [check(index, 5, 0, 0) for index in (0, 4, -1, -5)] == [0, 4, 4, 0]
    assert [check(start, 5, 2, 1) for start in (3, -3)] == [3, 2]  # a window of two
    for outside in [(5, 5, 0, 0), (-6, 5, 0, 0), (0, 0, 0, 0), (4, 5, 2, 1), (-2, 5, 2, 1)]:
        with pytest.raises(IndexError, match="out of bounds for axis 1"):
            check(*outside)


@pytest.mark.parametrize("problem", [UNFIT, UNFIT_INDICES])
def test_check_size_passes_its_size_on_or_raises_its_problem(parsed, problem):
    check = parsed("pd_kernel.check_size", ["i64", "i64", "i1"], f'problem = "{problem}"')
    assert check(3, 1, True) == 3
    with pytest.raises(pir.Error, match=problem) as raised:
        check(3, 2, False)
    assert isinstance(raised.value, IndexError) == (problem == UNFIT_INDICES)
