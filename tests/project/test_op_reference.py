"""docs/ops.md matches the ops as they are declared."""

import runpy

from tests.support.paths import ROOT


def test_the_op_reference_is_current():
    script = runpy.run_path(str(ROOT / "scripts" / "write_op_reference.py"))
    assert script["PAGE"].read_text("utf-8") == script["reference"](), (
        "run `make docs`, or `PYTHONPATH=. python scripts/write_op_reference.py`"
    )
