"""Adding a dtype takes only a row in the dtype table."""

import re
from itertools import chain
from pathlib import Path

import pir
from tests.support.paths import ROOT
from tests.support.subprocesses import succeeds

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
    sources = Path(pir.__file__).parent.glob("**/*.py"), ROOT.glob("[dil]*/**/*.py")
    naming = {x.name for x in chain(*sources) if re.search("UINT(16|32)", x.read_text())}
    assert naming == {"types.py"}
    monkeypatch.chdir(tmp_path)
    succeeds("-c", USES)
