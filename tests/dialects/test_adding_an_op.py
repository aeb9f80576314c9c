"""An elementwise op that is written in its family's file, and nowhere else, is a whole op."""

import shutil
from pathlib import Path

import pir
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


def test_an_elementwise_op_takes_one_file(tmp_path, monkeypatch):
    package = Path(shutil.copytree(Path(pir.__file__).parent, tmp_path / "pir"))
    with (package / "dialects" / "pd_op" / "elementwise" / "transcendental.py").open("a") as family:
        family.write(DECLARATION)
    monkeypatch.chdir(tmp_path)  # so that the child imports the copy
    succeeds("-c", USES)
