"""Draws docs/root.svg from the README's first example. `make docs` runs it."""

import re
from pathlib import Path

import graphviz

import pir

ROOT = Path(__file__).parent.parent

if __name__ == "__main__":
    code = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.DOTALL)[1]
    exec(compile(code, "root.py", "exec"), names := {"__name__": "root"})
    program = pir.trace(pir.value_and_grad(names["root"]), 4.0)
    pir.PassManager("simplify").run(program)
    left_to_right = re.sub(r"ranksep=[\d.]+", "rankdir=LR ranksep=0.15", pir.graph(program).dot)
    (ROOT / "docs" / "root.svg").write_bytes(graphviz.Source(left_to_right).pipe("svg"))
