import numpy as np
import pytest

import pir
from pir.lowering.passes.fusion_patterns import FOR_FUSION

normal = np.random.default_rng(0).standard_normal


def names(program):
    return [op.name.removeprefix("pd_op.") for op in program.walk()]


def test_an_outer_product_becomes_elementwise():
    column, row = normal((5, 1)), normal((1, 7))
    program = pir.trace(np.matmul, column, row)
    assert "matmul" in names(program)
    assert FOR_FUSION(program) and "matmul" not in names(program)
    np.testing.assert_array_equal(pir.jit(np.matmul)(column, row), column @ row)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_an_outer_product_has_no_negative_zeros(dtype):
    column, row = np.zeros((20, 1), dtype), -np.ones((1, 20), dtype)
    assert not np.signbit(pir.jit(np.matmul)(column, row)).any()


def shrink(x, y, extra):
    for _ in range(3):
        keep = x > x.mean()
        x, y = x[keep], y[extra:][keep]
        x *= y
    return x, y


def test_one_mask_selects_from_several_arrays(jit):
    x, y = normal((2, 200))
    for found, expected in zip(jit(shrink)(x, y, np.int64(0)), shrink(x, y, 0)):
        np.testing.assert_allclose(found, expected)


def test_the_size_of_a_shared_mask_is_still_checked(jit):
    with pytest.raises(pir.Error, match=r"mask|shape|size"):
        jit(shrink)(*normal((2, 200)), np.int64(1))


def test_a_mask_of_the_right_size_but_another_shape_is_refused(jit):
    def select(x, rows, columns):
        return x[:rows, :columns][x[:columns, :rows] > 0]

    x = normal((4, 4))
    np.testing.assert_array_equal(jit(select)(x, np.int64(3), np.int64(3)), select(x, 3, 3))
    with pytest.raises(pir.Error, match=r"mask.* does not match"):
        jit(select)(x, np.int64(2), np.int64(3))


def test_a_whole_write_of_run_time_size_broadcasts_and_converts(jit):
    def overwrite(x, y, count):
        kept = x[x > 0].astype(np.float32)
        kept[...] = y[:count]
        return kept

    x, y = np.array([1.0, -1, 2, 3]), np.array([0.1, 0.2, 0.3])
    for count in 1, 3:
        found = jit(overwrite)(x, y, np.int64(count))
        np.testing.assert_array_equal(found, overwrite(x, y, count), strict=True)
    with pytest.raises(pir.Error, match="broadcast"):
        jit(overwrite)(x, y, np.int64(2))
