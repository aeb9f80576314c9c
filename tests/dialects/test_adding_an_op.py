"""An op that is written in its family's file is a whole op. No pass has to learn of it."""

import shutil
from pathlib import Path

import pytest

import pir
from tests.support.paths import TESTS
from tests.support.subprocesses import succeeds

DECLARATION = '''

class Sinc(FloatFormula):
    """`sin(pi * x) / (pi * x)`, and 1 at zero."""

    def scalar(self, m: Namespace, x: Operand) -> Operand:
        return m.where(x == 0, 1, m.sin(m.pi * x) / (m.pi * x))

    def partials(self, x: Tensor, out: Tensor) -> Any:
        return where(x == 0, 0, (np.cos(np.pi * x) - out) / x)


sinc = Sinc("pd_op.sinc")
__all__ += ["sinc"]
'''

USES = """
import numpy as np
from numpy.testing import assert_allclose

import pir
from pir.dialects import pd_op

x = np.linspace(-2, 2, 41)
for f in (pd_op.sinc, pir.sinc, pir.vmap(pir.sinc), pir.jit(pir.sinc), pir.jit(np.sinc)):
    assert_allclose(f(x), np.sinc(x), atol=1e-15)

program = pir.trace(pir.vmap(pir.grad(pir.sinc)), x)
assert "pd_op.sinc_grad" in str(pir.trace(pir.grad(pir.sinc), 0.5))
pir.save(pir.parse(str(program)), "slopes.pir")
core = pir.compile(pir.load("slopes.pir"))
(slopes,) = core.run({"x": x}).values()
assert_allclose(slopes, (np.sinc(x + 1e-6) - np.sinc(x - 1e-6)) / 2e-6, atol=1e-8)
assert "phi_kernel" not in str(core.kernel_program())
"""

STRUCTURED = '''

class Reverse(AlongAxis):
    """`x` back to front along `axis`."""

    def __call__(self, x: Tensor, axis: int) -> Tensor:
        return self.build(x, axis=normalise_axis(axis, x.ndim))

    def infer(self, x: TensorType, *, axis: int) -> TensorType:
        require_axes((axis,), x.ndim)
        return x

    def kernel(self, xp: Namespace, x: Array, *, axis: int) -> Tensor:
        return xp.flip(x, axis).copy()

    def vjp(self, grad: Tensor, *, axis: int) -> Tensor:
        return self(grad, axis)


reverse = Reverse("pd_op.reverse")
'''

FRONT_END_NAME = """
reverse = pd_op.reverse
__all__ += ["reverse"]
"""

ROW = """
ROWS.append(Row("reverse", np.flip, [Case(SMALL, axis=0), Case(LARGE, axis=-1)], native=False))
"""

BATCHED_USES = """
import numpy as np
from numpy.testing import assert_array_equal

import pir

x = np.arange(24.0).reshape(4, 2, 3)
values = pir.vmap(lambda x: pir.reverse(x, 1))
slopes = pir.vmap(pir.grad(lambda x: (pir.reverse(x, 1) * x).sum()))
assert_array_equal(values(x), x[:, :, ::-1])
assert_array_equal(slopes(x), 2 * x[:, :, ::-1])
for f in (values, slopes):
    ops = list(pir.trace(f, x).walk())
    assert {op.attrs["axis"] for op in ops if op.name == "pd_op.reverse"} == {2}
    assert not any(op.regions for op in ops)
"""


@pytest.fixture
def append(tmp_path, monkeypatch):
    """Adds text to a file in a copy of the package and its tests, which a child then imports."""
    shutil.copytree(Path(pir.__file__).parent, tmp_path / "pir")
    shutil.copytree(TESTS, tmp_path / "tests")
    shutil.copy(TESTS.parent / "pyproject.toml", tmp_path)
    monkeypatch.chdir(tmp_path)

    def append(path, text):
        (tmp_path / path).write_text((tmp_path / path).read_text() + text)

    return append


def test_an_elementwise_op_takes_one_file(append):
    append("pir/dialects/pd_op/elementwise/transcendental.py", DECLARATION)
    succeeds("-c", USES)


def test_a_structured_op_takes_its_file_a_name_and_a_row(append):
    append("pir/dialects/pd_op/shape/shifting.py", STRUCTURED)
    append("pir/frontend/array_api/manipulation.py", FRONT_END_NAME)
    append("tests/support/op_rows/shifting.py", ROW)
    succeeds("-c", BATCHED_USES)
    tables = [f"tests/dialects/test_op_table{part}.py" for part in ("", "_vmap_and_jvp")]
    report = succeeds("-m", "pytest", "-v", "-k", "reverse or every_op_has_a_row", *tables)
    assert "test_vmap[reverse] PASSED" in report
