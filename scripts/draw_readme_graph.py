"""Draws docs/cooling_time.svg from the README's first example. `make docs` runs it."""

import linecache
import re
from pathlib import Path

import graphviz

import pir

ROOT = Path(__file__).parent.parent

if __name__ == "__main__":
    code = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.DOTALL)[1]
    linecache.cache["cooling.py"] = len(code), None, code.splitlines(keepends=True), "cooling.py"
    exec(compile(code, "cooling.py", "exec"), names := {"__name__": "cooling"})
    program = pir.trace(pir.value_and_grad(names["cooling_time"]), 0.1)
    pir.PassManager("simplify").run(program)
    dot = pir.graph(program, detail="line").dot
    left_to_right = re.sub(r"ranksep=[\d.]+", "rankdir=LR ranksep=0.15", dot)
    (ROOT / "docs" / "cooling_time.svg").write_bytes(graphviz.Source(left_to_right).pipe("svg"))
