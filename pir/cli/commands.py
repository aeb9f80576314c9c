"""What each command does. Its docstring is its line in `pir --help`."""

from __future__ import annotations

import sys
from argparse import Namespace
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from pir.cli.arrays import check_output, read_feeds, write_results
from pir.core.diagnostics.errors import Error
from pir.core.ir.types import TensorType
from pir.core.program import Program
from pir.core.rewrite.pass_manager import PassManager
from pir.core.support.dlpack import on_host
from pir.dialects.pd_kernel import is_lowered
from pir.display import profile
from pir.display.showing import for_stdout
from pir.formats import files
from pir.formats.disk import seekable
from pir.interpreter import InterpreterCore, compile
from pir.lowering.places import CUDAPlace, place_named


def show(options: Namespace) -> None:
    """print a program's IR without the contents of large arrays, or a summary"""
    program = _load(options)
    _write("\n".join(_summary(program)) if options.summary else for_stdout(repr(program)))


def opt(options: Namespace) -> None:
    """run passes over a program, and print IR that pir reads back"""
    passes = PassManager(
        options.passes,
        verify_each=options.verify_each,
        print_each=options.print_each and sys.stderr,
    )
    report = passes.run(program := _load(options))
    if options.timing:
        print(report, file=sys.stderr)
    _save(program, options.output)


def run(options: Namespace) -> None:
    """run a program, and print or save its results"""
    program, place = _load(options), place_named(options.place)
    if options.generate:
        if not isinstance(place, CUDAPlace):
            raise Error("--generate is for a CUDA place", hint="add --place cuda")
        place = CUDAPlace(place.device, generate=True)
    feed = read_feeds(options.feeds, list(program.feeds))
    if options.output != "-":
        check_output(Path(options.output), len(program.fetches))
    if options.profile or options.trace:
        report = profile(program, feed, native=not options.no_native, place=place)
        print(report, file=sys.stderr)
        if options.trace:
            report.save_trace(options.trace)
        results = report.results
    elif is_lowered(program.block):
        results = InterpreterCore(program).run(feed)
    else:
        results = compile(program, place, native=not options.no_native).run(feed)
    results = {name: on_host(array) for name, array in results.items()}
    if options.output != "-":
        return write_results(results, Path(options.output))
    for name, array in results.items():
        _write(f"{name}: {TensorType(array.shape, array.dtype)}\n{array}")


def convert(options: Namespace) -> None:
    """save a program, with its parameters, as a pir file or as IR text"""
    _save(_load(options), options.output)


def _save(program: Program, output: str) -> None:
    if output == "-":
        _write(str(program))
    else:
        files.save(program, output)


def _load(options: Namespace) -> Program:
    if options.file != "-":
        return files.load(options.file, options.weights)
    name = Path("<stdin>")
    return files.read(
        seekable(sys.stdin.buffer, name), name, options.weights and Path(options.weights)
    )


def _write(text: str) -> None:
    """IR is UTF-8, whatever the locale."""
    sys.stdout.buffer.write(f"{text}\n".encode(errors="backslashreplace"))


def _summary(program: Program) -> Iterator[str]:
    types = [x.type for x in program.parameters.values()]
    numbers, size = sum(kind.size for kind in types), sum(kind.nbytes for kind in types)
    counts = Counter(op.name for op in program.walk())
    sections: dict[str, Sequence[tuple[str, object]]] = {
        "inputs": [(name, x.type) for name, x in program.feeds.items()],
        "outputs": [(name, x.type) for name, x in program.fetches.items()],
        f"parameters: {numbers:,} numbers in {size:,} bytes": list(zip(program.parameters, types)),
        f"ops: {counts.total()}": counts.most_common(),
    }
    for title, rows in sections.items():
        yield title
        width = max((len(name) for name, _ in rows), default=0)
        yield from (f"  {name:{width}}  {about}" for name, about in rows)
