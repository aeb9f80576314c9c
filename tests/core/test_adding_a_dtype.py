"""Adding a dtype takes only a row in the dtype table."""

import shutil
from pathlib import Path

import pir
from tests.support.subprocesses import succeeds

ROWS = """
    np.dtype("uint16"): DTypeInfo("ui16", "i16"),
    np.dtype("uint32"): DTypeInfo("ui32", "i32"),
"""

USES = """
import numpy as np
from numpy.testing import assert_array_equal

import pir


def f(x):
    (y,) = pir.fori_loop(0, 3, lambda i, y: (y * 3 + (y >> 1) - y // 7,), (x,))
    return y, y.max(), y[::-1] > x, y.astype(float), (y * 0.75).astype(y.dtype), pir.sort(y)


for dtype in (pir.uint16, pir.uint32):
    x = np.linspace(0, np.iinfo(dtype).max, 50).astype(dtype)
    pir.save(pir.parse(str(pir.trace(f, x))), "f.pir")
    core = pir.compile(pir.load("f.pir"))
    for found in (core.run({"x": x}).values(), pir.jit(f, native=False)(x)):
        for result, expected in zip(found, f(x), strict=True):
            assert_array_equal(result, expected, strict=True)
    assert "phi_kernel" not in str(core.kernel_program())
"""


def test_an_integer_dtype_takes_one_row(tmp_path, monkeypatch):
    package = Path(shutil.copytree(Path(pir.__file__).parent, tmp_path / "pir"))
    table, head = package / "core" / "ir" / "types.py", "DTYPES: dict[DType, DTypeInfo] = {"
    table.write_text(table.read_text().replace(head, head + ROWS))
    monkeypatch.chdir(tmp_path)  # so that the child imports the copy
    succeeds("-c", USES)
