"""No test module imports another. What they share belongs in `tests/support/`."""

import ast

from tests.support.paths import TESTS


def imported_names(source):
    """Each part of each dotted name that `source` imports."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for name in [getattr(node, "module", None) or "", *(x.name for x in node.names)]:
                yield from name.split(".")


def test_nothing_imports_a_test_module():
    offenders = [
        f"{path.relative_to(TESTS)} imports {name}"
        for path in sorted(TESTS.rglob("*.py"))
        for name in imported_names(path.read_text("utf-8"))
        if name.startswith("test_")
    ]
    assert offenders == []
