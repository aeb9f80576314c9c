import runpy
from pathlib import Path


def test_the_op_reference_is_current():
    script = runpy.run_path(str(Path(__file__).parent.parent / "scripts" / "write_op_reference.py"))
    assert script["PAGE"].read_text("utf-8") == script["reference"](), (
        "run `make docs`, or `PYTHONPATH=. python scripts/write_op_reference.py`"
    )
