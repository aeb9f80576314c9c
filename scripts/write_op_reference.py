"""Writes docs/ops.md from the ops that are declared. `make docs` runs it."""

import inspect
import sys
from collections import defaultdict
from pathlib import Path

import pir
from pir.core.definition.grad_op import GradOp
from pir.core.ir.registry import DEFINITIONS
from pir.dialects import pd_op

PAGE = Path(__file__).parent.parent / "docs" / "ops.md"
HEAD = """\
# Op reference

Every op, as it is called from `pir.dialects` inside a builder. Outside one, an op that has a kernel
or an expansion computes at once. [Array functions](arrays.md) are thin names over these.

"Gradient" names the op that `append_backward` adds. "inline" means ordinary ops, "zero" that the op
cuts gradients off, and a dash that it has no rule: it gives no floats from floats, or is control
flow, which autodiff handles itself. "function" marks a name that is no op, and builds others.

This page is generated: after adding or changing an op, run `make docs`.
"""


def summary(thing):
    """The first paragraph of a docstring, as one cell of a table."""
    return " ".join((inspect.getdoc(thing) or "").split("\n\n")[0].split()).replace("|", r"\|")


def parameters(signature):
    bare = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
    return str(inspect.Signature(bare)).replace("'", '"')


def op_row(op):
    if not op.differentiable:
        gradient = "zero"
    elif op.grad_op:
        gradient = f"`{op.grad_op.name.partition('.')[2]}`"
    else:
        gradient = "inline" if op.vjp or op.expand else "-"
    names = [f"`{op.name}{parameters(inspect.signature(op))}`"]
    names += [f"`pir.{name}`" for name, member in sorted(vars(pir).items()) if member is op]
    return f"| {', '.join(names)} | {summary(type(op))} | {gradient} |"


def reference():
    rows = defaultdict(list)
    for name, op in sorted(DEFINITIONS.items()):
        if op.is_built_in and not isinstance(op, GradOp) and not name.startswith("pd_kernel."):
            rows[type(op).__module__].append(op_row(op))
    for name in pd_op.__all__:
        if inspect.isfunction(function := getattr(pd_op, name)):
            call = f"pd_op.{name}{parameters(inspect.signature(function))}"
            rows[function.__module__].append(f"| `{call}` | {summary(function)} | function |")
    parts = [HEAD]
    for module in sorted(rows):
        title = module.rpartition(".")[2].replace("_", " ").capitalize()
        table = "\n".join(["| Op | Gives | Gradient |", "|---|---|---|", *rows[module]])
        parts.append(f"## {title}\n\n{summary(sys.modules[module])}\n\n{table}\n")
    return "\n".join(parts)


if __name__ == "__main__":
    PAGE.write_text(reference(), "utf-8")
