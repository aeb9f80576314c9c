"""Reduces a source greedily: deletes statements, unwraps blocks, drops results and zeroes parts."""

import ast
from copy import deepcopy


def _replacements(statement):
    yield []
    if isinstance(statement, ast.If | ast.For | ast.While):
        yield from filter(None, [statement.body, statement.orelse])


def _smaller_sources(source):
    tree = ast.parse(source)
    for node in list(ast.walk(tree)):
        for field in "body", "orelse":
            if not isinstance(block := getattr(node, field, None), list):
                continue
            # A function keeps its last `return`, and so the type of its result.
            for i in reversed(range(len(block) - isinstance(node, ast.FunctionDef))):
                for replacement in _replacements(block[i]):
                    shorter = block[:i] + replacement + block[i + 1 :]
                    setattr(node, field, shorter or [ast.Pass()] * (field == "body"))
                    yield ast.unparse(tree) + "\n"
            setattr(node, field, block)
    count = len(tree.body[-1].body[-1].value.elts)
    for i in range(count if count > 1 else 0):
        for node in ast.walk(copy := deepcopy(tree)):
            if isinstance(node, ast.Return) and isinstance(node.value, ast.Tuple):
                del node.value.elts[i]
        yield ast.unparse(copy) + "\n"
    for node in list(ast.walk(tree.body[-1])):
        match node:
            case ast.Assign(value=part) | ast.AugAssign(value=part):
                field, zero = "value", ast.Constant(0)
            case ast.Subscript(slice=part):
                field, zero = "slice", ast.Constant(0)
            case ast.Return(ast.Tuple([_]) as part):
                field, zero = "value", ast.Tuple([ast.Constant(0)])
            case _:
                continue
        setattr(node, field, zero)
        yield ast.unparse(tree) + "\n"
        setattr(node, field, part)


def shrink(source, fails):
    """A source that still `fails`, and that no single step reduces further."""
    start = 0  # resume where the last step succeeded, since the earlier ones seldom succeed now
    while True:
        candidates = [smaller for smaller in _smaller_sources(source) if smaller != source]
        order = [*range(len(candidates))[start:], *range(len(candidates))[:start]]
        start = next((i for i in order if fails(candidates[i])), None)
        if start is None:
            return source
        source = candidates[start]
